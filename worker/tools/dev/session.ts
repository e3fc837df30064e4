import type { KubeObject } from '../../../infra/kube/types.ts';
import { digest } from '../../../infra/primitives/digest.ts';
import { pause } from '../../../infra/primitives/waiting.ts';
import type { RedisSettings } from '../../../infra/redis/connection.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { Metrics } from '../../../infra/telemetry/metrics.ts';
import { refText } from '../../fleet/entry.ts';
import { checkSetup } from '../../manager/check-setup.ts';
import { type LoadedFunctions, loadExamples, loadFunctions } from '../../manager/loader/load-functions.ts';
import { enablementFor } from '../../manager/open-live-fleet.ts';
import { openFleet } from '../../manager/open-runtime.ts';
import { type Service, startService } from '../../manager/service.ts';
import { FLEET } from '../../manager/settings/fleet.ts';
import type { ListenAddress } from '../../manager/settings/parsers.ts';
import { readSettings, type Values } from '../../manager/settings/setting.ts';
import { crdsOf } from '../../manifests/crds.ts';
import type { Member } from '../../model/cluster.ts';
import type { Role } from '../../model/runtime.ts';
import { startPool } from '../../pool/pool.ts';
import type { Controller } from '../../sdk/controller.ts';
import { type AdminConnection, connectAdmin, isCrd, type PlaneAccess } from '../../testing/admin.ts';
import { FleetSettler } from '../../testing/fleet-settler.ts';
import {
  install,
  removeStaleWebhooks,
  SANDBOX_IDENTITY,
  startSandboxWebhooks,
} from '../../testing/install.ts';
import { readObjects } from '../../testing/read-objects.ts';
import { describeFailure } from '../../testing/settler.ts';
import { startWatcher } from '../../watcher/watcher.ts';
import type { Entrance } from './entrance.ts';
import { type ConnectedMember, installMember, isWanted, memberAt } from './fleet.ts';
import { DEV_MEMBERS, HUB_CONTEXT } from './members.ts';
import type { DEV } from './settings.ts';
import { createdObjects, describeObject, listing, nextSteps, say } from './summary.ts';

const READY_LIMIT_MS = 30_000;
const READY_POLL_MS = 25;
const SETTLE_LIMIT_MS = 30_000;

export type DevSettings = Values<typeof DEV>;

/** A cluster of the sandbox that is in the fleet. */
interface Site extends AdminConnection {
  member: Member;
  /** Ends a heading, such as ` in shop/staging`. Empty for a single cluster. */
  place: string;
}

/**
 * One version of the user's code. It has a process of its own, since Node cannot unload a module, nor the timers and
 * sockets that it left. `dev` calls the steps in this order, with arguments and results that are JSON.
 */
export class Session {
  private readonly settings: DevSettings;
  private readonly log: Logger;
  private readonly signal: AbortSignal;
  private readonly fleetSettings: Values<typeof FLEET>;
  private loaded!: LoadedFunctions;
  private controllers: Controller[] = [];
  private examples: KubeObject[] = [];
  private hubExamples: KubeObject[] = [];
  private hub!: AdminConnection;
  private members: ConnectedMember[] = [];
  private sites: Site[] = [];
  private kubeconfig!: string;
  private settler!: FleetSettler;
  private service: Service | undefined;

  constructor(settings: DevSettings, log: Logger, signal: AbortSignal) {
    this.settings = settings;
    this.log = log;
    this.signal = signal;
    // A single cluster is a hub too, so that it can be paused. It has no tenants, and so no right to their Secrets.
    const tenants = settings.clusters === 1 ? SANDBOX_IDENTITY.systemNamespace : undefined;
    const given = { hub: true, allowedServers: '127.0.0.1', tenants, enable: settings.enable };
    this.fleetSettings = readSettings(FLEET, given, {});
  }

