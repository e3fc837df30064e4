// Serves the webhooks to the members of a fleet, and has a registrar for each.
//
// Members have a listener of their own. The hub's takes any caller for the hub, so no tenant may reach it, and the hub's
// reviews share no connection and no memory with a member's. Here the signed path alone says which member asks,
// whether it calls directly or through its agent.

import { connect, type Socket } from 'node:net';
import { TokenBucket } from '../../../../infra/primitives/limiters.ts';
import { memoized } from '../../../../infra/primitives/memoized.ts';
import { settlesWithin, WaitGroup } from '../../../../infra/primitives/waiting.ts';
import type { Logger } from '../../../../infra/telemetry/log.ts';
import { messageOf } from '../../../../infra/telemetry/message.ts';
import { splice } from '../../../../infra/tunnel/review-carrier.ts';
import type { InstallationIdentity } from '../../../manifests/admission.ts';
import { AGENT_WEBHOOK_PORT } from '../../../manifests/agent.ts';
import type { Definition } from '../../../manifests/crds.ts';
import { enabledName } from '../../../manifests/member-webhooks.ts';
import { hostOf, memberSecretName } from '../../../manifests/webhooks.ts';
import type { Member, Registration } from '../../../model/cluster.ts';
import type { MemberWebhookStatus } from '../../../model/member-webhooks.ts';
import type { Runtime } from '../../../model/runtime.ts';
import { CredentialKeeper, type SharedCredentials } from '../../certificates/keeper.ts';
import { expiryOf } from '../../../sdk/certificates.ts';
import { enabledIn, loadedIn } from '../enabled.ts';
import { Hooks } from '../hooks.ts';
import { noWebhook, ReviewError, type WebhookEndpoint } from '../review.ts';
import { unreviewedEndpoint } from '../rollout.ts';
import {
  callerOf,
  type Destination,
  expiryGauge,
  type Share,
  startServer,
  type WebhookServer,
} from '../server.ts';
import { handleOf, verifiedPath } from './paths.ts';
import { type MemberPlan, MemberRegistrar } from './registrar.ts';
import { ServiceCertificates } from './service-certificates.ts';

/** What one member may send to one gateway. */
const REVIEW_RATE = { rate: 200, burst: 400 };
/** Each API server keeps a few idle ones. */
const MOST_CONNECTIONS = 4096;
/** The fleet closes the client of a member that has left after this time. */
const UNREGISTER_MS = 2000;
/** Its API server leaves out the exempt namespaces, and the account there, which names one more, may be unknown. */
const NO_ACCOUNT = { systemNamespace: 'kube-system', serviceAccount: '' };

/** The name in the certificate if members call only through their agents. */
const NO_HOST = 'members.longshore.invalid';

export interface MemberListener {
  listen: { host: string; port: number };
  /** The origin that members call, given the listener's port. Without it, only those with an agent are served. */
  url?: (port: number) => string;
  /** Every member is known to reach that origin, as in a sandbox. */
  isReachable?: boolean;
}

export interface MemberWebhookOptions extends InstallationIdentity {
  /** Without it, nothing is served. */
  served: MemberListener | undefined;
  /** Of the certificate, in milliseconds. */
  validity: number;
}

type MembersRuntime = Pick<Runtime, 'fleet' | 'deployed' | 'log' | 'metrics'> & {
  definitions: readonly Definition[];
};

interface ServedMember {
  member: Member;
  hooks: Hooks;
  log: Logger;
  endpointAt(path: string): WebhookEndpoint | undefined;
  share: Share;
  hasAddress: boolean;
  /** Undefined while it has to wait for the credentials, or for the member's id to be final. */
  registrar: MemberRegistrar | undefined;
}

/** The fleet gives the same list until something changes. */
const idsWithAgent = memoized(
  (registrations: Registration[]) => new Set(registrations.map(({ agent, member }) => agent && member?.id)),
);

function newShare(): Share {
  return { reviews: 0, bytes: 0, rate: new TokenBucket(REVIEW_RATE) };
}

/** Holds the answer for `proving`, so that no worker sees the object before it can tell that it was reviewed. */
function answeringAfter(proving: Promise<unknown> | undefined, endpoint: WebhookEndpoint): WebhookEndpoint {
  if (!proving) return endpoint;
  return {
    ...endpoint,
    async answer(body, context) {
      const waiting = settlesWithin(proving, endpoint.timeout / 2);
      const [response] = await Promise.all([endpoint.answer(body, context), waiting]);
      return response;
    },
  };
}

