import { invalid } from '../problem.ts';
import type { Stack } from '../resources.ts';
import { workspaceOf } from '../templates.ts';
import { fluxSource } from './flux.ts';
import { GIT_FIELDS, gitSource } from './git.ts';
import { programSource } from './program.ts';
import type { Source } from './types.ts';

export { FLUX_PERMISSION } from './flux.ts';
export type { Origin, Revision } from './types.ts';

/** Checks a Stack's source without reading it. `stack` must have been read live. It and the source throw `StackProblem`. */
export function sourceOf(stack: Stack): Source {
  const { spec } = stack;
  const { local, podTemplate } = workspaceOf(spec);
  const gitField = GIT_FIELDS.find((field) => spec[field]);
  const given = [
    gitField,
    spec.fluxSource && 'fluxSource',
    spec.programRef && 'programRef',
    local && 'workspaceTemplate.spec.local',
  ].filter(Boolean);
  if (given.length > 1) throw invalid(`A Stack has one source, but spec has ${given.join(' and ')}`);
  if (spec.fluxSource) return fluxSource(spec.fluxSource, stack.metadata.namespace!);
  if (spec.programRef) return programSource(spec.programRef.name, stack);
  if (gitField) return gitSource(stack);
  if (!local && !podTemplate?.spec?.initContainers?.length)
    throw invalid(
      'A Stack needs a source: spec.projectRepo, spec.fluxSource, spec.programRef or spec.workspaceTemplate.spec.local',
    );
  // Such a project changes only with the spec.
  return {
    polls: false,
    resolve: async () => ({ id: '', origin: () => ({ type: 'workspace', path: local?.dir }) }),
  };
}
