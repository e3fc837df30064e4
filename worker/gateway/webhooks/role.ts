// The webhook role: it answers the definitions' webhooks and keeps them registered. With none it opens no port, and
// only removes stale registrations. Stopping leaves the registrations in place, for the other replicas.

import { messageOf } from '../../../infra/telemetry/message.ts';
import { memberOf } from '../../fleet/members.ts';
import {
  type AdmissionVerb,
  type InstallationIdentity,
  sparedNamespaces,
} from '../../manifests/admission.ts';
import { admissionsOf, type Definition } from '../../manifests/crds.ts';
import { hostOf, secretName, type WebhookAddress } from '../../manifests/webhooks.ts';
import type { Cluster, Member } from '../../model/cluster.ts';
import type { MemberWebhookStatus } from '../../model/member-webhooks.ts';
import type { Role, Runtime } from '../../model/runtime.ts';
import { Secret } from '../../sdk/builtin.ts';
import { CertificateFiles } from '../certificates/files.ts';
import { SelfSigned } from '../certificates/self-signed.ts';
import { NamedObject } from '../named-object.ts';
import { Hooks } from './hooks.ts';
import { type MemberWebhookOptions, MemberWebhooks } from './members/members.ts';
import { WebhookRegistrar } from './registrar.ts';
import { AdmissionConfiguration, CrdConversion } from './registrations.ts';
import { noWebhook } from './review.ts';
import { rolloutEndpoint } from './rollout.ts';
import { callerOf, type Destination, reviewMetrics, startServer } from './server.ts';

const DEFAULT_PORT = 9443;
const DEFAULT_MEMBER_PORT = 9444;
/** A sandbox's API server acts on a registration only once its own watch has delivered it. */
const PROPAGATION_MS = 300;
const YEAR_MS = 365 * 24 * 3_600_000;
const LOOPBACK = /^(localhost|127(\.\d+){3}|\[?::1\]?)$/;

export interface WebhookOptions extends InstallationIdentity {
  /** `loopback` takes a free port, for an API server on this machine. */
  address: WebhookAddress | 'loopback';
  /** Default: port 9443 on every interface, or the address of a loopback URL. */
  listen?: { host: string; port: number };
  /** Where the members of a fleet reach the webhooks. Default: nowhere, or on loopback if the hub does. */
  memberAddress?: { url: string } | undefined;
  /** Default: port 9444 on every interface, or the address of a loopback URL. */
  memberListen?: { host: string; port: number } | undefined;
  /** Holds tls.crt, tls.key and ca.crt. Default: a self-signed certificate, in a Secret in the first cluster. */
  certDir?: string;
  /** With `certDir`: `namespace/name` of the Certificate whose CA cert-manager injects. */
  certManager?: string;
  /** The lifetime of a self-signed certificate, in milliseconds. Default: a year. */
  validity?: number;
  /** How long `stop` goes on accepting requests, in milliseconds. Default: 0. */
  shutdownDelay?: number;
  /** The process has other work, so a missing permission is logged and shows only in `cannotAnswer`. */
  optional?: boolean;
}

export interface WebhookRole extends Role {
  /** Why no API server should be sent to this replica yet, even if the webhooks are `optional`. */
  cannotAnswer(): string | undefined;
  /** Undefined for a member that has no address to call. */
  statusOf(member: Member): MemberWebhookStatus | undefined;
}

export type WebhookRuntime = Pick<Runtime, 'fleet' | 'log' | 'metrics'> & {
  definitions: readonly Definition[];
};

