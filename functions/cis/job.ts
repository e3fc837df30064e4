// A scan's Job. It is also the record of a failure until the retry, so that Redis need keep nothing.
import { abridged, Job, type KubeObject, type MergePatch, type PodSpec } from 'longshore';
import { digestOf } from '../reports/index.ts';
import { type Scan, SCAN_DIGEST } from './scan.ts';

export const CONTROLLER = 'cis';
export const CONTAINER = 'kube-bench';
export const NAME_PREFIX = 'cis-';
/** A label: `running`, which counts against the limit, or `failed`. */
export const STATE = 'longshore.dev/cis-scan';

const NODE_UID = 'longshore.dev/cis-node-uid';
const POD_DIGEST = 'longshore.dev/cis-pod-digest';
const FAILURES = 'longshore.dev/cis-failures';
const CAUSE = 'longshore.dev/cis-error';
const FAILED_AT = 'longshore.dev/cis-failed-at';

const MAX_RETRY_DELAY_MS = 3_600_000;
const MAX_CAUSE_LENGTH = 900;
/**
 * The Job controller deletes the pod at the Job's deadline. That is this much later than Longshore's timeout, so that
 * the cause can still be read.
 */
const DEADLINE_MARGIN_SECONDS = 10;
/** Lets Kubernetes delete finished Jobs if Longshore is uninstalled. It is longer than any delay before a retry. */
const KEPT_SECONDS = 48 * 3600;
/** The image has its own programs in `/usr/bin`, and looks for the host's here. */
const MOUNTED_ELSEWHERE: Record<string, string> = { '/usr/bin': '/usr/local/mount-from-host/bin' };

/** One name for each node, so the API server refuses a second Job. It has the 63 characters of a label at most. */
export function jobName(nodeName: string): string {
  return `${NAME_PREFIX}${nodeName.slice(0, 42).replaceAll('.', '-')}-${digestOf(nodeName)}`;
}

function podSpecFor({ node, settings, args, hostPaths }: Scan): PodSpec {
  const { image, resources, tolerations, pullSecrets, serviceAccount } = settings;
  return {
    nodeName: node.metadata.name,
    tolerations,
    hostPID: true,
    restartPolicy: 'Never',
    terminationGracePeriodSeconds: 1,
    serviceAccountName: serviceAccount,
    automountServiceAccountToken: false,
    enableServiceLinks: false,
    imagePullSecrets: pullSecrets.map((name) => ({ name })),
    securityContext: { runAsUser: 0, runAsGroup: 0, seccompProfile: { type: 'RuntimeDefault' } },
    containers: [
      {
        name: CONTAINER,
        image,
        command: ['kube-bench'],
        args,
        resources,
        securityContext: {
          allowPrivilegeEscalation: false,
          readOnlyRootFilesystem: true,
          // On a hardened node, etcd's directory is closed to every other user.
          capabilities: { drop: ['ALL'], add: ['DAC_OVERRIDE'] },
        },
        volumeMounts: hostPaths.map((path, index) => ({
          name: `host-${index}`,
          mountPath: MOUNTED_ELSEWHERE[path] ?? path,
          readOnly: true,
        })),
      },
    ],
    volumes: hostPaths.map((path, index) => ({ name: `host-${index}`, hostPath: { path } })),
  };
}

const podDigest = (scan: Scan): string => digestOf([podSpecFor(scan), scan.settings.timeout]);
const annotationOf = ({ metadata }: Job, name: string): string | undefined => metadata.annotations?.[name];
const failuresOf = (job: Job | undefined): number => Number(job && annotationOf(job, FAILURES)) || 0;

