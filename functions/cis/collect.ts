// Reads the result of a running Job from its pod, or finds out why there is none.
import type { Context, Job, Pod, Stored } from 'longshore';
import { type CisSection, controllerOf } from '../reports/index.ts';
import { CONTAINER, nodeNameOf, writersOf } from './job.ts';
import { logTail, parseOutput, ScanFailure } from './output.ts';
import type { Setup } from './setup.ts';

const MAX_LOG_BYTES = 8 * 1024 * 1024;

const describeReason = (what: { reason?: string; message?: string } | undefined): string =>
  [what?.reason, what?.message].filter(Boolean).join(': ');

/**
 * The Job controller adopts any pod that has the Job's labels, and anyone can name the Job as an owner. So a pod
 * counts only if it was written by the client that keeps the Job's status.
 */
export function isPodOf(job: Stored<Job>, pod: Pod): boolean {
  const controllers = writersOf(job, 'status');
  return (
    controllerOf(pod)?.uid === job.metadata.uid &&
    pod.spec?.nodeName === nodeNameOf(job) &&
    writersOf(pod, 'spec', 'containers').some((writer) => controllers.includes(writer))
  );
}

/** Only an Event tells why the Job controller could not create a pod. */
async function refusalOf(ctx: Context, { Events }: Setup, job: Stored<Job>): Promise<string | undefined> {
  const fields = { 'involvedObject.uid': job.metadata.uid, reason: 'FailedCreate' };
  return (await ctx.list(Events, { fields }))
    .sort((a, b) => (a.lastTimestamp ?? '').localeCompare(b.lastTimestamp ?? ''))
    .at(-1)?.message;
}

async function withoutPod(ctx: Context, setup: Setup, job: Stored<Job>, isLate: boolean): Promise<undefined> {
  const { namespace, timeout } = setup.settings;
  const { succeeded, failed, conditions } = job.status ?? {};
  const failure = conditions?.find(({ type, status }) => type === 'Failed' && status === 'True');
  if (succeeded || failed) {
    throw new ScanFailure(
      `The pod was gone before its log was read${failure ? `: ${describeReason(failure)}` : ''}`,
    );
  }
  const refusal = await refusalOf(ctx, setup, job);
  const level = /violates PodSecurity ("[^"]*")/.exec(refusal ?? '')?.[1];
  if (level) {
    throw new ScanFailure(
      `Pod Security admission refused the pod: ${level} forbids host PID and host mounts. Label the namespace ` +
        `${namespace} pod-security.kubernetes.io/enforce=privileged, or name another in LONGSHORE_CIS_NAMESPACE`,
    );
  }
  // Other refusals, such as a full quota, may be temporary.
  if (!isLate && !failure) return undefined;
  const why = refusal ?? describeReason(failure);
  throw new ScanFailure(`The Job had no pod after ${timeout / 1000} s${why && `: ${why}`}`);
}

/** The results, or undefined while they may yet come. Throws `ScanFailure` once they cannot. */
export async function collect(
  ctx: Context,
  setup: Setup,
  job: Stored<Job>,
  isLate: boolean,
): Promise<CisSection[] | undefined> {
  const selector = { matchLabels: job.spec?.selector?.matchLabels };
  const pods = await ctx.list(setup.Pods, { selector });
  const pod = pods.find((candidate) => isPodOf(job, candidate));
  if (!pod) return withoutPod(ctx, setup, job, isLate);

  const { terminated, waiting, running } =
    pod.status?.containerStatuses?.find(({ name }) => name === CONTAINER)?.state ?? {};
  if (terminated?.exitCode === 0) {
    const log = await ctx.podLog(pod.metadata, { container: CONTAINER, maxBytes: MAX_LOG_BYTES });
    if (log.truncated) throw new ScanFailure("kube-bench's log is over 8 MiB");
    return parseOutput(log.text, setup.settings.hostPaths);
  }
  // This covers an eviction, and a pod that the kubelet did not admit.
  if (pod.status?.phase === 'Failed' && (pod.status.reason || !terminated)) {
    throw new ScanFailure(`The pod failed: ${describeReason(pod.status) || 'its kubelet gave no reason'}`);
  }
  if (terminated) {
    const said = await ctx.podLog(pod.metadata, { container: CONTAINER, tailLines: 20 }).then(
      ({ text }) => logTail(text),
      () => '',
    );
    throw new ScanFailure(
      `kube-bench exited with ${terminated.exitCode} (${describeReason(terminated)})${said}`,
    );
  }
  if (!isLate) return undefined;
  const seconds = setup.settings.timeout / 1000;
  if (running) throw new ScanFailure(`kube-bench was still running after ${seconds} s`);
  throw new ScanFailure(
    `The pod had not started after ${seconds} s: ${describeReason(waiting) || 'its kubelet has said nothing of it'}`,
  );
}
