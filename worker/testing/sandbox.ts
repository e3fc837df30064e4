// `startSandbox`: real control planes and a real Redis, with the webhooks, the watcher and the pool running in the
// test's own process. It has no listener, and leaves signals to the test runner.
import type { KubeClient, KubeObject } from '../../infra/kube/types.ts';
import type { ControlPlane } from '../../infra/sandbox/control-plane.ts';
import { logWarningsTo } from '../../infra/kube/warnings.ts';
import { isMapping } from '../../infra/primitives/json.ts';
import { createLogger } from '../../infra/telemetry/log.ts';
import { memberOf, SimpleFleet } from '../fleet/members.ts';
import { startWebhooks } from '../gateway/webhooks/role.ts';
import { checkDistinct, definitionsOf } from '../manager/loader.ts';
import { openCluster } from '../manager/runtime.ts';
import { POOL, readSettings, WATCHER } from '../manager/settings/settings.ts';
import { crdsOf, type Definition, isController } from '../manifests/crds.ts';
import type { Member } from '../model/cluster.ts';
import { displayKey, parseKey } from '../model/key.ts';
import { Metrics } from '../model/metrics.ts';
import type { Role } from '../model/runtime.ts';
import { Namespace } from '../sdk/builtin.ts';
import type { ObjectKey } from '../sdk/kind.ts';
import { isDnsLabel } from '../sdk/names.ts';
import { checkOptions as checkNames, unknownOption } from '../sdk/unknown-option.ts';
import { startWatcher } from '../watcher/watcher.ts';
import { type Admin, type AdminConnection, connectAdmin, isCrd } from './admin.ts';
import { type CrashReport, crashTest, type CrashTestOptions } from './crash-test.ts';
import { Etcd, STORE_AS_JSON } from './etcd.ts';
import { loadSandboxFunctions } from './functions.ts';
import { install, SANDBOX_IDENTITY, SANDBOX_WEBHOOKS } from './install.ts';
import { type LocalAddress, SandboxNode } from './node.ts';
import type { Stage, Step } from './replay.ts';
import { startServers, Teardown } from './servers.ts';
import { type FailingKey, type LaneKey, type SettleOptions, Settler, titledList } from './settler.ts';
import { Supervisor } from './supervisor.ts';

const OPTIONS = [
  'controllers',
  'functions',
  'crds',
  'namespaces',
  'clusters',
  'logLevel',
] satisfies (keyof SandboxOptions)[];
const CLUSTER_OPTIONS = ['tenant', 'labels'] satisfies (keyof SandboxClusterOptions)[];
const DEFAULT_TENANT = 'default';
const START_LIMIT_MS = 60_000;

/** Another cluster of a sandbox, in which the controllers run too, unless they are `hubOnly`. */
export interface SandboxClusterOptions {
  /** A key in this namespace of the first cluster reaches it. The namespace is created. Default: `default`. */
  tenant?: string;
  labels?: Record<string, string>;
}

/** What a sandbox runs. */
export interface SandboxOptions<Name extends string = string> {
  /** What a functions module exports by default: controllers, admissions, and resources with webhooks. Default: none. */
  controllers?: Definition | readonly Definition[];
  /** Bundled functions to run as well, by name. Each reads its variables, and `namespaces`, once in a process. */
  functions?: readonly string[];
  /** The CRDs of kinds that are someone else's, as from `readObjects`. Your own are installed without it. */
  crds?: readonly KubeObject[];
  /** Confines the controllers and their permissions to these namespaces, which are created. Default: all. */
  namespaces?: readonly string[];
  /** More clusters, by name, for controllers that have `remote`. The first cluster is their hub. */
  clusters?: Record<Name, SandboxClusterOptions>;
  /** What is logged to standard error. Default: `warn`. */
  logLevel?: 'debug' | 'info' | 'warn' | 'error' | 'silent';
}

/** Chooses among the pending timers. Default: all of them, in every cluster. */
export interface TimerFilter {
  /** A controller's name. */
  controller?: string;
  /** A name alone is in `default`, or has no namespace. */
  key?: string | ObjectKey;
}

/** One cluster of a sandbox. */
export interface SandboxCluster extends Admin {
  /** Path of the administrator's kubeconfig. */
  readonly kubeconfig: string;
  /**
   * Makes an existing Pod running and ready, with each of its `ports` answered by a server of the test's, such as
   * `{ 8080: server.address().port }`. No container runs. Call it again to change them.
   */
  runPod(this: void, pod: string | ObjectKey, ports: Record<number, LocalAddress>): Promise<void>;
}

