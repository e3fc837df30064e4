// The child process of `dev`. It runs one version of the functions, and answers its parent's requests for each step
// until it gets SIGTERM.
import { findClusterConfig } from '../../../infra/kube/connect.ts';
import type { KubeObject } from '../../../infra/kube/types.ts';
import { digest } from '../../../infra/primitives/digest.ts';
import type { RedisSettings } from '../../../infra/redis/settings.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { waitWhile } from '../../fleet/members.ts';
import { superviseProcess, whenAborted } from '../../manager/lifetime.ts';
import { type LoadedFunctions, loadExamples } from '../../manager/loader.ts';
import { loadRoles, type StartRoles } from '../../manager/manager.ts';
import { enablementFor } from '../../manager/multi-cluster.ts';
import { openLog } from '../../manager/log.ts';
import { openFleet } from '../../manager/runtime.ts';
import type { RunningService } from '../../manager/service.ts';
import { FLEET } from '../../manager/settings/fleet.ts';
import { readSettings, type SettingValues } from '../../manager/settings/settings.ts';
import { crdsOf } from '../../manifests/crds.ts';
import { type Member, refText } from '../../model/cluster.ts';
import { Metrics } from '../../model/metrics.ts';
import { Namespace, Secret } from '../../sdk/builtin.ts';
import type { Controller } from '../../sdk/controller.ts';
import type { ListenAddress } from '../../sdk/parsers.ts';
import { type AdminConnection, connectAdmin, isCrd, type PlaneAccess } from '../../testing/admin.ts';
import { loadSandboxFunctions } from '../../testing/functions.ts';
import {
  install,
  installKinds,
  removeStaleWebhooks,
  SANDBOX_IDENTITY,
  SANDBOX_WEBHOOKS,
} from '../../testing/install.ts';
import { readObjects } from '../../testing/read-objects.ts';
import { describeFailure, Settler } from '../../testing/settler.ts';
import { addCluster } from '../onboarding/add.ts';
import { describeObject } from '../output.ts';
import { DEV_MEMBERS, type DevMember, type DevSettings, HUB_CONTEXT } from '../settings.ts';
import { createdObjects, type DevAccess, nextSteps, say, sayList } from './summary.ts';

const READY_LIMIT_MS = 30_000;
const SETTLE_LIMIT_MS = 30_000;

type ConnectedMember = DevMember & AdminConnection;

/** A cluster of the sandbox that is in the fleet. */
interface DevCluster extends AdminConnection {
  member: Member;
  /** Ends a heading, such as ` in shop/staging`. Empty for a single cluster. */
  where: string;
}

/** One version of the user's code. `dev` calls the steps in this order, with arguments and results that are JSON. */
export class DevSession {
  private readonly fleetSettings: SettingValues<typeof FLEET>;
  private startRoles!: StartRoles;
  private loaded!: LoadedFunctions;
  private controllers: Controller[] = [];
  private examples: KubeObject[] = [];
  private hubExamples: KubeObject[] = [];
  private hub!: AdminConnection;
  private members: ConnectedMember[] = [];
  private clusters: DevCluster[] = [];
  private kubeconfig!: string;
  private settler!: Settler;
  private service: RunningService | undefined;

  constructor(
    private readonly settings: DevSettings,
    private readonly log: Logger,
    private readonly signal: AbortSignal,
  ) {
    // A single cluster is a hub too, so that it can be paused. It has no tenants, and so no right to their Secrets.
    const tenants = settings.clusters === 1 ? SANDBOX_IDENTITY.systemNamespace : undefined;
    const given = { hub: true, allowedServers: '127.0.0.1', tenants, enable: settings.enable };
    this.fleetSettings = readSettings(FLEET, given, {});
  }

