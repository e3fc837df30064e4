// The function `stack` keeps Pulumi Stacks deployed. reconcile.ts decides whether a Stack is due, sources/ finds its
// program, and inputs/ resolves its configuration. pod/ or local-runner.ts then has execute.ts make the update, in which
// pulumi/ runs the CLI, and progress.ts records the result.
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
  type Setup,
  type Source,
} from 'longshore';
import { finalize } from './finalize.ts';
import { isUnfinished } from './history.ts';
import { podController } from './pod/controller.ts';
import { POD_DECLARATIONS, stackOfPod, StackPods } from './pod/kinds.ts';
import { namesOf } from './prerequisites.ts';
import { checkPulumi } from './pulumi/index.ts';
import { reconcile } from './reconcile.ts';
import { FINALIZER, Program, Stack } from './resources.ts';
import { deadlineOf, NO_ISOLATION, RUNNER, RUNNER_IMAGE, type Settings } from './settings.ts';
import { FLUX_PERMISSION } from './sources/index.ts';
import { checkSourceSettings } from './sources/settings.ts';

/** Throws unless the Stacks that share these workers are of one namespace, or the operator has accepted the risk. */
export function checkIsolation({ namespaces, fleet }: Omit<Setup, 'works'>, { noIsolation }: Settings): void {
  if (noIsolation || (!fleet && namespaces?.length === 1)) return;
  const reach = fleet ? 'several clusters' : namespaces?.length ? 'several namespaces' : 'every namespace';
  throw new Error(
    `The local runner would run the programs of ${reach} in the same workers, where each can reach the others' ` +
      `secrets. Name one namespace of one cluster with --namespaces (WATCH_NAMESPACE), or set ${NO_ISOLATION}=true`,
  );
}

export async function checkSetup(setup: Setup, settings: Settings): Promise<void> {
  if (settings.runner === 'local') checkIsolation(setup, settings);
  if (!setup.works) return;
  await checkSourceSettings(settings.sources);
  if (settings.runner === 'local') return checkPulumi(settings.pulumi);
  if (settings.runnerImage) return;
  throw new Error(
    `The function stack runs each update in a pod, so ${RUNNER_IMAGE} must name Longshore's image \`tools\`. To run Pulumi in the workers, set ${RUNNER}=local`,
  );
}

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

/**
 * What dependent Stacks look at. The Stalled message is included so that every Stack on a cycle learns that it has
 * formed or ended.
 */
function prerequisiteStateOf(stack: Stack): unknown[] {
  const stalled = stack.status?.conditions?.find(({ type }) => type === 'Stalled');
  return [stack.status?.lastUpdate, isUnfinished(stack), stalled?.message];
}

const specOrAnnotationsChanged = anyOf<Stack>(generationChanged, annotationsChanged);

export function stackControllers(settings: Settings): Controller[] {
  const isLocal = settings.runner === 'local';
  return [stackController(settings), programController(isLocal), ...(isLocal ? [] : [podController])];
}

function stackController(settings: Settings): Controller {
  const isLocal = settings.runner === 'local';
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
          (before, after) => !isDeepStrictEqual(prerequisiteStateOf(before), prerequisiteStateOf(after)),
        ),
        map: referrers(byPrerequisite),
      }),
      ...(isLocal ? [] : [on(StackPods, { map: stackOfPod })]),
    ],
    indexes: [byPrerequisite, byProgram],
    readsLive: [Secret, ConfigMap, ...(isLocal ? [] : POD_DECLARATIONS.readsLive)],
    writesLive: isLocal ? [] : POD_DECLARATIONS.writesLive,
    permissions: [FLUX_PERMISSION],
    finalizer: FINALIZER,
    dedicated: isLocal,
    checkSetup: (setup) => checkSetup(setup, settings),
    // A Stack that the settings made stall is tried again when they change.
    settings: [
      settings.runner,
      settings.image,
      settings.pulumi.program,
      settings.pulumi.stateDirs,
      settings.sources.localRepositories,
    ],
    concurrency: settings.concurrency,
    timeout: isLocal ? deadlineOf(settings) : undefined,
    backoff: { initial: 1000 },
    reconcile: (stack, ctx) => reconcile(stack, ctx, settings),
    finalize: (stack, ctx) => finalize(stack, ctx, settings),
  });
}

/** Stacks read a Program directly, so this controller only marks it as observed. */
const programController = (dedicated: boolean): Controller =>
  defineController({
    name: 'stack-program',
    for: Program,
    when: generationChanged,
    dedicated,
    // The operator's CRD has no conditions, so a standard status would never look written.
    standardStatus: false,
    reconcile({ metadata: { generation }, status }) {
      if (status?.observedGeneration === generation) return undefined;
      // Any artifact that the Pulumi operator published is of an older generation now.
      const seen = { observedGeneration: generation, artifact: undefined };
      return { status: seen, conditions: [{ type: 'Ready', status: true, reason: 'Observed' }] };
    },
  });