export async function startWebhooks(runtime: WebhookRuntime, options: WebhookOptions): Promise<WebhookRole> {
  const { definitions, fleet, log, metrics } = runtime;
  const { certDir, certManager, validity = YEAR_MS, shutdownDelay = 0, optional = false } = options;
  const hooks = new Hooks(definitions);
  const scope = { ...options, namespaces: fleet.home.namespaces };
  // These are declared even with no server, so that every replica lists the same metrics.
  reviewMetrics(metrics);
  const host =
    options.address === 'loopback' ? '127.0.0.1' : hostOf(options.address, options.systemNamespace);
  checkReachable(host, fleet.home);

  const isHome = (member: Member | undefined): member is Member => member?.client === fleet.home.client;
  let home = fleet.members().find(isHome) ?? memberOf(fleet.home);
  const unsubscribe = fleet.subscribe(({ after }) => void (home = isHome(after) ? after : home));
  const endpointAt = hooks.endpointsFor(memberOf(fleet.home), scope);

  const listen = options.listen ?? defaultListen(options.address, DEFAULT_PORT);
  // The configurations need the server's port, and so come later. No request arrives until there is a certificate.
  function route(path: string): Destination {
    const endpoint = endpointAt(path) ?? rolloutEndpoint(path, configurations);
    if (!endpoint) throw noWebhook();
    return { endpoint, cluster: callerOf(home), log };
  }
  const server = !hooks.hasAny
    ? undefined
    : await startServer(route, listen, metrics).catch((error: unknown) => {
        throw new Error(`The webhooks cannot listen: ${messageOf(error)}. See --webhook-listen`, {
          cause: error,
        });
      });
  const address =
    options.address === 'loopback'
      ? { url: `https://${host}:${server?.port ?? DEFAULT_PORT}` }
      : options.address;
  if (server) log.info({ port: server.port, address, paths: hooks.paths }, 'Listening for webhooks');

  const served = servedToMembers(
    options,
    hooks.hasAny && (fleet.registry !== undefined || fleet.members().length > 1),
  );
  const members = await MemberWebhooks.start(runtime, { ...options, validity, served }).catch(
    async (error: unknown) => {
      await server?.close(0);
      throw error;
    },
  );
  let membersRegisteredAt = options.address === 'loopback' && served ? Infinity : -Infinity;
  /** A sandbox waits until its members have their webhooks too. In a real fleet, one member may never answer. */
  function membersUnready(): string | undefined {
    if (membersRegisteredAt === Infinity && !members.unready() && !members.isRegistering())
      membersRegisteredAt = performance.now();
    const isWaiting = performance.now() < membersRegisteredAt + PROPAGATION_MS;
    return members.unready() ?? (isWaiting ? "the members' webhooks are not registered yet" : undefined);
  }

  const secret = new NamedObject(fleet.home.client, Secret, secretName(options), options.systemNamespace);
  const source = certDir
    ? new CertificateFiles(certDir, host, certManager !== undefined)
    : new SelfSigned(secret, { host, validity }, log);
  const registration = { ...scope, address };
  for (const admission of admissionsOf(definitions)) {
    const namespaces = sparedNamespaces(admission, registration);
    if (namespaces.length > 0)
      log.warn(
        { admission: admission.name, namespaces },
        'An admission leaves out these watched namespaces, which Longshore needs in order to start. See includeSystem',
      );
  }
  const configurationOf = (verb: AdmissionVerb): AdmissionConfiguration =>
    new AdmissionConfiguration(fleet.home, definitions, verb, registration);
  const configurations = { mutate: configurationOf('mutate'), validate: configurationOf('validate') };
  // Conversion comes first, because admission through another version depends on it.
  const objects = [
    ...hooks.resources.map((resource) => new CrdConversion(fleet.home, resource, registration, log)),
    ...Object.values(configurations),
  ];
  // Someone who gives an address is likely to have had webhooks. A sandbox always has an address.
  const suspectsLeftovers = !server && options.address !== 'loopback';
  const registrar = new WebhookRegistrar(
    runtime,
    objects,
    server && { server, source, host },
    suspectsLeftovers,
  );
  return {
    unready: () =>
      (optional && registrar.wasForbidden() ? undefined : registrar.unready()) ?? membersUnready(),
    cannotAnswer: () => registrar.unready() ?? members.unready(),
    statusOf: (member) => members.statusOf(member),
    async stop() {
      // The certificate is kept current for as long as it is served.
      await Promise.all([server?.close(shutdownDelay), members.stop(shutdownDelay)]);
      unsubscribe();
      await registrar.stop();
    },
  };
}

function checkReachable(host: string, { client }: Cluster): void {
  if (!LOOPBACK.test(host) || LOOPBACK.test(new URL(client.server).hostname)) return;
  throw new Error(
    `The API server ${client.server} cannot reach webhooks at ${host}, which to it means itself. See --webhook-url`,
  );
}

/** On loopback, members are served only if `isNeeded`. */
function servedToMembers(
  { address, memberAddress, memberListen }: WebhookOptions,
  isNeeded: boolean,
): MemberWebhookOptions['served'] {
  if (memberAddress)
    return {
      url: () => memberAddress.url,
      listen: memberListen ?? defaultListen(memberAddress, DEFAULT_MEMBER_PORT),
    };
  if (address !== 'loopback' || !isNeeded) return undefined;
  return { url: (port) => `https://127.0.0.1:${port}`, listen: defaultListen(address, 0) };
}

function defaultListen(address: WebhookOptions['address'], port: number): { host: string; port: number } {
  if (address === 'loopback') return { host: '127.0.0.1', port: 0 };
  const host = hostOf(address, '');
  if ('url' in address && LOOPBACK.test(host))
    return { host, port: Number(new URL(address.url).port || 443) };
  return { host: '', port };
}
