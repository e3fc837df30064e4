// The function `vulnerabilities` writes a VulnerabilityReport and an ExposedSecretReport for each image that a workload
// runs (targets.ts). It resolves the image to a digest with the workload's logins (resolver.ts), and scans each digest
// once for the whole pool (shared-scan.ts).
import {
  type Context,
  type Controller,
  defineController,
  type Environment,
  NotSyncedError,
  type ObjectKey,
  type PodSpec,
  type Result,
  Secret,
  ServiceAccount,
  type Stored,
} from 'longshore';
import {
  digestOf,
  findWorkload,
  podTemplateOf,
  reportGauges,
  revisionOf,
  type Subject,
  subjectOfKey,
  WORKLOAD_KINDS,
  stateSources,
  withRetired,
} from '../reports/index.ts';
import { type Outcome, updateReports, type WorkloadRun } from './container.ts';
import { DOWNLOAD_TIMEOUT_MS } from './downloads.ts';
import { isRefusal, ScanFailure } from './failure.ts';
import { type Format, SECRETS, VULNERABILITIES } from './formats.ts';
import { keyringOf, type Login, loginsFor } from './keyring.ts';
import { LoginProgram } from './login-programs.ts';
import { Network } from './network.ts';
import { NodeMetadata, Platforms } from './platforms.ts';
import { podIndexes, podsOf, podWatch } from './pods.ts';
import { publish } from './publish.ts';
import { parseReference, type Repository } from './reference.ts';
import type { Scan, StoredReport } from './report.ts';
import { Resolver } from './resolver.ts';
import type { Settings } from './settings.ts';
import { sharedScan } from './shared-scan.ts';
import { type Target, targetsOf } from './targets.ts';
import { type Scanner, Trivy } from './trivy.ts';

const SHARED_BYTES = 256 * 2 ** 20;

export function vulnerabilitiesController(settings: Settings, env: Environment = process.env): Controller {
  const { scope, scanners } = settings;
  const formats: Format[] = scanners.map((name) => (name === 'vuln' ? VULNERABILITIES : SECRETS));
  const trivy = new Trivy(settings);
  // Tenants share no connection and no cached lookup with the runs that may reach the hub's own networks.
  const resolverFor = once(
    (closed: Context['closedNetworks']) => new Resolver(new Network(settings.registries, closed), settings),
  );
  const programs = settings.logins.map((rule) => new LoginProgram(rule, settings.retryAfter));
  const platforms = new Platforms();
  const workloads = stateSources(scope);

  function scansOf(ctx: Context, namespace: string, scanner: Scanner | ScanFailure): WorkloadRun['scan'] {
    // The Secrets of a Pod are read only if an image is to be looked up.
    const keyrings = once((spec: PodSpec) => keyringOf(ctx, spec));
    return once(async (target: Target, platform: string): Promise<Scan | undefined> => {
      const reference = parseReference(target.image);
      if (scanner instanceof ScanFailure) throw scanner;
      const { entries, unusable } = await keyrings(target.spec);
      const problems = new Set(
        unusable.length > 0 ? [`Missing or unusable: Secret ${unusable.join(', ')}`] : [],
      );
      const logins = async (repository: Repository): Promise<Login[]> => {
        const answers = await Promise.all(programs.map((one) => one.ask(ctx, namespace, repository)));
        for (const { problem } of answers) if (problem) problems.add(problem);
        return [entries, ...answers.map((answer) => answer.entries)].flatMap((keyring) =>
          loginsFor(keyring, repository),
        );
      };
      const wanted = { reference, running: target.running, platform };
      const resolver = resolverFor(ctx.closedNetworks);
      const image = await resolver.resolve(wanted, logins).catch((error: unknown) => {
        throw isRefusal(error)
          ? new ScanFailure(error.reason, [error.message, ...problems].join('. '))
          : error;
      });
      const result = await sharedScan(ctx, image, scanner, settings);
      return result && { image, platform, scanner, result };
    });
  }

  async function reconcile(key: ObjectKey, ctx: Context): Promise<Result | void> {
    const subject = subjectOfKey(key);
    const [found, existing] = await Promise.all([
      findWorkload(ctx, subject, scope),
      reportsOn(ctx, subject, formats),
    ]);
    if (found.is !== 'current') {
      ctx.publishFindings(null);
      for (const [{ store }, reports] of existing) await store.remove(ctx, reports, found.is);
      return;
    }
    const owner = found.object;
    const template = podTemplateOf(owner).spec;
    const targets = await targetsOf(template, await podsOf(ctx, owner), (spec) => platforms.of(ctx, spec));

    const scanner = await openScanner(trivy, ctx);
    const opened = scanner instanceof ScanFailure ? undefined : scanner;
    const run: WorkloadRun = {
      ctx,
      settings,
      owner,
      specHash: digestOf(template),
      database: opened?.database,
      scan: scansOf(ctx, subject.namespace!, scanner),
      errors: [],
    };
    const updates = existing.map(([format, reports]) => updateReports(run, format, targets, reports));
    const outcomes = (await Promise.all(updates)).flat();
    await opened?.release();

    if (!ctx.dryRun) announceFailures(ctx, owner, outcomes);
    const kind = WORKLOAD_KINDS.find((one) => one.kind === owner.kind)!;
    await publish(ctx, { subject: { ...subject, kind }, revisionOf: revisionOf(owner) }, outcomes);
    if (run.errors.length > 0) throw run.errors[0];
    return { requeueAfter: Math.min(settings.trivy.checkInterval, ...outcomes.map(({ dueIn }) => dueIn)) };
  }

  const writes = formats.map(({ store }) => store.kind);
  const retired = [VULNERABILITIES, SECRETS]
    .map(({ store }) => store.kind)
    .filter((kind) => !writes.includes(kind));
  return defineController(
    withRetired(retired, {
      name: 'vulnerabilities',
      watches: [...workloads.watches, podWatch(scope), ...formats.map(({ store }) => store.watch)],
      worksFor: subjectOfKey,
      indexes: [...workloads.indexes, ...podIndexes, ...formats.map(({ store }) => store.index)],
      writes,
      metrics: reportGauges(env, writes),
      readsLive: [Secret, ServiceAccount, NodeMetadata],
      findings: true,
      settings: {
        scope,
        scanners,
        ttl: settings.ttl,
        registries: [settings.registries.allowed, settings.registries.plainHttp],
      },
      // A scan may run twice, around the download of the Java index, and after that of the database.
      timeout: 2 * settings.timeout + 3 * DOWNLOAD_TIMEOUT_MS,
      maxSharedBytes: SHARED_BYTES,
      reconcile,
    }),
  );
}

