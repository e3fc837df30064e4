// One run for one cluster: judge the spec, apply what the Pods need, let orchestration/ take its next step, and report.
import {
  type ConditionInput,
  type Context,
  isApiError,
  NotSyncedError,
  PersistentVolumeClaim,
  Pod,
  type Result,
  Secret,
  type StatefulSet,
  type Stored,
  TerminalError,
} from 'longshore';
import { applyCertificates, applyTransportCertificates } from './certificates.ts';
import { describeProblem, httpProblems, normalized, shapeProblems } from './checks.ts';
import { connect, targetOf } from './client.ts';
import { OurBudget, OurService, OurSet } from './kinds.ts';
import {
  clusterLabels,
  configSecretOf,
  CONTROLLER,
  ECK,
  ES,
  isChildOf,
  nameOf,
  partsOf,
  POD_DIGEST,
  RESTART_TRIGGER,
  SCHEME_LABEL,
  SET_LABEL,
} from './names.ts';
import { configOf, statefulSetOf } from './nodes.ts';
import { orchestrate } from './orchestration/index.ts';
import type { Elasticsearch } from './resource.ts';
import { type ClaimTemplate, http } from './schema.ts';
import { deletePublicSecrets } from './secrets.ts';
import { applySecureSettings, readSecureSettings } from './secure-settings.ts';
import { applyService, disruptionBudgetOf, seedsOf, servicesOf } from './services.ts';
import { schemeOf } from './settings.ts';
import { isReady, type Outcome, reportOf, verdictOf, versionsRun } from './status.ts';
import { inheritFields } from './takeover.ts';
import { applyUsers } from './users.ts';
import { problemsOf } from './validate.ts';

type Cluster = Stored<Elasticsearch>;
type Step = Outcome & { requeueAfter?: number };
type Stop = Omit<Outcome, 'health'>;

interface Parts {
  pods: Stored<Pod>[];
  sets: Stored<StatefulSet>[];
}

const isUnmanaged = ({ metadata }: Cluster): boolean => metadata.annotations?.[`${ECK}managed`] === 'false';

export async function reconcile(stored: Cluster, ctx: Context): Promise<Result<Elasticsearch>> {
  const es = normalized(stored);
  // A stale list could miss the one Pod that already runs a newer version.
  const [pods, sets] = await Promise.all([ctx.list(Pod, partsOf(es)), ctx.list(OurSet, partsOf(es))]);
  let step: Step;
  try {
    step = await advance(es, { pods, sets }, ctx);
  } catch (error) {
    // Longshore reports the failure in `Ready`, but tools that know ECK go by the phase.
    const phase = error instanceof TerminalError ? 'Stalled' : 'ApplyingChanges';
    if (!isApiError(error, 409) && !(error instanceof NotSyncedError))
      await ctx.setStatus(reportOf(es, pods, { phase, health: 'unknown', message: 'The last run failed' }));
    throw error;
  }
  const { status, conditions } = reportOf(es, pods, step);
  const verdict = verdictOf(step, pods);
  announce(es, step, verdict[0], ctx);
  return { status, conditions: [...verdict, ...conditions], requeueAfter: step.requeueAfter };
}

async function advance(es: Cluster, parts: Parts, ctx: Context): Promise<Step> {
  const stop = refusal(es, parts) ?? (isUnmanaged(es) ? paused(es, `${ECK}managed is false`) : undefined);
  if (!stop) return converge(es, parts, ctx);
  // A cluster that is still as ECK left it stays so, and ECK can have it back.
  const templates = [...parts.pods, ...parts.sets.map(({ spec }) => spec!.template)];
  if (!templates.some(({ metadata }) => metadata?.annotations?.[POD_DIGEST]))
    return { ...stop, health: 'unknown' };
  if (!isUnmanaged(es)) await keepAlive(es, parts, ctx);
  return { ...(await orchestrate({ es, client: await connect(es, ctx) }, ctx)), ...stop };
}