export class MemberWebhooks {
  /** By handle. */
  private readonly members = new Map<string, ServedMember>();
  /** By the names of the enabled definitions, and the versions of the deployed ones. */
  private readonly hooks = new Map<string, Hooks>();
  private readonly ending = new WaitGroup();
  /** All the clusters that have left count as one. */
  private readonly leftShare = newShare();
  private serving:
    { server: WebhookServer; keeper: CredentialKeeper; url: string | undefined; host: string } | undefined;
  private readonly services = new ServiceCertificates();
  private key: string | undefined;
  private stopFollowingFunctions: (() => void) | undefined;
  private unsubscribe: (() => void) | undefined;
  private isStopping = false;

  private constructor(
    private readonly runtime: MembersRuntime,
    private readonly isReachable: boolean,
  ) {}

  static async start(runtime: MembersRuntime, options: MemberWebhookOptions): Promise<MemberWebhooks> {
    const webhooks = new MemberWebhooks(runtime, options.served?.isReachable ?? false);
    if (options.served) await webhooks.listen(options, options.served);
    const { fleet } = runtime;
    for (const member of fleet.members()) webhooks.follow(member);
    webhooks.unsubscribe = fleet.subscribe(({ before, after }) =>
      after ? webhooks.follow(after) : webhooks.release(before!),
    );
    webhooks.stopFollowingFunctions = runtime.deployed?.subscribe(() => webhooks.followFunctions());
    return webhooks;
  }

  /** Why no member should be sent to this replica yet. */
  unready(): string | undefined {
    const keeper = this.serving?.keeper;
    if (!keeper || keeper.isForbidden) return undefined;
    return keeper.current ? this.runtime.fleet.unready() : "the members' webhooks have no certificate yet";
  }

  /** Whether some member is yet to be tried. */
  isRegistering(): boolean {
    if (!this.serving || this.serving.keeper.isForbidden) return false;
    return [...this.members.values()].some(({ hooks, registrar }) => hooks.hasAny && !registrar?.status);
  }

  /** Undefined for a member that has no address to call. */
  statusOf({ id }: Member): MemberWebhookStatus | undefined {
    const served = this.members.get(handleOf(id));
    if (!served?.hasAddress) return undefined;
    return served.registrar?.status ?? { registered: false, problem: 'They are not registered yet' };
  }

  /** Takes a connection that an agent carries, which was made to `host`. Undefined while it could not be answered. */
  get carrier(): ((socket: Socket, host: unknown) => void) | undefined {
    const { serving } = this;
    if (!serving?.keeper.current || this.isStopping) return undefined;
    return (socket, host) => {
      this.services.expect(host);
      // As a connection of its own, it comes under all of the listener's limits and timeouts.
      splice(socket, connect({ host: serving.host, port: serving.server.port, noDelay: true }));
    };
  }

  /** A cluster, given as `TENANT/NAME`, can be reached again. */
  retry(cluster: string): void {
    for (const { member, registrar } of this.members.values())
      if (member.name === cluster) registrar?.retry();
  }

  /** Leaves the registrations in place, for the other replicas. */
  async stop(delay: number): Promise<void> {
    this.isStopping = true;
    await this.serving?.server.close(delay);
    await this.serving?.keeper.stop();
    this.unsubscribe?.();
    this.stopFollowingFunctions?.();
    await Promise.all(this.registrars().map((registrar) => registrar.stop()));
    await this.ending.wait();
  }

  private async listen(options: MemberWebhookOptions, { url: urlOf, listen }: MemberListener): Promise<void> {
    const { log, metrics } = this.runtime;
    const server = await startServer((path) => this.route(path), listen, metrics, {
      mostConnections: MOST_CONNECTIONS,
      contextFor: (name) => {
        const pair = this.serving?.keeper.current?.pair;
        return pair && this.services.contextFor(name, pair);
      },
    }).catch((error: unknown) => {
      const problem = `The members' webhooks cannot listen: ${messageOf(error)}. See --member-webhook-listen`;
      throw new Error(problem, { cause: error });
    });
    const url = urlOf?.(server.port);
    const host = url ? hostOf({ url }, options.systemNamespace) : NO_HOST;
    log.info({ port: server.port, url }, "Listening for the members' webhooks");
    const keeper = new CredentialKeeper(this.runtime, {
      secret: { namespace: options.systemNamespace, name: memberSecretName(options) },
      title: "the members' webhooks",
      policy: { host, validity: options.validity, signs: true },
      keyField: 'paths.key',
      // Every member's paths depend on it.
      restoresKey: true,
      use: (next, isNew) => {
        if (!isNew) return;
        server.use(next.pair);
        expiryGauge(metrics).set({ host }, expiryOf(next.pair.cert) / 1000);
        this.publish(next);
      },
    });
    this.serving = { server, keeper, url, host: listen.host || '127.0.0.1' };
  }

