import type { Stack } from '../resources.ts';
import { fluxSource } from './flux.ts';
import { GIT_FIELDS, gitSource } from './git.ts';
import { programSource } from './program.ts';
import { findProject } from './project-directory.ts';
import { type Content, invalid, type Source, type SourceContext, type SourceSettings } from './types.ts';

export { FLUX_KINDS } from './flux.ts';
export type { Source, SourceContext, SourceSettings } from './types.ts';

export type Revision = Content & Pick<Source, 'dir'>;

/** Checks a Stack's source without reading it. `stack` must have been read live. All here throw `StackProblem`. */
export function sourceOf(stack: Stack): Source {
  const { spec } = stack;
  const gitField = GIT_FIELDS.find((field) => spec[field]);
  const given = [gitField, spec.fluxSource && 'fluxSource', spec.programRef && 'programRef'].filter(Boolean);
  if (given.length > 1) throw invalid(`A Stack has one source, but spec has ${given.join(' and ')}`);
  if (spec.fluxSource) return fluxSource(spec.fluxSource, stack.metadata.namespace!);
  if (spec.programRef) return programSource(spec.programRef.name, stack);
  if (gitField) return gitSource(stack);
  throw invalid('A Stack needs a source: spec.projectRepo, spec.fluxSource or spec.programRef');
}

/** Asks the source what it holds now. Nothing is downloaded. */
export async function resolveRevision(
  stack: Stack,
  ctx: SourceContext,
  settings: SourceSettings,
): Promise<Revision> {
  const source = sourceOf(stack);
  return { ...(await source.resolve(ctx, settings)), dir: source.dir };
}

/** Puts that revision in a directory that lasts as long as the run. `projectDir` is in `root`, and has `Pulumi.yaml`. */
export async function fetchSource(
  revision: Revision,
  ctx: SourceContext,
  settings: SourceSettings,
): Promise<{ root: string; projectDir: string }> {
  const root = await ctx.tempDir();
  await revision.writeTo(root, ctx, settings);
  return { root, projectDir: await findProject(root, revision.dir) };
}