function refusal(es: Cluster, { pods, sets }: Parts): Stop | undefined {
  const claims = sets.map(
    ({ metadata, spec }) => [metadata.name, (spec?.volumeClaimTemplates ?? []) as ClaimTemplate[]] as const,
  );
  const problems = problemsOf(es, {
    versions: versionsRun(es, pods),
    claims: new Map(claims),
    isObserved: true,
  });
  const message = problems.map(describeProblem).join('; ');
  return message ? { phase: 'Invalid', message } : undefined;
}

/** A paused cluster is `Ready` only while its spec is the one that was last found so. */
function paused({ metadata, status }: Cluster, why: string): Stop {
  const isSettled = status?.phase === 'Ready' && status.observedGeneration === metadata.generation;
  return { phase: isSettled ? 'Ready' : 'ApplyingChanges', message: `Paused: ${why}`, isPaused: true };
}

/** Under a refused spec, the nodes that run must still find their masters, and be trusted. */
async function keepAlive(es: Cluster, { pods, sets }: Parts, ctx: Context): Promise<void> {
  await ctx.apply(seedsOf(es, pods));
  const prefix = nameOf(es.metadata.name, '');
  const nodeSets = sets.map(({ metadata }) => ({ name: metadata.name.slice(prefix.length) }));
  const running = { ...es, spec: { ...es.spec, nodeSets } };
  const isHttpSound =
    shapeProblems(http, running.spec.http, 'http').length === 0 &&
    httpProblems(running.spec.http).length === 0;
  await (isHttpSound ? applyCertificates : applyTransportCertificates)(running, ctx);
}

async function converge(es: Cluster, parts: Parts, ctx: Context): Promise<Step> {
  // This throws where Elasticsearch could never be reached, before anything is made.
  ctx.service(targetOf(es));
  // What running nodes need comes before anything that a mistake in the spec can stop.
  await ctx.apply(seedsOf(es, parts.pods));
  const certificates = await applyCertificates(es, ctx);
  const problems = [...certificates.problems, ...(await applyUsers(es, ctx))];

  const services = await ctx.list(OurService, partsOf(es));
  const isPaused = es.metadata.annotations?.[`${ECK}pause-orchestration`] === 'true';
  let stop = isPaused ? paused(es, `${ECK}pause-orchestration is true`) : undefined;
  let sets: StatefulSet[] | undefined;
  try {
    for (const service of servicesOf(es, soleScheme(es, parts)))
      await applyService(es, OurService, service, CONTROLLER, ctx);
    if (!stop) sets = await applyConfigs(es, parts, ctx);
  } catch (error) {
    if (error instanceof TerminalError)
      stop = { phase: 'Stalled', reason: error.reason, message: error.message };
    else if (isApiError(error, 400, 403, 422)) stop = { phase: 'Stalled', message: error.message };
    else throw error;
  }
  const progress = await orchestrate({ es, sets, client: await connect(es, ctx) }, ctx);
  await applyBudget(es, parts, progress.health === 'green', ctx);
  for (const service of services) await removeIfSetIsGone(es, service, parts, ctx);
  const requeueAfter = Math.min(progress.requeueAfter, certificates.requeueAfter);
  return { ...progress, ...stop, problems, requeueAfter };
}

/** While TLS is being switched on or off, only some Pods speak the new scheme, or none. Longshore calls those of one. */
function soleScheme({ spec }: Cluster, { pods }: Parts): string | undefined {
  const wanted = schemeOf(spec.http);
  const schemeOfPod = ({ metadata }: Pod): string | undefined => metadata.labels?.[SCHEME_LABEL];
  if (pods.every((pod) => schemeOfPod(pod) === wanted)) return undefined;
  const ready = pods.filter(isReady).map(schemeOfPod);
  return ready.includes(wanted) ? wanted : (ready[0] ?? wanted);
}

