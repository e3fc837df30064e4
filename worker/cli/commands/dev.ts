import { setTimeout as delay } from 'node:timers/promises';
import type { KubeObject } from '../../../infra/kube/types.ts';
import { type ControlPlane, startControlPlane } from '../../../infra/sandbox/control-plane.ts';
import { Metrics } from '../../../infra/telemetry/metrics.ts';
import { startPool } from '../../pool/pool.ts';
import type { Role, Runtime } from '../../runtime/runtime.ts';
import { WorkReport } from '../../runtime/work-report.ts';
import type { Controller } from '../../sdk/controller.ts';
import { writableKinds } from '../../sdk/declarations.ts';
import { startWatcher } from '../../watcher/watcher.ts';
import { superviseProcess, throwIfFailed, whenAborted } from '../lifetime.ts';
import { loadExamples, loadFunctions } from '../loader/load-functions.ts';
import { openCluster, openLog } from '../open-runtime.ts';
import { shellWord } from '../output.ts';
import { startPrivateRedis } from '../private-redis.ts';
import { AUDIT_POLICY, type ObjectReference, SandboxCluster } from '../sandbox-cluster.ts';
import { type Service, startService } from '../service.ts';
import { type Given, readSettings } from '../setting.ts';
import { FUNCTIONS, LISTENER, LOG, POOL, WATCHER } from '../settings.ts';

const SETTLE_LIMIT_MS = 30_000;
const SETTLE_POLL_MS = 50;
const IDLE_READS = 3;
const MOST_LISTED = 30;

export async function dev(given: Given): Promise<void> {
  const settings = readSettings(
    { ...FUNCTIONS, ...WATCHER, ...POOL, ...LISTENER, ...LOG },
    given,
    process.env,
  );
  const log = await openLog(settings);
  const stop = superviseProcess(log, settings.shutdownGrace);
  const { signal } = stop;
  const loaded = await loadFunctions(settings);
  const controllers = loaded.map(({ controller }) => controller);
  const examples = await loadExamples(settings.functions);

  const started: { stop(): Promise<void> }[] = [];
  const onCrash = (error: Error): void => stop.abort(new Error(`The sandbox is broken: ${error.message}`));
  const sandbox = { onProgress: say, signal, onCrash };
  try {
    const plane = await startControlPlane({ ...sandbox, auditPolicy: AUDIT_POLICY });
    started.push(plane);
    const redis = await startPrivateRedis(sandbox);
    started.push(redis.server);

    say('Installing the CRDs, and the least permissions that the functions need');
    const cluster = new SandboxCluster(plane, signal);
    const kubeconfig = await cluster.install(controllers, settings.namespaces);
    if (examples.length > 0) {
      say('Applying the examples');
      await cluster.apply(examples);
    }

    say('Starting the watcher and the workers');
    const metrics = new Metrics();
    const clusters = [await openCluster({ kubeconfig, namespaces: settings.namespaces }, metrics)];
    const runtime = { controllers: loaded, clusters, redis: redis.settings, log, metrics };
    const startRoles = (): Role[] => [startWatcher(runtime, settings), startPool(runtime, settings)];
    const service = await startService(runtime, settings.listen, startRoles);
    started.push(service);

    const unsettled = await waitUntilSettled(runtime, service, signal);
    say(listing('Applied as examples:', examples.map(describeObject)));
    const created = (await cluster.created()).map((object) => describeCreated(object, controllers));
    say(listing('Longshore created:', created.sort()));
    if (unsettled) say(`\nNot settled yet: ${unsettled}`);
    say(nextSteps(plane, controllers, service.url));
    await whenAborted(signal);
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    await stopInTurn(started);
  }
  throwIfFailed(signal);
}

function say(text: string): void {
  if (text) process.stdout.write(`${text}\n`);
}

/** The last one first, so that the roles still have their servers while they finish. */
async function stopInTurn(started: { stop(): Promise<void> }[]): Promise<void> {
  try {
    await started.at(-1)?.stop();
  } finally {
    if (started.length > 1) await stopInTurn(started.slice(0, -1));
  }
}

/** Waits until nothing is due or running. Returns what is still amiss if that takes too long. */
async function waitUntilSettled(
  runtime: Runtime,
  service: Service,
  signal: AbortSignal,
): Promise<string | undefined> {
  const report = new WorkReport(runtime);
  const isSettled = (): Promise<boolean> =>
    report.read().then(
      ({ settled }) => settled,
      () => false,
    );
  const limit = performance.now() + SETTLE_LIMIT_MS;
  try {
    for (let idleReads = 0; idleReads < IDLE_READS;) {
      await delay(SETTLE_POLL_MS, undefined, { signal });
      const amiss = service.unready() ?? ((await isSettled()) ? '' : 'keys are still running');
      if (amiss && performance.now() > limit) return amiss;
      idleReads = amiss ? 0 : idleReads + 1;
    }
    return undefined;
  } finally {
    report.close();
  }
}

function describeObject({ kind, metadata: { namespace, name } }: KubeObject): string {
  return `${kind} ${namespace ? `${namespace}/` : ''}${name}`;
}

function describeCreated({ resource, ...metadata }: ObjectReference, controllers: Controller[]): string {
  const kind = controllers.flatMap(writableKinds).find(({ plural }) => plural === resource)?.kind ?? resource;
  return describeObject({ apiVersion: '', kind, metadata });
}

function listing(title: string, entries: string[]): string {
  const shown = entries.slice(0, MOST_LISTED);
  if (entries.length > shown.length) shown.push(`and ${entries.length - shown.length} more`);
  return entries.length > 0 ? ['', title, ...shown.map((entry) => `  ${entry}`)].join('\n') : '';
}

function nextSteps({ kubectl, kubeconfig }: ControlPlane, controllers: Controller[], url: string): string {
  const kinds = controllers.flatMap((controller) => controller.for ?? controller.watches?.[0]?.kind ?? []);
  const resources = new Set(kinds.map(({ plural, group }) => (group ? `${plural}.${group}` : plural)));
  const get = ['get', [...resources].join(','), ...(kinds.some((kind) => kind.namespaced) ? ['-A'] : [])];
  return [
    '',
    'Try this in another terminal:',
    `  ${[kubectl, '--kubeconfig', kubeconfig, ...get].map(shellWord).join(' ')}`,
    '',
    `Metrics are at ${url}/metrics. Ctrl-C stops everything and removes the sandbox.`,
  ].join('\n');
}
