// Keeps the bundled ClusterComplianceReports in place, and the status of every one true. A cluster has one key, so
// that one census serves all of its reports.
import { isDeepStrictEqual } from 'node:util';
import {
  allowing,
  type Context,
  type Controller,
  defineController,
  type Index,
  isApiError,
  type Kind,
  on,
  type Source,
  type Stored,
} from 'longshore';
import { ClusterComplianceReport, isOurs, timestamp } from '../../reports/index.ts';
import type { Settings } from '../settings.ts';
import { takeCensus, UNCOVERED } from './census.ts';
import { checksOf, type Results, resultsOf } from './results.ts';
import { type ComplianceReport, STANDARDS } from '../standards.ts';

const KEY = { name: 'standards' };
const labels = { 'app.kubernetes.io/managed-by': 'longshore' };
/** trivy-operator's CRD requires a schedule, and this is its default. */
const CRON = '0 */6 * * *';

/** After a census the key rests, so that counting takes at most a twentieth of one worker's time. */
const REST_FACTOR = 20;
const SHORTEST_REST_MS = 2000;
/** A census writes nothing. Without a timeout, a long one would show as stuck, and a full worker would interrupt it. */
const TIMEOUT_MS = 600_000;

type Report = Stored<ComplianceReport>;

/** Whether it holds a bundled standard, as Longshore or trivy-operator's chart made it. Any other is a user's. */
function isBundled(report: Report): boolean {
  const { name, labels: own } = report.metadata;
  const isCharts = own?.['app.kubernetes.io/name'] === 'trivy-operator';
  return STANDARDS.some(({ id }) => id === name) && (isOurs(report) || isCharts);
}

/** Creates, restores or removes the report of one name. Its `reportType` and `cron` are the user's to change. */
async function settle(
  ctx: Context,
  name: string,
  current: Report | undefined,
  wanted: string[],
): Promise<Report | undefined> {
  if (current && !isBundled(current)) return current;
  const compliance = STANDARDS.find(({ id }) => id === name && wanted.includes(id));
  if (!compliance) {
    if (!current || !isOurs(current)) return current;
    await ctx.delete(current);
    return undefined;
  }
  if (current) return ctx.patch(current, { metadata: { labels }, spec: { compliance } });
  const spec = { cron: CRON, reportType: 'summary' as const, compliance };
  return ctx.create(ClusterComplianceReport.of({ metadata: { name, labels }, spec }));
}

/** Whether a merge patch of `wanted` would change nothing. */
function holds(stored: unknown, wanted: unknown): boolean {
  if (typeof wanted !== 'object' || wanted === null || Array.isArray(wanted))
    return isDeepStrictEqual(stored ?? null, wanted);
  return Object.entries(wanted).every(([name, value]) => holds(Reflect.get(Object(stored), name), value));
}

async function record(ctx: Context, report: Report, results: Results): Promise<void> {
  // JSON leaves out what is undefined, as the stored status does, and null removes a detail that is no longer wanted.
  const wanted = JSON.parse(
    JSON.stringify({ ...results, detailReport: results.detailReport ?? null }),
  ) as Results;
  if (holds(report.status, wanted)) return;
  const now = timestamp();
  // trivy-operator's CRD prunes the conditions, so they must not decide whether to write.
  const conditions = [
    { type: 'Ready', status: 'True' as const, reason: 'Counted', message: '', lastTransitionTime: now },
  ];
  await ctx.patch(report, { status: { ...wanted, conditions, updateTimestamp: now } });
}

/** What came of one pass over the reports. */
interface Pass {
  rest: number;
  /** One for each report that the API server refused, which does not hold up the others. */
  refusals: string[];
}

async function refresh(ctx: Context, settings: Settings, kinds: Kind[]): Promise<Pass> {
  const refusals: string[] = [];
  const noting =
    (name: string) =>
    (error: unknown): undefined => {
      if (!isApiError(error) || isApiError(error, 409)) throw error;
      const hint = isApiError(error, 422)
        ? ". If the CRD is Starboard's, apply `longshore manifests crds`"
        : '';
      refusals.push(`${name}: ${(error as Error).message}${hint}`);
    };

  // The mirror's answer shows that the CRD is there, and only the API server has the long lists.
  await ctx.list(ClusterComplianceReport);
  const existing = await ctx.list(ClusterComplianceReport, { live: true });
  const reports: Report[] = [];
  for (const name of new Set([...settings.standards, ...existing.map(({ metadata }) => metadata.name)])) {
    const current = existing.find(({ metadata }) => metadata.name === name);
    const report = await settle(ctx, name, current, settings.standards).catch(noting(name));
    // Starboard's reports have a spec of another shape.
    if (report?.spec?.compliance) reports.push(report);
  }

  const startedAt = performance.now();
  const ids = new Set(reports.flatMap(({ spec }) => spec.compliance.controls.flatMap(checksOf)));
  const census = await takeCensus(ctx, settings, kinds, ids);
  const rest = Math.max(SHORTEST_REST_MS, Math.ceil((performance.now() - startedAt) * REST_FACTOR));
  for (const report of reports)
    await record(ctx, report, resultsOf(report.spec, census)).catch(noting(report.metadata.name));
  return { rest, refusals };
}

/** `sources` are those that run the audits of `kinds`. */
export function complianceController(
  settings: Settings,
  kinds: Kind[],
  sources: { watches: Source[]; indexes: Index[] },
  options: Pick<Controller, 'settings' | 'metrics'>,
): Controller {
  const audits = sources.watches.map((source): Source => ({
    ...source,
    map: async (object, mirror) => ((await source.map!(object, mirror)).length > 0 ? [KEY] : []),
  }));
  return defineController({
    name: 'config-audit-compliance',
    ...options,
    timeout: TIMEOUT_MS,
    watches: [on(ClusterComplianceReport, { map: () => [KEY] }), ...audits],
    reads: kinds,
    writes: [allowing(ClusterComplianceReport, 'create', 'patch', 'delete', 'status')],
    indexes: [
      ...sources.indexes,
      ...UNCOVERED.filter((index) => kinds.some(({ kind }) => kind === index.kind.kind)),
    ],
    async reconcile(_key, ctx) {
      if (ctx.namespaces) return;
      let isFresh = false;
      // While the last pass is kept, the key rests.
      const name = `${ctx.cluster.tenant}/${ctx.cluster.name}`;
      const { rest, refusals } = await ctx.share<Pass>({ name, ttl: (pass) => pass.rest }, () => {
        isFresh = true;
        return refresh(ctx, settings, kinds);
      });
      if (refusals.length > 0) throw new Error(refusals.join('; '));
      return isFresh ? undefined : { requeueAfter: rest };
    },
  });
}
