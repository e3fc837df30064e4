// Starts an update in a pod of its own, and returns. The order of the writes is what keeps an update single:
//
//   1. the pod, which cannot start without its inputs
//   2. its name in the Stack's status, from when no run starts another until this one is over
//   3. its record, and an account that may write that and nothing else
//   4. its inputs, after which it may be scheduled
//
// A run that is cut off anywhere leaves a pod that has done nothing, and the next run goes on with it or replaces it.
import { readFile } from 'node:fs/promises';
import {
  type Context,
  isApiError,
  type KubeObject,
  Pod,
  Role,
  RoleBinding,
  Secret,
  ServiceAccount,
  type Stored,
  TokenRequest,
} from 'longshore';
import { SKIP_DESTROY } from '../deployments.ts';
import { type Attempt, isUnfinished } from '../history.ts';
import { StackProblem } from '../problem.ts';
import { checkKept, type DueUpdate, fieldsDuring, reportBlocked, type Update } from '../progress.ts';
import type { StackResult, StackRun } from '../run.ts';
import { blockedDelayOf } from '../schedule.ts';
import { deadlineOf } from '../settings.ts';
import { openGate, reportPod } from './follow.ts';
import { digestOf, podsOfStack, type Purpose, purposeOf, StackRecord } from './kinds.ts';
import { type FetchInputs, inputsName, type UpdateInputs } from './layout.ts';
import { FETCH_KEY, lastingPathsOf, podFor, pulumiContainerOf, UPDATE_KEY } from './manifest.ts';
import { isOver, provenEndOf, readRecord } from './state.ts';

/** A pod may wait this long for a node before its token runs out. */
const SCHEDULING_SECONDS = 6 * 3600;

export async function startPod(run: StackRun, due: DueUpdate): Promise<Update> {
  const { stack, ctx, settings } = run;
  const { attempt, cause, spec } = due;
  const digest = digestOf(attempt, stack, settings);
  const earlier = (await ctx.list(Pod, podsOfStack(stack))).filter(
    (pod) => purposeOf(pod)?.stack === stack.metadata.uid,
  );
  const same = earlier.find((pod) => purposeOf(pod)!.digest === digest && !pod.metadata.deletionTimestamp);
  const blocked = same && (await stillBlocked(run, same));
  if (blocked) return { report: blocked };

  // Each new pod runs the key, so one whose start failed is not replaced, even if the status never came to name it.
  const unsupplied = same && !isOver(same, Date.now()) ? same : undefined;
  for (const pod of earlier) if (pod !== unsupplied) await ctx.delete(pod);
  const purpose: Purpose = unsupplied
    ? purposeOf(unsupplied)!
    : { stack: stack.metadata.uid, attempt, cause, digest, followsCutOff: isUnfinished(stack) };
  try {
    const pod = unsupplied ?? (await ctx.create(podFor(stack, purpose, settings)));
    const report = reportPod(run, pod, purpose);
    const status = fieldsDuring(purpose.attempt as Attempt, { ...spec.status, claims: spec.request.claims });
    await ctx.setStatus({ conditions: report.conditions, status: { ...report.status, ...status } });
    await checkKept(run, purpose.attempt as Attempt);
    await supply(run, pod, due);
    await openGate(pod, ctx);
    ctx.log.info(`Running pulumi ${attempt.type} in the pod ${pod.metadata.name}, because ${purpose.cause}`);
    return { report };
  } catch (error) {
    if (!isApiError(error, 400, 403, 404, 413, 422)) throw error;
    // Without the pod's name, the message is the same at each attempt.
    const message = error.message.replaceAll(purpose.attempt.name, stack.metadata.name);
    const advice = attempt.type === 'destroy' ? `. To leave the resources, ${SKIP_DESTROY}` : '';
    throw new StackProblem('WorkspaceFailed', `The update's pod cannot be set up: ${message}${advice}`);
  }
}

/** An ended pod is the memory of an update that was blocked. Without it, each of its events would start another. */
async function stillBlocked(run: StackRun, pod: Stored<Pod>): Promise<StackResult | undefined> {
  const endedAt = provenEndOf(pod);
  const { result } = (endedAt !== undefined && (await readRecord(pod, run.ctx))) || {};
  if (result?.state !== 'blocked') return undefined;
  const left = endedAt! + blockedDelayOf(run.stack, endedAt!) - Date.now();
  // A destroy is never given up, and its digest has no revision that could show a mended source.
  const retry = result.retry || purposeOf(pod)!.attempt.type === 'destroy';
  return !retry || left > 0 ? reportBlocked(run, { ...result, retry }, left) : undefined;
}

