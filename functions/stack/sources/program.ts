import { createHash } from 'node:crypto';
import { valueProblem } from '../inputs/config.ts';
import { checkName } from '../inputs/references.ts';
import { unavailable } from '../problem.ts';
import { Program, type Stack } from '../resources.ts';
import type { Source } from './types.ts';

export function programSource(name: string, stack: Stack): Source {
  const key = { name: checkName('spec.programRef.name', name), namespace: stack.metadata.namespace! };
  return {
    polls: false,
    async resolve(ctx) {
      // A Program that is applied with its Stack may not be mirrored yet, and its old version must not run.
      const program = await ctx.get(Program, key, { live: true });
      if (!program) throw unavailable(`spec.programRef: Program ${name} does not exist`);
      const text = projectFileOf(program);
      return {
        id: revisionOf(program, text, stack),
        origin: () => ({ type: 'program', text }),
      };
    },
  };
}

/** `Pulumi.yaml` as JSON, which is YAML in which no string can be taken for a date, a number or a boolean. */
export function projectFileOf({ metadata: { name }, program = {} }: Program): string {
  const reserved = ['name', 'runtime'].find((field) => field in program);
  const problem = reserved ? `may not set program.${reserved}` : valueProblem(program);
  if (problem) throw unavailable(`Program ${name} ${problem}`);
  // JSON leaves these as they are, and YAML refuses them or reads them as line breaks.
  return `${JSON.stringify({ name, runtime: 'yaml', ...program }, null, 2)}\n`.replace(
    /[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/**
 * A Program that is deleted and created again starts at the same generation, so its content is part of the revision.
 * The Pulumi operator recorded `GENERATION`, or `NAME/GENERATION` in 1.x, and what it ran must not count as changed.
 */
function revisionOf({ metadata }: Program, text: string, { status }: Stack): string {
  const { name, generation, creationTimestamp = '' } = metadata;
  const { lastAttemptedCommit: recorded = '', lastResyncTime = '' } = status?.lastUpdate ?? {};
  const isNewer = Date.parse(creationTimestamp) > Date.parse(lastResyncTime);
  if ([`${generation}`, `${name}/${generation}`].includes(recorded) && !isNewer) return recorded;
  return `${generation}@sha256:${createHash('sha256').update(text).digest('hex').slice(0, 12)}`;
}
