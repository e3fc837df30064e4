import { isDeepStrictEqual } from 'node:util';
import {
  annotationsChanged,
  anyOf,
  ConfigMap,
  type Controller,
  defineController,
  defineIndex,
  generationChanged,
  type Index,
  type KubeObject,
  on,
  Secret,
  type Source,
} from 'longshore';
import { finalize } from './finalize.ts';
import { isUnfinished } from './history.ts';
import { namesOf } from './prerequisites.ts';
import { reconcile } from './reconcile.ts';
import { FINALIZER, Program, Stack } from './resources.ts';
import type { Settings } from './settings.ts';
import { checkSetup } from './setup.ts';
import { FLUX_KINDS } from './sources/index.ts';

const byPrerequisite = defineIndex(Stack, 'prerequisite', namesOf);
const byProgram = defineIndex(Stack, 'program', ({ spec }) =>
  spec?.programRef ? [spec.programRef.name] : [],
);

/** Runs the Stacks of its namespace that name the changed object. */
function referrers<T extends KubeObject>(index: Index<Stack>): NonNullable<Source<T>['map']> {
  return async ({ metadata: { name, namespace } }, mirror) => {
    const stacks = await mirror.find(index, name, { namespace });
    return stacks.map(({ metadata }) => ({ name: metadata.name, namespace }));
  };
}

/** What a dependent's verdict rests on. Stalled is there so that word of a cycle, or of its end, goes all the way round. */
function standingOf(stack: Stack): unknown[] {
  const stalled = stack.status?.conditions?.find(({ type }) => type === 'Stalled');
  return [stack.status?.lastUpdate, isUnfinished(stack), stalled?.message];
}

const specOrAnnotationsChanged = anyOf<Stack>(generationChanged, annotationsChanged);

export function stackController(settings: Settings): Controller {
  return defineController({
    name: 'stack',
    for: Stack,
    // `kubectl replace` strips the finalizer and may change nothing else.
    when: anyOf<Stack>(
      specOrAnnotationsChanged,
      (_, { metadata }) => !metadata.finalizers?.includes(FINALIZER),
    ),
    watches: [
      on(Program, { when: generationChanged, map: referrers(byProgram) }),
      on(Stack, {
        when: anyOf<Stack>(
          specOrAnnotationsChanged,
          (before, after) => !isDeepStrictEqual(standingOf(before), standingOf(after)),
        ),
        map: referrers(byPrerequisite),
      }),
    ],
    indexes: [byPrerequisite, byProgram],
    readsLive: [Secret, ConfigMap, ...FLUX_KINDS],
    finalizer: FINALIZER,
    dedicated: true,
    checkSetup: (setup) => checkSetup(setup, settings),
    // A Stack that the settings made stall is tried again when they change.
    settings: [settings.pulumi.program, settings.pulumi.stateDirs, settings.sources.localRepositories],
    concurrency: settings.concurrency,
    // Only a backstop: the source's steps and the update have limits of their own.
    timeout: settings.timeout + settings.pulumi.stopTimeout + 3 * settings.sources.timeout,
    backoff: { initial: 1000 },
    reconcile: (stack, ctx) => reconcile(stack, ctx, settings),
    finalize: (stack, ctx) => finalize(stack, ctx, settings),
  });
}

/** Stacks read a Program itself, so this only says that it has been seen. */
export const programController = defineController({
  name: 'stack-program',
  for: Program,
  when: generationChanged,
  dedicated: true,
  // The operator's CRD has no conditions, so a standard status would never look written.
  standardStatus: false,
  reconcile({ metadata: { generation }, status }) {
    if (status?.observedGeneration === generation) return undefined;
    // The operator's artifact is of an older generation now.
    const seen = { observedGeneration: generation, artifact: undefined };
    return { status: seen, conditions: [{ type: 'Ready', status: true, reason: 'Observed' }] };
  },
});