/** A retry takes over the count and the cause of the Job that failed before it. */
export function jobFor(scan: Scan, failed?: Job): Job {
  const { name, uid } = scan.node.metadata;
  const labels = { 'app.kubernetes.io/name': 'kube-bench', 'app.kubernetes.io/managed-by': 'longshore' };
  const cause = failed && causeOf(failed);
  return Job.of({
    metadata: {
      name: jobName(name),
      namespace: scan.settings.namespace,
      labels: { ...labels, [STATE]: 'running' },
      annotations: {
        [NODE_UID]: uid,
        [SCAN_DIGEST]: scan.digest,
        [POD_DIGEST]: podDigest(scan),
        ...(cause && { [FAILURES]: String(failuresOf(failed)), [CAUSE]: cause }),
      },
      ownerReferences: [
        { apiVersion: 'v1', kind: 'Node', name, uid, controller: true, blockOwnerDeletion: false },
      ],
    },
    spec: {
      backoffLimit: 0,
      activeDeadlineSeconds: Math.ceil(scan.settings.timeout / 1000) + DEADLINE_MARGIN_SECONDS,
      ttlSecondsAfterFinished: KEPT_SECONDS,
      template: { metadata: { labels }, spec: podSpecFor(scan) },
    },
  });
}

/** The clients that have set a field, as the API server recorded them. The mirror does not keep this. */
export function writersOf({ metadata }: KubeObject, ...path: string[]): (string | undefined)[] {
  const within = (fields: unknown, name: string): unknown =>
    (fields as Record<string, unknown>)?.[`f:${name}`];
  return (metadata.managedFields ?? [])
    .filter(({ fieldsV1 }) => path.reduce<unknown>(within, fieldsV1))
    .map(({ manager }) => manager);
}

export const nodeNameOf = (job: Job): string | undefined => job.spec?.template.spec?.nodeName;

/**
 * Whether Longshore created the Job, which must have been read live. Only managedFields tell: names, labels and owners
 * can be copied with a manifest.
 */
export function isOurJob(job: Job): boolean {
  return (
    job.metadata.name === jobName(nodeNameOf(job) ?? '') &&
    writersOf(job, 'spec', 'template', 'spec', 'containers').includes(`longshore-${CONTROLLER}`)
  );
}

/** False for the Job of an earlier node of this name, or of other settings. */
export function isJobOf(scan: Scan, job: Job): boolean {
  return (
    annotationOf(job, NODE_UID) === scan.node.metadata.uid && annotationOf(job, SCAN_DIGEST) === scan.digest
  );
}

export const hasFailed = ({ metadata }: Job): boolean => metadata.labels?.[STATE] === 'failed';

/** Why this Job failed, or while it runs, why the one before it did. */
export const causeOf = (job: Job): string | undefined => annotationOf(job, CAUSE);

/** Suspending the Job stops a pod that still runs. One that has ended stays, with its log. */
export function failurePatch(job: Job, cause: string, now: number): MergePatch<Job> {
  const annotations = {
    [CAUSE]: abridged(cause, MAX_CAUSE_LENGTH),
    [FAILURES]: String(failuresOf(job) + 1),
    [FAILED_AT]: new Date(now).toISOString(),
  };
  return { metadata: { labels: { [STATE]: 'failed' }, annotations }, spec: { suspend: true } };
}

/**
 * When a failed Job is retried. The delay doubles with each failure in a row, and ends at once if the settings change.
 */
export function retryAt(scan: Scan, failed: Job): number {
  if (annotationOf(failed, POD_DIGEST) !== podDigest(scan)) return 0;
  const { retryAfter } = scan.settings;
  const delay = Math.min(
    retryAfter * 2 ** (failuresOf(failed) - 1),
    Math.max(retryAfter, MAX_RETRY_DELAY_MS),
  );
  return (Date.parse(annotationOf(failed, FAILED_AT) ?? '') || 0) + delay;
}

/** The creation time is cut to seconds, so one is added. */
export function deadlineOf({ settings }: Scan, { metadata }: Job): number {
  return Date.parse(metadata.creationTimestamp!) + 1000 + settings.timeout;
}
