// The function `vulnerabilities` writes a VulnerabilityReport for each container of a workload. It picks the image that
// runs (targets.ts), resolves it to a digest with the workload's pull secrets (resolver.ts), and scans each digest once
// for the whole pool (shared-scan.ts).
import {
  type Context,
  type Controller,
  defineController,
  Node,
  type ObjectKey,
  type PodSpec,
  type Result,
  Secret,
  ServiceAccount,
} from 'longshore';
import {
  containerOfReport,
  digestOf,
  findWorkload,
  podTemplateOf,
  subjectOfKey,
  WORKLOAD_KINDS,
  workloadSources,
} from '../reports/index.ts';
import { type Outcome, reportOn, store, updateContainer, type WorkloadRun } from './container.ts';
import { DOWNLOAD_TIMEOUT_MS } from './downloads.ts';
import { ScanFailure } from './failure.ts';
import { type Keyring, keyringOf } from './keyring.ts';
import { Network } from './network.ts';
import { Platforms } from './platforms.ts';
import { podIndexes, podsOf, podWatch } from './pods.ts';
import { publish } from './publish.ts';
import { reportedDigests } from './report.ts';
import { Resolver } from './resolver.ts';
import type { Settings } from './settings.ts';
import { type Target, targetsOf } from './targets.ts';
import { type Scanner, Trivy } from './trivy.ts';

const SHARED_BYTES = 256 * 2 ** 20;

export function vulnerabilitiesController(settings: Settings): Controller {
  const { scope } = settings;
  const trivy = new Trivy(settings);
  const resolver = new Resolver(new Network(settings.registries), settings);
  const platforms = new Platforms();
  const workloads = workloadSources(scope);

  async function reconcile(key: ObjectKey, ctx: Context): Promise<Result | void> {
    const subject = subjectOfKey(key);
    const [found, existing] = await Promise.all([
      findWorkload(ctx, subject, scope),
      store.find(ctx, subject),
    ]);
    if (found.is !== 'current') {
      ctx.publishFindings(null);
      return store.remove(ctx, existing, found.is);
    }
    const owner = found.object;
    const template = podTemplateOf(owner).spec;
    const targets = targetsOf(template, await podsOf(ctx, owner), (name) =>
      reportedDigests(reportOn(existing, name)),
    );
    const orphans = existing.filter(
      (one) => !targets.some(({ container }) => container === containerOfReport(one)),
    );
    await store.remove(ctx, orphans);

    const scanner = await openScanner(trivy, ctx);
    const workload = { owner, template, specHash: digestOf(template), existing };
    const run = { ctx, settings, resolver, platforms, scanner, keyringOf: keyrings(ctx), ...workload };
    const { outcomes, errors } = await updateAll(run, targets);
    if (!(scanner instanceof ScanFailure)) await scanner.release();

    const kind = WORKLOAD_KINDS.find((one) => one.kind === owner.kind)!;
    await publish(ctx, { ...subject, kind }, outcomes);
    if (errors.length > 0) throw errors[0];
    return { requeueAfter: Math.min(settings.trivy.checkInterval, ...outcomes.map(({ dueIn }) => dueIn)) };
  }

  return defineController({
    name: 'vulnerabilities',
    watches: [...workloads.watches, podWatch(scope), store.watch],
    indexes: [...workloads.indexes, ...podIndexes, store.index],
    writes: [store.kind],
    readsLive: [Secret, ServiceAccount, Node],
    findings: true,
    settings: {
      scope,
      ttl: settings.ttl,
      registries: [settings.registries.allowed, settings.registries.plainHttp],
    },
    // A scan may run twice, around the download of the Java index, and after that of the database.
    timeout: 2 * settings.timeout + 3 * DOWNLOAD_TIMEOUT_MS,
    maxSharedBytes: SHARED_BYTES,
    reconcile,
  });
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

/** What goes wrong for one container, a refused write included, does not stop the others. */
async function updateAll(
  run: WorkloadRun,
  targets: Target[],
): Promise<{ outcomes: Outcome[]; errors: unknown[] }> {
  const errors: unknown[] = [];
  const update = (target: Target): Promise<Outcome> =>
    updateContainer(run, target).catch((error: unknown) => {
      errors.push(error);
      return { target, report: reportOn(run.existing, target.container), isPending: true, dueIn: Infinity };
    });
  return { outcomes: await Promise.all(targets.map(update)), errors };
}

/** Reads the Secrets of a Pod once in a run, and only if an image is to be looked up. */
function keyrings(ctx: Context): (spec: PodSpec) => Promise<Keyring> {
  const known = new Map<PodSpec, Promise<Keyring>>();
  return (spec) => known.get(spec) ?? known.set(spec, keyringOf(ctx, spec)).get(spec)!;
}