/**
 * The reports of the first kind, and of the second if it can be read. A cluster may lack its CRD or the permission,
 * which the mirror shows as its problem. Every key runs again once that is mended.
 */
async function reportsOn(
  ctx: Context,
  subject: Subject,
  formats: Format[],
): Promise<[Format, StoredReport[]][]> {
  const found: [Format, StoredReport[]][] = [];
  for (const format of formats) {
    try {
      found.push([format, await format.store.find(ctx, subject)]);
    } catch (error) {
      if (!(error instanceof NotSyncedError) || found.length === 0) throw error;
    }
  }
  return found;
}

/**
 * Returns a failure instead of throwing it, since a worker that cannot scan can still keep up-to-date reports as they
 * are.
 */
async function openScanner(trivy: Trivy, ctx: Context): Promise<Scanner | ScanFailure> {
  if (ctx.dryRun) return new ScanFailure('NotScanned', 'A dry run scans nothing');
  return trivy.open(ctx).catch((error: unknown) => {
    if (error instanceof ScanFailure) return error;
    throw error;
  });
}

/** Once for each target, although both of its reports have the failure. */
function announceFailures(ctx: Context, regarding: Stored, outcomes: Outcome[]): void {
  const failures = new Map(outcomes.flatMap(({ target, failure }) => (failure ? [[target, failure]] : [])));
  for (const [{ container }, { cause, isNew }] of failures) {
    const { reason } = cause;
    if (isNew) ctx.log.warn({ container, reason }, cause.message);
    const message = `Container ${container}: ${reason}: ${cause.message}`;
    ctx.event({ type: 'Warning', reason: 'ScanFailed', message, regarding });
  }
}

/** Remembers what a function gave for its first argument. */
function once<Key, Rest extends unknown[], T>(work: (key: Key, ...rest: Rest) => T): typeof work {
  const known = new Map<Key, T>();
  return (key, ...rest) => known.get(key) ?? known.set(key, work(key, ...rest)).get(key)!;
}
