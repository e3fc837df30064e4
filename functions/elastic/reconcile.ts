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
  type ServiceClient,
  type StatefulSet,
  type Stored,
  TerminalError,
} from 'longshore';
import { applyCertificates } from './certificates.ts';
import { describeProblem, normalized } from './checks.ts';
import { OurBudget, OurService, OurSet } from './kinds.ts';
import {
  clusterLabels,
  configSecretOf,
  CONTROLLER,
  ECK,
  ES,
  HTTP_PORT,
  nameOf,
  partsOf,
  RESTART_TRIGGER,
  SCHEME_LABEL,
  SET_LABEL,
} from './names.ts';
import { configOf, statefulSetOf } from './nodes.ts';
import { readCluster } from './orchestration/api.ts';
import { orchestrate } from './orchestration/index.ts';
import type { Elasticsearch } from './resource.ts';
import type { ClaimTemplate } from './schema.ts';
import { deletePublicSecrets } from './secrets.ts';
import { applySecureSettings, readSecureSettings } from './secure-settings.ts';
import { disruptionBudgetOf, seedsOf, servicesOf } from './services.ts';
import { schemeOf } from './settings.ts';
import { isReady, type Outcome, reportOf, verdictOf, versionsRun } from './status.ts';
import { inheritFields } from './takeover.ts';
import { applyUsers } from './users.ts';
import { problemsOf } from './validate.ts';

type Cluster = Stored<Elasticsearch>;
type Step = Outcome & { requeueAfter?: number };

interface Parts {
  pods: Stored<Pod>[];
  sets: Stored<StatefulSet>[];
}

const PAUSED_PERIOD_MS = 60_000;

const isUnmanaged = ({ metadata }: Cluster): boolean => metadata.annotations?.[`${ECK}managed`] === 'false';

export async function reconcile(stored: Cluster, ctx: Context): Promise<Result<Elasticsearch>> {
  const es = normalized(stored);
  // A stale list could miss the one Pod that already runs a newer version.
  const [pods, sets] = await Promise.all([ctx.list(Pod, partsOf(es)), ctx.list(OurSet, partsOf(es))]);
  let step: Step;
  try {
    step = refusal(es, { pods, sets }) ?? (await converge(es, { pods, sets }, ctx));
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

/** Why nothing may be changed, if that is so. */
function refusal(es: Cluster, { pods, sets }: Parts): Step | undefined {
  const claims = sets.map(
    ({ metadata, spec }) => [metadata.name, (spec?.volumeClaimTemplates ?? []) as ClaimTemplate[]] as const,
  );
  const problems = problemsOf(es, {
    versions: versionsRun(es, pods),
    claims: new Map(claims),
    isObserved: true,
    status: es.status,
  });
  const message = problems.map(describeProblem).join('; ');
  if (message) return { phase: 'Invalid', health: 'unknown', message };
  return isUnmanaged(es) ? paused(es, `${ECK}managed is false`) : undefined;
}

/** A paused cluster is `Ready` only while its spec is the one that was last found so. */
function paused({ metadata, status }: Cluster, why: string): Step {
  const isSettled = status?.phase === 'Ready' && status.observedGeneration === metadata.generation;
  return {
    phase: isSettled ? 'Ready' : 'ApplyingChanges',
    health: 'unknown',
    message: `Paused: ${why}`,
    isPaused: true,
  };
}

async function converge(es: Cluster, parts: Parts, ctx: Context): Promise<Step> {
  const target = { name: nameOf(es.metadata.name, 'internal-http'), port: HTTP_PORT };
  // This throws where Elasticsearch could never be reached, before anything is made.
  ctx.service(target);

  // While TLS is being switched on or off, only some Pods speak the new scheme, or none.
  const schemes = parts.pods.filter(isReady).map(({ metadata }) => metadata.labels?.[SCHEME_LABEL]);
  const scheme =
    schemes.find((each) => each === schemeOf(es.spec.http)) ?? schemes[0] ?? schemeOf(es.spec.http);
  const isMixed = parts.pods.some(
    ({ metadata }) => metadata.labels?.[SCHEME_LABEL] !== schemeOf(es.spec.http),
  );
  const services = await ctx.list(OurService, partsOf(es));
  for (const service of services) await inheritFields(OurService, service, CONTROLLER, ctx);
  for (const service of servicesOf(es, isMixed ? scheme : undefined)) await ctx.apply(service);
  await ctx.apply(seedsOf(es, parts.pods));
  const certificates = await applyCertificates(es, ctx);
  const { authorization, problems } = await applyUsers(es, ctx);
  const tls = scheme === 'https' ? certificates.tls : undefined;
  const client = ctx.service({ ...target, tls, headers: { authorization } });

  const isPaused = es.metadata.annotations?.[`${ECK}pause-orchestration`] === 'true';
  const step = isPaused
    ? {
        ...paused(es, `${ECK}pause-orchestration is true`),
        ...(await healthOf(client)),
        requeueAfter: PAUSED_PERIOD_MS,
      }
    : await applyNodes(es, parts, client, ctx);
  await applyBudget(es, parts, step.health === 'green', ctx);
  for (const service of services) await removeIfSetIsGone(es, service, parts, ctx);
  return {
    ...step,
    problems: [...certificates.problems, ...problems],
    requeueAfter: Math.min(step.requeueAfter, certificates.requeueAfter),
  };
}

async function applyNodes(
  es: Cluster,
  { sets }: Parts,
  client: ServiceClient,
  ctx: Context,
): Promise<Step & { requeueAfter: number }> {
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
  return orchestrate({ es, sets: desired, client }, ctx);
}

async function healthOf(client: ServiceClient): Promise<Pick<Outcome, 'health' | 'unreachable'>> {
  const cluster = await readCluster(client, Date.now());
  return typeof cluster === 'string'
    ? { health: 'unknown', unreachable: cluster }
    : { health: cluster.health };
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

const isChildOf = (es: Cluster, { metadata }: Stored): boolean =>
  !!metadata.ownerReferences?.some(({ uid }) => uid === es.metadata.uid);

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