/** A real control plane and Redis, with your controllers and webhooks running in this process. */
export interface Sandbox<Name extends string = string> extends SandboxCluster, AsyncDisposable {
  /** The other clusters, by name. */
  readonly clusters: Readonly<Record<Name, SandboxCluster>>;
  /** Path of the kubectl program. */
  readonly kubectl: string;
  /**
   * Waits until every change made so far has been reconciled, with all that follows from it, garbage collection
   * included. It does not wait for `requeueAfter`. On timeout it throws, naming each key that fails or is busy.
   */
  settled(this: void, options?: SettleOptions): Promise<void>;
  /** The keys whose last run threw. */
  failures(this: void): Promise<FailingKey[]>;
  /**
   * Waits until the controllers have settled, and then makes the keys due that wait for a `requeueAfter`, a retry or
   * the next time of a schedule. It throws if none does. The clock does not move, and nothing else fires a schedule.
   */
  fireTimers(this: void, filter?: TimerFilter): Promise<void>;
  /**
   * Replays the steps with one fault after another, and throws `CrashTestError` if a step then ends in another state
   * or a controller never stops writing. It leaves the clusters as they were. Use the sandbox for nothing else meanwhile.
   */
  crashTest(this: void, steps: readonly Step[], options?: CrashTestOptions): Promise<CrashReport>;
  /** Ends everything and removes the data. Safe to call again. */
  stop(this: void): Promise<void>;
}

/**
 * Starts a sandbox: installs the CRDs and the least permissions, registers the webhooks, and runs the controllers.
 * Its programs never outlive this process.
 */
export async function startSandbox<Name extends string = never>(
  options: SandboxOptions<Name> = {},
): Promise<Sandbox<Name>> {
  const definitions = [...checkOptions(options), ...(await loadBundled(options))];
  checkDistinct(definitions.filter(isController));
  crdsOf(definitions);
  const teardown = new Teardown();
  try {
    return await start(definitions, options, teardown);
  } catch (error) {
    await teardown.run();
    throw error;
  }
}

/** Throws for a mistake in the options. Returns the definitions in `controllers`. */
function checkOptions(options: SandboxOptions): Definition[] {
  if (!isMapping(options as unknown) || 'reconcile' in options)
    throw new TypeError('Call startSandbox({ controllers: [...] })');
  const unknown = unknownOption(options, OPTIONS);
  if (unknown) throw new TypeError(`startSandbox: ${unknown}`);
  if (options.namespaces?.length === 0) throw new TypeError('namespaces is empty: leave it out for all');
  const notCrd = options.crds?.find((object) => !isCrd(object));
  if (notCrd) throw new TypeError(`crds holds a ${notCrd.kind}: write other objects with sandbox.apply`);
  for (const [name, cluster] of Object.entries(options.clusters ?? {})) {
    const wrong = [name, cluster.tenant ?? DEFAULT_TENANT].find((text): boolean => !isDnsLabel(text));
    const problem =
      wrong === undefined ? unknownOption(cluster, CLUSTER_OPTIONS) : `"${wrong}" is not a DNS label`;
    if (problem) throw new TypeError(`clusters.${name}: ${problem}`);
  }
  // An undefined value is refused, since it is most likely a wrong import.
  const isEmpty = !('controllers' in options) || [options.controllers].flat().length === 0;
  return isEmpty ? [] : definitionsOf(options.controllers, 'controllers');
}

async function loadBundled({ functions, namespaces, clusters = {} }: SandboxOptions): Promise<Definition[]> {
  if (!functions) return [];
  if (!Array.isArray(functions)) throw new TypeError("functions must be a list of names, such as ['stack']");
  const settings = { functions, namespaces: namespaces && [...new Set(namespaces)] };
  return (await loadSandboxFunctions(settings, Object.keys(clusters).length > 0)).definitions;
}

type OpenedCluster = { member: Member; client: KubeClient; etcd: Etcd; handle: SandboxCluster };