  /** Finds every mistake that needs no cluster. Returns the names of the CRDs. */
  async load(): Promise<string[]> {
    const { functions, clusters, examples = [] } = this.settings;
    this.startRoles = await loadRoles({
      watcher: { ...this.settings, ...SANDBOX_IDENTITY },
      pool: this.settings,
      webhooks: SANDBOX_WEBHOOKS,
    });
    this.loaded = await loadSandboxFunctions(this.settings, clusters > 1);
    const { controllers, definitions, origins } = this.loaded;
    this.controllers = controllers.map(({ controller }) => controller);
    enablementFor(this.fleetSettings, this.loaded);
    const inMembers = new Set(
      this.controllers.flatMap(({ name, hubOnly }) => (hubOnly ? [] : origins.get(name))),
    );
    const [everywhere, inHub] = await Promise.all([
      loadExamples(functions.filter((entry) => inMembers.has(entry))),
      loadExamples(functions.filter((entry) => !inMembers.has(entry))),
    ]);
    this.examples = [...everywhere, ...examples.flatMap((path) => readObjects(path))];
    this.hubExamples = inHub;
    return [...crdsOf(definitions), ...this.examples.filter(isCrd)].map(({ metadata }) => metadata.name);
  }

  async install(hub: PlaneAccess, members: PlaneAccess[], isFirst: boolean): Promise<void> {
    const { namespaces } = this.settings;
    const { clusterSources: sources, tenants } = this.fleetSettings;
    const installation = {
      definitions: this.loaded.definitions,
      namespaces,
      crds: this.examples.filter(isCrd),
    };
    this.hub = await connectAdmin(hub);
    this.kubeconfig = await install(this.hub, { ...installation, hub: { sources, tenants } });
    this.members = await Promise.all(
      members.map(async (plane, index) => {
        const member = { ...DEV_MEMBERS[index]!, ...(await connectAdmin(plane)) };
        await installKinds(member.admin, { ...installation, isMember: true });
        await this.register(member, isFirst);
        return member;
      }),
    );
  }

  /** Returns the listener's URL once every role is ready. */
  async start(redis: RedisSettings, apiToken: string, listen?: ListenAddress): Promise<string> {
    const { settings, loaded, log, kubeconfig, signal } = this;
    await removeStaleWebhooks(this.hub.admin, loaded.definitions);
    const metrics = new Metrics();
    const isAlone = this.members.length === 0;
    const home = {
      kubeconfig,
      namespaces: settings.namespaces,
      clusterName: isAlone ? 'sandbox' : HUB_CONTEXT,
    };
    const fleet = await openFleet({ ...this.fleetSettings, ...home }, { ...loaded, log, metrics });
    const runtime = { ...loaded, fleet, redis, log, metrics };
    const service = await this.startRoles(runtime, listen ?? settings.listen, {
      apiToken,
      triggerListen: settings.triggerListen,
    });
    this.service = service;
    const unready = (): string | undefined => fleet.unready() ?? service.unready();
    const reason = await waitWhile(unready, READY_LIMIT_MS, signal);
    signal.throwIfAborted();
    if (reason) throw new Error(`The functions are not ready: ${reason}`);

    const hub = { ...this.hub, ref: { tenant: SANDBOX_IDENTITY.systemNamespace, name: home.clusterName } };
    this.clusters = [hub, ...this.members].flatMap((cluster) => {
      const member = fleet.members().find(({ ref }) => refText(ref) === refText(cluster.ref));
      const name = member?.isHub ? 'the hub' : refText(cluster.ref);
      return member ? { ...cluster, member, where: isAlone ? '' : ` in ${name}` } : [];
    });
    this.settler = new Settler(runtime, this.clusters, unready);
    return service.url;
  }

  /**
   * Leaves out the examples whose digests are `known`, so that a reload does not undo what the user did with kubectl.
   * Returns the digests of those that have been applied.
   */
  async applyExamples(known: string[]): Promise<string[]> {
    const digests: string[] = [];
    const applied = new Set<string>();
    const refused: string[] = [];
    for (const { admin, member, where } of this.clusters) {
      const examples = [...this.examples, ...(member.isHub ? this.hubExamples : [])];
      for (const example of examples.filter(
        (each) => !isCrd(each) && isWanted(each, this.controllers, member),
      )) {
        const stamp = digest([where, example]);
        try {
          if (!known.includes(stamp)) applied.add(describeObject(await admin.apply(example)));
          digests.push(stamp);
        } catch (error) {
          refused.push(`${describeObject(example)}${where}: ${messageOf(error)}`);
        }
      }
    }
    sayList('Applied as examples:', [...applied]);
    sayList('Examples that were refused:', refused);
    return digests;
  }