/** Applies the Secrets that nodes read as they start, and gives the StatefulSets that go with them. */
async function applyConfigs(es: Cluster, { sets }: Parts, ctx: Context): Promise<StatefulSet[]> {
  const { metadata, spec } = es;
  const keystore = await applySecureSettings(
    { name: nameOf(metadata.name, 'secure-settings'), labels: clusterLabels(metadata.name) },
    await readSecureSettings(spec.secureSettings, ctx),
    ctx,
  );
  const desired: StatefulSet[] = [];
  for (const set of spec.nodeSets) {
    const current = sets.find((each) => each.metadata.name === nameOf(metadata.name, set.name));
    if (current) await inheritFields(OurSet, current, CONTROLLER, ctx);
    await ctx.apply(configOf(es, set));
    const trigger =
      metadata.annotations?.[RESTART_TRIGGER] ||
      current?.spec?.template.metadata?.annotations?.[RESTART_TRIGGER];
    desired.push(statefulSetOf(es, set, keystore, trigger));
  }
  return desired;
}

/** ECK may have left a budget for each role, and a Pod that two budgets select can never be evicted. */
async function applyBudget(es: Cluster, { sets }: Parts, isGreen: boolean, ctx: Context): Promise<void> {
  const sum = (counts: (number | undefined)[]): number =>
    counts.reduce<number>((all, each) => all + (each ?? 0), 0);
  const nodes =
    sum(sets.map(({ spec }) => spec?.replicas)) || sum(es.spec.nodeSets.map(({ count }) => count));
  const wanted = disruptionBudgetOf(es, nodes, isGreen);
  const budgets = (await ctx.list(OurBudget, partsOf(es))).filter((budget) => isChildOf(es, budget));
  const current = budgets.find(({ metadata }) => metadata.name === wanted?.metadata.name);
  if (current) await inheritFields(OurBudget, current, CONTROLLER, ctx);
  if (wanted) await ctx.apply(wanted);
  for (const budget of budgets) if (budget !== current) await ctx.delete(budget);
}

/** A removed set's headless Service goes last, since it is what says that its config may be left. */
async function removeIfSetIsGone(
  es: Cluster,
  service: Stored,
  { pods, sets }: Parts,
  ctx: Context,
): Promise<void> {
  const { name, labels } = service.metadata;
  const isNeeded =
    es.spec.nodeSets.some((set) => nameOf(es.metadata.name, set.name) === name) ||
    es.metadata.annotations?.[`${ES}recreate-${name}`] ||
    [...sets, ...pods].some(({ metadata }) => metadata.labels?.[SET_LABEL] === name);
  if (labels?.[SET_LABEL] !== name || isNeeded || !isChildOf(es, service)) return;
  const config = await ctx.get(Secret, configSecretOf(name));
  if (config && isChildOf(es, config)) await ctx.delete(config);
  await ctx.delete(service);
}

/** Events tell of changes to the stored status, so a run that finds none records none. */
function announce({ status }: Cluster, step: Step, ready: ConditionInput, ctx: Context): void {
  const was = status?.conditions?.find(({ type }) => type === 'Ready');
  if (!was || (was.message ?? '') !== ready.message) {
    const type = ready.status === false && ready.reason !== 'Progressing' ? 'Warning' : 'Normal';
    ctx.event({ type, reason: ready.reason, message: ready.message || 'The cluster is as its spec says' });
  }
  if (status?.health === 'green' && step.health === 'yellow' && step.phase === 'Ready')
    ctx.event({ type: 'Warning', reason: 'Unhealthy', message: 'Some replicas are not assigned' });
}

/** The garbage collector deletes the rest. It must not get claims that were to be kept by an edit just before. */
export async function finalize(es: Cluster, ctx: Context): Promise<void> {
  const published = ['elastic-user', 'http-certs-public', 'transport-certs-public'];
  await deletePublicSecrets(
    es,
    published.map((suffix) => nameOf(es.metadata.name, suffix)),
    ctx,
  );
  const keepsClaims = es.spec.volumeClaimDeletePolicy === 'DeleteOnScaledownOnly';
  for (const claim of keepsClaims ? await ctx.list(PersistentVolumeClaim, partsOf(es)) : []) {
    const ownerReferences = claim.metadata.ownerReferences?.filter(({ uid }) => uid !== es.metadata.uid);
    if (isChildOf(es, claim)) await ctx.patch(claim, { metadata: { ownerReferences } });
  }
}