async function start(
  definitions: Definition[],
  options: SandboxOptions,
  teardown: Teardown,
): Promise<Sandbox> {
  const { crds = [], logLevel = 'warn' } = options;
  const namespaces = options.namespaces && [...new Set(options.namespaces)];
  const log = await createLogger(logLevel, true);
  logWarningsTo(log);
  const stop = new AbortController();
  const wanted = Object.entries(options.clusters ?? {});
  const onProgress = (line: string): void => log.info(line);
  const planeOptions = { onProgress, apiServerFlags: [STORE_AS_JSON] };
  const { plane, members: planes, redis } = await startServers(teardown, stop, planeOptions, wanted.length);
  /** Set during a crash test. */
  let stage: Stage | undefined;
  /** What the controllers have done in answer to the last step is not there to be seen while two are coalesced. */
  function refuseIfCoalescing(): void {
    if (stage?.isCoalescing) throw new Error('This step depends on the one before it');
  }

  async function open(its: ControlPlane, name?: string, rest?: Partial<Member>): Promise<OpenedCluster> {
    const connection = await connectAdmin(its);
    const { client } = connection;
    teardown.add(() => client.close());
    const kubeconfig = await install(connection, {
      definitions,
      namespaces,
      crds,
      isMember: name !== undefined,
      hub: name === undefined && wanted.length > 0 ? { sources: [] } : undefined,
    });
    const member = memberOf(await openCluster({ kubeconfig, namespaces, clusterName: name }), rest);
    teardown.add(() => member.client.close());
    const etcd = new Etcd(its.etcdUrl);
    teardown.add(() => etcd.close());
    return { member, client, etcd, handle: handleOf(connection, its, stop.signal, refuseIfCoalescing) };
  }
  const home = await open(plane, undefined, { isHub: wanted.length > 0 });
  const controllers = definitions
    .filter(isController)
    .map((controller) => ({ controller, version: 'sandbox' }));
  const grants = controllers.map(({ controller }) => controller.name);
  const runs = (name: string): boolean =>
    !controllers.some(({ controller }) => controller.name === name && controller.hubOnly);
  const clusters = [home];
  for (const [index, [name, { tenant = DEFAULT_TENANT, labels = {} }]] of wanted.entries()) {
    await home.handle.apply(Namespace.of({ metadata: { name: tenant } }));
    clusters.push(await open(planes[index]!, name, { ref: { tenant, name }, labels, grants, runs }));
  }
  const members = clusters.map(({ member }) => member);
  const fleet = new SimpleFleet(home.member, members);
  const runtime = { controllers, fleet, redis, log, metrics: new Metrics() };
  // The defaults, whatever the variables of the test's process say.
  const settings = { ...readSettings({ ...WATCHER, ...POOL }, {}, {}), shutdownGrace: 0 };
  const roles: Role[] = [];
  const run = (role: Role): void => {
    roles.push(role);
    teardown.add(() => role.stop());
  };
  run(await startWebhooks({ ...runtime, definitions }, SANDBOX_WEBHOOKS));
  run(startWatcher(runtime, { ...settings, ...SANDBOX_IDENTITY, firesSchedules: false }));
  const supervisor = new Supervisor(runtime, settings);
  run(supervisor);
  const settler = new Settler(runtime, clusters, () => roles.map((role) => role.unready()).find(Boolean));
  teardown.add(() => settler.close());
  await Promise.all([plane, ...planes].map((each) => each.startControllerManager()));
  await settler.settled(stop.signal, { timeout: START_LIMIT_MS, allowRetries: true });

  async function settled(settleOptions?: SettleOptions): Promise<void> {
    if (supervisor.isHolding) throw new Error('This step waits for the controllers');
    return settler.settled(stop.signal, settleOptions);
  }
  function end(): Promise<void> {
    stop.abort(new Error('The sandbox was stopped'));
    return teardown.run();
  }
  return {
    ...home.handle,
    clusters: Object.fromEntries(clusters.slice(1).map(({ member, handle }) => [member.name, handle])),
    kubectl: plane.kubectl,
    settled,
    failures: () => settler.failures(),
    async fireTimers(filter) {
      checkNames('fireTimers', filter, ['controller', 'key']);
      await settled({ allowRetries: true });
      const timers = chosenTimers(await settler.timers(), filter);
      await settler.run(timers);
      settler.advanceSchedules(timers);
    },
    async crashTest(steps, crashOptions) {
      if (stage) throw new Error('A sandbox runs one crash test at a time');
      const named = clusters.map(({ member, etcd }, index) => ({ name: index > 0 ? member.name : '', etcd }));
      stage = { supervisor, settler, clusters: named, signal: stop.signal, isCoalescing: false };
      // The failures that it injects would bury its findings.
      log.level = options.logLevel ?? 'silent';
      return crashTest(stage, steps, crashOptions).finally(() => {
        [stage, log.level] = [undefined, logLevel];
      });
    },
    stop: end,
    [Symbol.asyncDispose]: end,
  };
}

function chosenTimers(pending: LaneKey[], { controller, key }: TimerFilter = {}): LaneKey[] {
  const wanted = typeof key === 'string' ? { name: key } : key;
  const chosen = pending.filter((timer) => {
    const { name, namespace = 'default' } = parseKey(timer.key);
    const isKey = !wanted || (wanted.name === name && (wanted.namespace ?? 'default') === namespace);
    return isKey && (controller ?? timer.controller) === timer.controller;
  });
  if (chosen.length > 0) return chosen;
  const others = pending.map((timer) => `${timer.controller} ${displayKey(timer.key)}`);
  throw new Error(
    titledList(others[0] ? 'No such timer is pending. These are:' : 'No timer is pending', others, 20),
  );
}

function handleOf(
  { admin, client }: AdminConnection,
  plane: ControlPlane,
  stopped: AbortSignal,
  refuseIfCoalescing: () => void,
): SandboxCluster {
  const node = new SandboxNode(admin, client, stopped);
  return {
    ...admin,
    async get(kind, key) {
      refuseIfCoalescing();
      return admin.get(kind, key);
    },
    async list(kind, options) {
      refuseIfCoalescing();
      return admin.list(kind, options);
    },
    async apply(object, options) {
      stopped.throwIfAborted();
      const stored = await admin.apply(object, options);
      // The step means to make the object anew, which it cannot until a controller has finalized the last one.
      if (stored.metadata.deletionTimestamp) refuseIfCoalescing();
      if (isCrd(object) && !options?.dryRun) await plane.startControllerManager();
      return stored;
    },
    runPod: (pod, ports) => node.runPod(pod, ports),
    kubeconfig: plane.kubeconfig,
  };
}
