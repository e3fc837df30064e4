// What the Pods say of a cluster, and the status that a run reports.
import { abridged, type ConditionInput, type Pod } from 'longshore';
import { CONTAINER, nameOf, podNames, VERSION_LABEL } from './names.ts';
import type { Elasticsearch } from './resource.ts';
import type { ElasticsearchStatus } from './schema.ts';
import { compareVersions } from './version.ts';

export interface Outcome extends Required<Pick<ElasticsearchStatus, 'phase' | 'health'>> {
  /** What it does or waits for, or why it stopped. */
  message: string;
  /** A more exact one than `Stalled`. */
  reason?: string;
  /** Why Elasticsearch gave no answer. */
  unreachable?: string | undefined;
  /** Faults that did not stop the run. */
  problems?: string[];
  isPaused?: boolean;
}

const MAX_MESSAGE_LENGTH = 2000;
const NO_IMAGE = ['ErrImagePull', 'ImagePullBackOff', 'InvalidImageName', 'ErrImageNeverPull'];
const STARTING = ['ContainerCreating', 'PodInitializing'];

export const isReady = ({ metadata, status }: Pod): boolean =>
  !metadata.deletionTimestamp &&
  !!status?.conditions?.some((each) => each.type === 'Ready' && each.status === 'True');

export function hasStarted(pod: Pod, container = CONTAINER): boolean {
  const { state, restartCount } = pod.status?.containerStatuses?.find(({ name }) => name === container) ?? {};
  return isReady(pod) || Boolean(state?.running ?? state?.terminated ?? restartCount);
}

/** Why one of the Pod's containers does not start, such as `CrashLoopBackOff`. */
export function faultOf({ status }: Pod): string | undefined {
  return [...(status?.initContainerStatuses ?? []), ...(status?.containerStatuses ?? [])]
    .map(({ state }) => state?.waiting?.reason)
    .find((reason) => reason && !STARTING.includes(reason));
}

const lacksImage = (pod: Pod): boolean => NO_IMAGE.includes(faultOf(pod) ?? '') && !hasStarted(pod);

const versionsOf = (pods: Pod[]): string[] =>
  pods.flatMap(({ metadata }) => metadata.labels?.[VERSION_LABEL] ?? []).sort(compareVersions);

/** With no node running, it is the version that last ran. */
const lowestVersion = (es: Elasticsearch, pods: Pod[]): string | undefined =>
  versionsOf(pods.filter((pod) => hasStarted(pod)))[0] ?? es.status?.version;

/** A version whose image cannot be had has touched no data, so a mistyped one can be taken back. */
export function versionsRun(es: Elasticsearch, pods: Pod[]): string[] {
  return [lowestVersion(es, pods) ?? [], versionsOf(pods.filter((pod) => !lacksImage(pod)))].flat();
}

/** A refused spec says nothing of which nodes are leaving, so the last word on that stands. */
function leavingOf(
  { metadata, spec }: Elasticsearch,
  pods: Pod[],
  phase: Outcome['phase'],
): ElasticsearchStatus {
  if (phase === 'Invalid') return {};
  const wanted = spec.nodeSets.flatMap(({ name, count }) => podNames(nameOf(metadata.name, name), count));
  const names = pods.map((pod) => pod.metadata.name).filter((name) => !wanted.includes(name));
  const shutdownStatus = phase === 'Stalled' ? 'STALLED' : 'IN_PROGRESS';
  const nodes = names.sort().map((name) => ({ name, shutdownStatus }));
  return {
    inProgressOperations: nodes.length > 0 ? { downscale: { nodes }, upgrade: {}, upscale: {} } : undefined,
  };
}

function condition(
  type: string,
  status: ConditionInput['status'],
  reason: string,
  message = '',
): ConditionInput {
  return { type, status, reason, message: abridged(message, MAX_MESSAGE_LENGTH) };
}

/** Longshore's standard conditions, `Ready` first. The worst fault decides, or else the change under way. */
export function verdictOf(outcome: Outcome, pods: Pod[]): [ConditionInput, ...ConditionInput[]] {
  const { phase, health, message, problems = [] } = outcome;
  const unready = (reason: string, why: string, ...others: string[]): ReturnType<typeof verdictOf> => [
    condition('Ready', false, reason, why),
    ...others.map((type) => condition(type, true, reason, why)),
  ];
  const faults = pods.filter(faultOf).map((pod) => `${pod.metadata.name} is in ${faultOf(pod)}`);
  if (phase === 'Invalid') return unready(phase, message, 'Stalled');
  if (phase === 'Stalled')
    return unready(outcome.reason ?? phase, [message, ...faults.sort()].join('. '), 'Stalled');
  if (problems.length > 0) return unready('BadReference', problems.join('; '));
  if (outcome.isPaused) return [condition('Ready', 'Unknown', 'Paused', message)];
  if (phase !== 'Ready') return unready('Progressing', message, 'Reconciling');
  if (health === 'red') return unready('Unhealthy', 'Some primary shards are not assigned');
  return [condition('Ready', true, 'Reconciled')];
}

/** The fields and conditions that ECK has. */
export function reportOf(
  es: Elasticsearch,
  pods: Pod[],
  { phase, health, message, unreachable }: Outcome,
): { status: ElasticsearchStatus; conditions: ConditionInput[] } {
  const versions = [...new Set(versionsOf(pods.filter((pod) => hasStarted(pod))))].join(' and ');
  const isCurrent = versions === es.spec.version;
  return {
    status: {
      phase,
      health,
      availableNodes: pods.filter(isReady).length,
      version: lowestVersion(es, pods),
      ...leavingOf(es, pods, phase),
    },
    conditions: [
      condition('ReconciliationComplete', phase === 'Ready', phase, message),
      condition(
        'RunningDesiredVersion',
        isCurrent,
        isCurrent ? 'Current' : 'Differs',
        versions ? `Nodes run ${versions}` : 'No node runs',
      ),
      unreachable === undefined && health === 'unknown'
        ? condition('ElasticsearchIsReachable', 'Unknown', 'NotAsked')
        : condition(
            'ElasticsearchIsReachable',
            !unreachable,
            unreachable ? 'NoAnswer' : 'Answered',
            unreachable,
          ),
    ],
  };
}
