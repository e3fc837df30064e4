// Serves the webhooks to the home cluster, and keeps them registered there. When a deploy changes them, the listener
// stays open and a new registrar takes over, as a new replica would in a rollout.

import { messageOf } from '../../../infra/telemetry/message.ts';
import { memberOf } from '../../fleet/members.ts';
import {
  type AdmissionVerb,
  type InstallationIdentity,
  sparedNamespaces,
} from '../../manifests/admission.ts';
import { admissionsOf, type Definition } from '../../manifests/crds.ts';
import { hasHooks } from '../../manifests/member-webhooks.ts';
import type { WebhookAddress } from '../../manifests/webhooks.ts';
import type { Member } from '../../model/cluster.ts';
import { versionsOf } from '../../model/functions.ts';
import type { Runtime } from '../../model/runtime.ts';
import type { CertificateSource } from '../certificates/source.ts';
import { loadedIn } from './enabled.ts';
import { Hooks } from './hooks.ts';
import { WebhookRegistrar } from './registrar.ts';
import { AdmissionConfiguration, CrdConversion } from './registrations.ts';
import { noWebhook, type WebhookEndpoint } from './review.ts';
import { rolloutEndpoint } from './rollout.ts';
import { callerOf, type Destination, startServer, type WebhookServer } from './server.ts';

/** A webhook that a deploy has removed goes on answering for this long, until no API server calls it. */
const LINGER_MS = 10_000;

type HomeRuntime = Pick<Runtime, 'fleet' | 'deployed' | 'log' | 'metrics'> & {
  definitions: readonly Definition[];
};

interface HomeOptions extends InstallationIdentity {
  address: WebhookAddress | 'loopback';
  listen: { host: string; port: number };
  /** The name by which the API server reaches it. */
  host: string;
  source: CertificateSource;
  certManager?: string;
}

type Endpoints = (path: string) => WebhookEndpoint | undefined;

/** One set of definitions, as it is served and registered. */
interface Generation {
  key: string;
  endpointAt: Endpoints;
  configurations: Record<AdmissionVerb, AdmissionConfiguration>;
  registrar: WebhookRegistrar;
}

export class HomeWebhooks {
  private home: Member;
  private server: WebhookServer | undefined;
  private current: Generation | undefined;
  private readonly lingering = new Set<Endpoints>();
  private subscriptions: ((() => void) | undefined)[] = [];
  private updating = Promise.resolve();
  private wasReady = false;

  private constructor(
    private readonly runtime: HomeRuntime,
    private readonly options: HomeOptions,
  ) {
    this.home = memberOf(runtime.fleet.home);
  }

  /** It throws if the image has webhooks, and they cannot listen. */
  static async start(runtime: HomeRuntime, options: HomeOptions): Promise<HomeWebhooks> {
    const webhooks = new HomeWebhooks(runtime, options);
    const { fleet, deployed, definitions } = runtime;
    if (definitions.some(hasHooks)) await webhooks.listen(new Hooks(definitions));
    webhooks.subscriptions = [
      fleet.subscribe(({ after }) => after?.client === fleet.home.client && webhooks.follow()),
      deployed?.subscribe(() => webhooks.follow()),
    ];
    webhooks.follow();
    await webhooks.updating;
    return webhooks;
  }

  get isListening(): boolean {
    return this.server !== undefined;
  }

  /** Once ready, it stays so, since a deploy must not take every replica out of service. */
  unready(): string | undefined {
    const cause = this.runtime.deployed?.unknown;
    const waiting = cause
      ? `the webhooks are not registered: ${cause}`
      : 'the webhooks are not registered yet';
    const reason = this.current ? this.current.registrar.unready() : waiting;
    this.wasReady ||= reason === undefined;
    return this.wasReady ? undefined : reason;
  }

  wasForbidden(): boolean {
    return this.current?.registrar.wasForbidden() ?? false;
  }

