// What a pod's status and its record say of its update.
import { abridged, type Context, type Pod, type Stored } from 'longshore';
import { UpdateRecord } from '../execute.ts';
import { StackRecord } from './kinds.ts';
import { PULUMI_CONTAINER } from './manifest.ts';

/** After a forced deletion, a kubelet that is there has this long to report the end. */
export const LAST_WORD_MS = 60_000;
/** A container that waits for one of these reasons needs a person. */
const STUCK = /^(ErrImage|ImagePull|ImageInspect|InvalidImage|CreateContainer)/;

type ContainerState = NonNullable<
  NonNullable<NonNullable<Pod['status']>['containerStatuses']>[number]['state']
>;

function pulumiStateOf({ status }: Pod): ContainerState {
  return status?.containerStatuses?.find(({ name }) => name === PULUMI_CONTAINER)?.state ?? {};
}

export function hasStarted(pod: Pod): boolean {
  const { running, terminated } = pulumiStateOf(pod);
  return Boolean(running ?? terminated);
}

/**
 * When Pulumi's container ended, in epoch milliseconds. Only a kubelet reports that, so it proves that no process is
 * left. The phase proves nothing: the control plane also sets it for a pod whose node is gone.
 */
export function provenEndOf(pod: Pod): number | undefined {
  const { terminated } = pulumiStateOf(pod);
  return terminated && (Date.parse(terminated.finishedAt ?? '') || 0);
}

/** Whether no more is to be heard of it. */
export function isOver(pod: Pod, now: number): boolean {
  if (provenEndOf(pod) !== undefined || ['Succeeded', 'Failed'].includes(pod.status?.phase ?? ''))
    return true;
  const { deletionTimestamp, deletionGracePeriodSeconds } = pod.metadata as Pod['metadata'] & {
    deletionGracePeriodSeconds?: number;
  };
  if (!deletionTimestamp || deletionGracePeriodSeconds !== 0) return false;
  return !pod.spec?.nodeName || now >= Date.parse(deletionTimestamp) + LAST_WORD_MS;
}

/** Whether something other than its own work ended it, such as a drain. */
export function wasInterrupted({ metadata, status }: Pod): boolean {
  const isDisrupted = status?.conditions?.some(
    ({ type, status }) => type === 'DisruptionTarget' && status === 'True',
  );
  return Boolean(metadata.deletionTimestamp ?? isDisrupted);
}

const statusesOf = ({ status }: Pod): NonNullable<NonNullable<Pod['status']>['containerStatuses']> => [
  ...(status?.initContainerStatuses ?? []),
  ...(status?.containerStatuses ?? []),
];

/** Why a pod ended with no result. A container's own last words are left out unless they are the runner's. */
export function failureOf(pod: Pod): string {
  const { reason, message } = pod.status ?? {};
  if (reason) return `${reason}: ${message}`;
  for (const { name, state } of statusesOf(pod)) {
    if (!state?.terminated?.exitCode) continue;
    const { reason, exitCode, message } = state.terminated;
    const said =
      message && (name === PULUMI_CONTAINER || reason === 'StartError') ? `: ${abridged(message, 500)}` : '';
    return `its container ${name} ended with ${exitCode} (${reason})${said}`;
  }
  return 'it stored none';
}

/** Why a pod cannot start, if it says. */
export function obstacleOf(pod: Pod): string | undefined {
  const stuck = statusesOf(pod).find(({ state }) => STUCK.test(state?.waiting?.reason ?? ''));
  if (!stuck) return undefined;
  const { reason, message } = stuck.state!.waiting!;
  // The kubelet takes turns between two reasons and messages for an image.
  return reason!.includes('Image')
    ? `its container ${stuck.name} cannot get the image ${stuck.image}`
    : `its container ${stuck.name}: ${message}`;
}

/** Undefined if the pod stored none. Its program could have written it, so it is checked like any input. */
export async function readRecord({ metadata }: Stored<Pod>, ctx: Context): Promise<UpdateRecord | undefined> {
  const stored = await ctx.get(StackRecord, metadata.name);
  if (!stored?.metadata.ownerReferences?.some(({ uid }) => uid === metadata.uid)) return undefined;
  try {
    return UpdateRecord.parse(JSON.parse(stored.status?.record ?? ''));
  } catch {
    return undefined;
  }
}