  /** A member with an agent calls that agent's Service, which has the account's name. */
  private addressOf(member: Member): MemberPlan['address'] {
    const { serving } = this;
    if (idsWithAgent(this.runtime.fleet.registrations()).has(member.id))
      return serving && (({ serviceAccount }) => ({ service: serviceAccount, port: AGENT_WEBHOOK_PORT }));
    const url = serving?.url;
    return url === undefined ? undefined : () => ({ url });
  }

  private publish(credentials: SharedCredentials): void {
    const isNewKey = credentials.key !== this.key;
    this.key = credentials.key;
    for (const { member, registrar } of this.members.values()) {
      if (isNewKey) this.follow(member);
      else registrar?.use(credentials);
    }
  }

  private followFunctions(): void {
    for (const { member, hooks, registrar } of this.members.values())
      if (!registrar || hooks !== this.hooksOf(member)) this.follow(member);
    const used = new Set([...this.members.values()].map(({ hooks }) => hooks));
    for (const [key, hooks] of this.hooks) if (!used.has(hooks)) this.hooks.delete(key);
  }

  private follow(member: Member): void {
    if (member.client === this.runtime.fleet.home.client) return;
    const handle = handleOf(member.id);
    const before = this.members.get(handle);
    if (before?.registrar) void this.ending.add(before.registrar.stop());
    const credentials = this.serving?.keeper.current;
    const hooks = this.hooksOf(member);
    const log = this.runtime.log.child({ cluster: member.name });
    const address = this.addressOf(member);
    const mustWait = member.isProvisional || this.runtime.deployed?.unknown || (address && !credentials);
    const registrars = (): MemberRegistrar[] => this.registrars();
    const plan = { member, hooks, address, credentials, isReachable: this.isReachable, registrars };
    this.members.set(handle, {
      member,
      hooks,
      log,
      endpointAt: hooks.endpointsFor(member, { ...NO_ACCOUNT, namespaces: member.namespaces }),
      share: before?.share ?? newShare(),
      hasAddress: address !== undefined,
      registrar: mustWait ? undefined : new MemberRegistrar(plan, log),
    });
  }

  private release({ id }: Member): void {
    const { registrar, log } = this.members.get(handleOf(id)) ?? {};
    this.members.delete(handleOf(id));
    if (!registrar) return;
    for (const other of this.registrars()) other.takeOver();
    const unregistered = registrar
      .stop()
      .then(() => registrar.unregister(AbortSignal.timeout(UNREGISTER_MS)))
      .catch((error: unknown) => {
        if (registrar.status?.registered && registrar.plan.hooks.hasAny)
          log!.warn(
            { error: messageOf(error) },
            'The webhook configurations stay in a cluster that has left',
          );
      });
    void this.ending.add(unregistered);
  }

  private registrars(): MemberRegistrar[] {
    return [...this.members.values()].flatMap(({ registrar }) => registrar ?? []);
  }

  private hooksOf(member: Member): Hooks {
    const loaded = loadedIn(this.runtime, member);
    const enabled = enabledIn(this.runtime, member);
    const key = `${enabled.map(enabledName).join()} ${loaded.key}`;
    if (!this.hooks.has(key)) this.hooks.set(key, new Hooks(loaded.list(), enabled));
    return this.hooks.get(key)!;
  }

  private route(signed: string): Destination {
    const { fleet, log } = this.runtime;
    const credentials = this.serving?.keeper.current;
    const { handle, path } = (credentials && verifiedPath(credentials, signed)) ?? {};
    if (!handle || !path) throw noWebhook();
    if (fleet.unready()) throw new ReviewError(503, 'This Longshore does not know its clusters yet');
    if (this.runtime.deployed?.unknown)
      throw new ReviewError(503, 'This Longshore does not know its functions yet');
    const served = this.members.get(handle);
    const endpoint = served?.endpointAt(path);
    if (served && endpoint) {
      const proving = served.registrar?.noteReview();
      return { ...served, endpoint: answeringAfter(proving, endpoint), cluster: callerOf(served.member) };
    }
    if (path.startsWith('/convert/')) throw noWebhook();
    // A registration that could not be removed, or not yet, must not refuse the cluster's writes.
    const reason = served ? 'the webhook is not enabled in this cluster' : 'this cluster has left its fleet';
    return {
      endpoint: unreviewedEndpoint(() => `Longshore did not review this write, because ${reason}`),
      cluster: { name: '', tenant: '', labels: {} },
      log,
      share: served?.share ?? this.leftShare,
    };
  }
}