  /** Finds every mistake that needs no cluster. Returns the names of the CRDs. */
  async load(): Promise<string[]> {
    const { functions, namespaces, clusters, examples = [] } = this.settings;
    this.loaded = await loadFunctions(this.settings);
    const { controllers, definitions, origins } = this.loaded;
    this.controllers = controllers.map(({ controller }) => controller);
    enablementFor(this.fleetSettings, this.loaded);
    await checkSetup(controllers, { namespaces, hub: clusters > 1 }, 'sandbox');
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
    const { functions, namespaces } = this.settings;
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
        await installMember(this.hub, member, { ...installation, functions }, isFirst);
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
    const runtime = { controllers: loaded.controllers, fleet, redis, log, metrics };
    const startRoles = (): Role[] => [startWatcher(runtime, settings), startPool(runtime, settings)];
    const startWebhooks = (): ReturnType<typeof startSandboxWebhooks> =>
      startSandboxWebhooks(runtime, loaded.definitions);
    const service = await startService(runtime, listen ?? settings.listen, startRoles, startWebhooks, {
      apiToken,
    });
    this.service = service;
    const unready = (): string | undefined => fleet.unready() ?? service.unready();
    const deadline = performance.now() + READY_LIMIT_MS;
    while (unready()) {
      signal.throwIfAborted();
      if (performance.now() > deadline) throw new Error(`The functions are not ready: ${unready()}`);
      await pause(READY_POLL_MS);
    }

    const hub = { ...this.hub, ref: { tenant: SANDBOX_IDENTITY.systemNamespace, name: home.clusterName } };
    this.sites = [hub, ...this.members].flatMap((cluster) => {
      const member = memberAt(fleet, cluster.ref);
      const name = member?.isHub ? 'the hub' : refText(cluster.ref);
      return member ? { ...cluster, member, place: isAlone ? '' : ` in ${name}` } : [];
    });
    const settled = this.sites.map(({ member, client }) => ({
      member: member.isHub ? undefined : member,
      admin: client,
    }));
    this.settler = new FleetSettler(runtime, settled, unready);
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
    for (const { admin, member, place } of this.sites) {
      const examples = [...this.examples, ...(member.isHub ? this.hubExamples : [])];
      for (const example of examples.filter(
        (each) => !isCrd(each) && isWanted(each, this.controllers, member),
      )) {
        const stamp = digest([place, example]);
        try {
          if (!known.includes(stamp)) applied.add(describeObject(await admin.apply(example)));
          digests.push(stamp);
        } catch (error) {
          refused.push(`${describeObject(example)}${place}: ${messageOf(error)}`);
        }
      }
    }
    say(listing('Applied as examples:', [...applied]));
    say(listing('Examples that were refused:', refused));
    return digests;
  }

  /** Says how things stand once they have settled: in full with an `entrance`, and briefly for later versions. */
  async report(entrance: Entrance | null): Promise<void> {
    const { settler, signal, controllers } = this;
    const unsettled = await settler
      .settled(signal, { timeout: SETTLE_LIMIT_MS, allowRetries: true })
      .catch(messageOf);
    const created = (entrance ? this.sites : []).map(async ({ plane, place }) =>
      listing(`Longshore created${place}:`, await createdObjects(plane.auditLog, controllers)),
    );
    const listings = await Promise.all(created);
    const failures = (await settler.failures()).map(
      (failure) => `${failure.cluster ? `${failure.cluster}: ` : ''}${describeFailure(failure)}`,
    );
    if (signal.aborted) return;
    for (const text of listings) say(text);
    say(listing('Failing:', failures));
    if (unsettled) say(`\n${unsettled}`);
    if (entrance) say(nextSteps(entrance, controllers, this.service!.url));
    else if (!unsettled && failures.length === 0) say('Settled');
  }

  /** Hands back the keys that are running. The rest goes with the process. */
  async stop(): Promise<void> {
    await this.service?.stop();
  }
}