const ownedBy = ({
  apiVersion,
  kind,
  metadata: { name, uid },
}: Stored): Pick<KubeObject['metadata'], 'ownerReferences'> => ({
  ownerReferences: [{ apiVersion, kind, name, uid }],
});

/** The account owns all but the record, so deleting it takes back what the pod was given. */
async function supply(
  { ctx, settings }: StackRun,
  pod: Stored<Pod>,
  { spec, origin }: DueUpdate,
): Promise<void> {
  const { name, namespace = '' } = pod.metadata;
  const { apiVersion, group, plural } = StackRecord;
  const createOnce = (object: KubeObject): Promise<unknown> =>
    ctx.create(object).catch((error: unknown) => {
      // A busy ResourceQuota answers 409 too.
      if (!isApiError(error, 409) || error.reason !== 'AlreadyExists') throw error;
    });
  const existing = await ctx.get(ServiceAccount, name);
  const [account] = await Promise.all([
    existing ??
      ctx.create(
        ServiceAccount.of({ metadata: { name, ...ownedBy(pod) }, automountServiceAccountToken: false }),
      ),
    createOnce(StackRecord.of({ metadata: { name, ...ownedBy(pod) } })),
  ]);
  const metadata = { name, ...ownedBy(account) };
  const expirationSeconds = Math.ceil(deadlineOf(settings) / 1000) + SCHEDULING_SECONDS;
  const [issued, sensitive, knownHosts] = await Promise.all([
    ctx.create(TokenRequest.of({ metadata: { name }, spec: { audiences: [], expirationSeconds } })),
    secretVariablesOf(pod, ctx),
    readFile(settings.sources.knownHosts, 'utf8').catch(() => ''),
    createOnce(
      Role.of({
        metadata,
        rules: [
          { apiGroups: [group], resources: [`${plural}/status`], resourceNames: [name], verbs: ['patch'] },
        ],
      }),
    ).then(() =>
      createOnce(
        RoleBinding.of({
          metadata,
          roleRef: { apiGroup: Role.group, kind: Role.kind, name },
          subjects: [{ kind: ServiceAccount.kind, name, namespace }],
        }),
      ),
    ),
  ]);

  const { artifactHosts, maxBytes, maxFiles, timeout } = settings.sources;
  const { install, stopTimeout } = settings.pulumi;
  const { inputs } = spec.request;
  // As with the operator, a variable of the template wins over the Stack's own.
  const templated = pulumiContainerOf(pod)?.env?.map((variable) => variable.name) ?? [];
  const env = Object.fromEntries(
    Object.entries(inputs.env).filter(([variable]) => !templated.includes(variable)),
  );
  const request = {
    ...spec.request,
    inputs: { ...inputs, env, sensitive: [...inputs.sensitive, ...sensitive] },
  };
  const fetch: FetchInputs = { origin, limits: { artifactHosts, maxBytes, maxFiles, timeout }, knownHosts };
  const update: UpdateInputs = {
    spec: { ...spec, request },
    hasSource: origin !== undefined,
    settings: { install, stopTimeout, stateDirs: lastingPathsOf(pod) },
    record: {
      path: `/apis/${apiVersion}/namespaces/${namespace}/${plural}/${name}/status`,
      token: issued.status!.token,
    },
  };
  const stringData = { [FETCH_KEY]: JSON.stringify(fetch), [UPDATE_KEY]: JSON.stringify(update) };
  await ctx.create(
    Secret.of({ metadata: { ...metadata, name: inputsName(name) }, immutable: true, stringData }),
  );
}

/** The values that the kubelet gives the program from Secrets, which no message or output may show either. */
async function secretVariablesOf(pod: Pod, ctx: Context): Promise<string[]> {
  const { env = [], envFrom = [] } = pulumiContainerOf(pod) ?? {};
  const references: { name?: string; key?: string }[] = [
    ...env.flatMap(({ valueFrom }) => valueFrom?.secretKeyRef ?? []),
    ...envFrom.flatMap(({ secretRef }) => secretRef ?? []),
  ];
  const found = references.map(async ({ name, key }) => {
    const { data = {} } = (name && (await ctx.get(Secret, name))) || {};
    return Object.entries(data).filter(([each]) => each === (key ?? each));
  });
  return (await Promise.all(found)).flat().map(([, value]) => Buffer.from(value, 'base64').toString());
}