  /** Prints the result once the clusters have settled: in full with `access`, and briefly for later versions. */
  async report(access: DevAccess | null): Promise<void> {
    const { settler, signal, controllers } = this;
    const unsettled = await settler
      .settled(signal, { timeout: SETTLE_LIMIT_MS, allowRetries: true })
      .catch(messageOf);
    const clusters = access ? this.clusters : [];
    const created = await Promise.all(
      clusters.map(({ plane }) => createdObjects(plane.auditLog, controllers)),
    );
    const failures = (await settler.failures()).map(
      (failure) => `${failure.cluster ? `${failure.cluster}: ` : ''}${describeFailure(failure)}`,
    );
    if (signal.aborted) return;
    clusters.forEach(({ where }, index) => sayList(`Longshore created${where}:`, created[index]!));
    sayList('Failing:', failures);
    if (unsettled) say(`\n${unsettled}`);
    if (access) say(nextSteps(access, this.loaded.definitions, this.service!));
    else if (!unsettled && failures.length === 0) say('Settled');
  }

  /** Hands back the keys that are running. The rest goes with the process. */
  async stop(): Promise<void> {
    await this.service?.stop();
  }

  /**
   * Registers a member as `cluster add` does. A later version leaves what the user has done since: a pause, other
   * labels, or a removal.
   */
  private async register({ ref, labels, client, plane }: ConnectedMember, isFirst: boolean): Promise<void> {
    const { hub, settings, loaded, controllers } = this;
    if (isFirst) await hub.admin.apply(Namespace.of({ metadata: { name: ref.tenant } }));
    else if (!(await hub.admin.get(Secret, { namespace: ref.tenant, name: ref.name }))) return;
    const grants = controllers.flatMap(({ name, remote }) => (remote ? name : []));
    const initial = isFirst && { labels, namespaces: settings.namespaces };
    await addCluster(
      { client: hub.client, ...SANDBOX_IDENTITY },
      { client, config: await findClusterConfig({ kubeconfig: plane.kubeconfig }) },
      { ref, definitions: loaded.definitions, functions: settings.functions, grants, ...initial },
    );
  }
}

/** An example is left out where every controller of its kind is disabled. */
function isWanted({ apiVersion, kind }: KubeObject, controllers: Controller[], member: Member): boolean {
  const users = controllers.filter((each) => each.for?.apiVersion === apiVersion && each.for.kind === kind);
  return users.length === 0 || users.some(({ name }) => member.runs(name));
}

export type SessionStep = Exclude<keyof DevSession, 'stop'>;

export interface StepRequest {
  settings: DevSettings;
  step: SessionStep;
  args: unknown[];
}

export interface StepReply {
  result?: unknown;
  error?: string;
}

let opening: Promise<DevSession> | undefined;

process.on('message', (request: StepRequest) => {
  void answer(request).then((reply) => process.send?.(reply));
});

async function answer({ settings, step, args }: StepRequest): Promise<StepReply> {
  try {
    const session = await (opening ??= open(settings));
    return { result: await (session[step] as (...args: unknown[]) => Promise<unknown>)(...args) };
  } catch (error) {
    return { error: messageOf(error) };
  }
}

async function open(settings: DevSettings): Promise<DevSession> {
  const log = await openLog(settings);
  // `dev` already tells the user why this process stops, so its own "Stopping" is not logged.
  const { signal } = superviseProcess(log.child({}, { level: 'warn' }), settings.shutdownGrace);
  const session = new DevSession(settings, log, signal);
  void whenAborted(signal)
    .then(() => session.stop())
    .finally(() => process.exit(0));
  return session;
}