  async stop(delay: number): Promise<void> {
    for (const unsubscribe of this.subscriptions) unsubscribe?.();
    await this.updating;
    // The certificate is kept current for as long as it is served.
    await this.server?.close(delay);
    await this.current?.registrar.stop();
  }

  private follow(): void {
    this.updating = this.updating
      .then(() => this.update())
      .catch((error: unknown) => this.runtime.log.error(messageOf(error)));
  }

  private async update(): Promise<void> {
    const { fleet, deployed } = this.runtime;
    this.home = fleet.members().find(({ client }) => client === fleet.home.client) ?? this.home;
    // A registrar would take the webhooks that it does not know yet for stale ones.
    const needsLabels = deployed?.all.flatMap(versionsOf).some(({ webhooks }) => webhooks.length > 0);
    if (deployed?.unknown || (needsLabels && fleet.unready())) return;
    const loaded = loadedIn(this.runtime, this.home);
    const before = this.current;
    if (before?.key === loaded.key) return;
    const hooks = new Hooks(loaded.list());
    if (hooks.hasAny && !this.server) await this.listen(hooks);
    this.unready();
    await before?.registrar.stop();
    this.current = this.register(loaded.key, hooks, !before);
    if (!before) return;
    this.lingering.add(before.endpointAt);
    setTimeout(() => this.lingering.delete(before.endpointAt), LINGER_MS).unref();
  }

  private async listen({ paths }: Hooks): Promise<void> {
    const { metrics, log } = this.runtime;
    this.server = await startServer((path) => this.route(path), this.options.listen, metrics).catch(
      (error: unknown) => {
        throw new Error(`The webhooks cannot listen: ${messageOf(error)}. See --webhook-listen`, {
          cause: error,
        });
      },
    );
    log.info({ port: this.server.port, address: this.address, paths }, 'Listening for webhooks');
  }

  /** Without a server nothing is registered, so the port does not matter then. */
  private get address(): WebhookAddress {
    const { address, host } = this.options;
    return address === 'loopback' ? { url: `https://${host}:${this.server?.port ?? 443}` } : address;
  }

  private register(key: string, hooks: Hooks, isFirst: boolean): Generation {
    const { server, options, runtime } = this;
    const { fleet, log } = runtime;
    const registration = { ...options, namespaces: fleet.home.namespaces, address: this.address };
    for (const admission of admissionsOf(hooks.definitions)) {
      const namespaces = sparedNamespaces(admission, registration);
      if (namespaces.length > 0)
        log.warn(
          { admission: admission.name, namespaces },
          'An admission leaves out these watched namespaces, which Longshore needs in order to start. See includeSystem',
        );
    }
    const configurationOf = (verb: AdmissionVerb): AdmissionConfiguration =>
      new AdmissionConfiguration(fleet.home, hooks.definitions, verb, registration);
    const configurations = { mutate: configurationOf('mutate'), validate: configurationOf('validate') };
    // Conversion comes first, because admission through another version depends on it.
    const objects = [
      ...hooks.resources.map((resource) => new CrdConversion(fleet.home, resource, registration, log)),
      ...Object.values(configurations),
    ];
    // Someone who gives an address is likely to have had webhooks. A sandbox always has an address.
    const suspectsLeftovers = isFirst && !server && options.address !== 'loopback';
    const serving = server && { server, source: options.source, host: options.host };
    return {
      key,
      endpointAt: hooks.endpointsFor(memberOf(fleet.home), registration),
      configurations,
      registrar: new WebhookRegistrar(runtime, objects, serving, suspectsLeftovers),
    };
  }

  /** No request arrives before there is a certificate, and so a registrar. */
  private route(path: string): Destination {
    const { endpointAt, configurations } = this.current!;
    const endpoint =
      endpointAt(path) ??
      [...this.lingering].findLast((earlier) => earlier(path))?.(path) ??
      rolloutEndpoint(path, configurations);
    if (!endpoint) throw noWebhook();
    return { endpoint, cluster: callerOf(this.home), log: this.runtime.log };
  }
}
