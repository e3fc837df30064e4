// The webhook role: it answers the definitions' webhooks and keeps them registered. With none it opens no port, and
// only removes stale registrations. Stopping leaves the registrations in place, for the other replicas.

import type { InstallationIdentity } from '../../manifests/admission.ts';
import type { Definition } from '../../manifests/crds.ts';
import { hostOf, secretName, type WebhookAddress } from '../../manifests/webhooks.ts';
import type { Cluster } from '../../model/cluster.ts';
import type { Role, Runtime } from '../../model/runtime.ts';
import { Secret } from '../../sdk/builtin.ts';
import { CertificateFiles } from '../certificates/files.ts';
import { SelfSigned } from '../certificates/self-signed.ts';
import { NamedObject } from '../named-object.ts';
import { HomeWebhooks } from './home.ts';
import { type MemberListener, MemberWebhooks } from './members/members.ts';
import { reviewMetrics } from './server.ts';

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
  /** This process takes agents, through which their clusters are served with no `memberAddress`. */
  takesAgents?: boolean;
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
  readonly members: Pick<MemberWebhooks, 'statusOf' | 'carrier' | 'retry'>;
}

export type WebhookRuntime = Pick<Runtime, 'fleet' | 'deployed' | 'log' | 'metrics'> & {
  definitions: readonly Definition[];
};

export async function startWebhooks(runtime: WebhookRuntime, options: WebhookOptions): Promise<WebhookRole> {
  const { fleet, log, metrics } = runtime;
  const { certDir, certManager, validity = YEAR_MS, shutdownDelay = 0, optional = false } = options;
  // These are declared even with no server, so that every replica lists the same metrics.
  reviewMetrics(metrics);
  const host =
    options.address === 'loopback' ? '127.0.0.1' : hostOf(options.address, options.systemNamespace);
  checkReachable(host, fleet.home);

  const secret = new NamedObject(fleet.home.client, Secret, secretName(options), options.systemNamespace);
  const source = certDir
    ? new CertificateFiles(certDir, host, certManager !== undefined)
    : new SelfSigned(secret, { host, validity }, log);
  const listen = options.listen ?? defaultListen(options.address, DEFAULT_PORT);
  const home = await HomeWebhooks.start(runtime, { ...options, listen, host, source });

  const served = servedToMembers(
    options,
    home.isListening && (fleet.registry !== undefined || fleet.members().length > 1),
  );
  const members = await MemberWebhooks.start(runtime, { ...options, validity, served }).catch(
    async (error: unknown) => {
      await home.stop(0);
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

  return {
    unready: () => (optional && home.wasForbidden() ? undefined : home.unready()) ?? membersUnready(),
    cannotAnswer: () => home.unready() ?? members.unready(),
    members,
    async stop() {
      await Promise.all([home.stop(shutdownDelay), members.stop(shutdownDelay)]);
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
  { address, memberAddress, memberListen, takesAgents }: WebhookOptions,
  isNeeded: boolean,
): MemberListener | undefined {
  if (memberAddress)
    return {
      url: () => memberAddress.url,
      listen: memberListen ?? defaultListen(memberAddress, DEFAULT_MEMBER_PORT),
    };
  const listen = defaultListen('loopback', 0);
  if (address === 'loopback' && isNeeded)
    return { url: (port) => `https://127.0.0.1:${port}`, listen, isReachable: true };
  return takesAgents ? { listen } : undefined;
}

function defaultListen(address: WebhookOptions['address'], port: number): { host: string; port: number } {
  if (address === 'loopback') return { host: '127.0.0.1', port: 0 };
  const host = hostOf(address, '');
  if ('url' in address && LOOPBACK.test(host))
    return { host, port: Number(new URL(address.url).port || 443) };
  return { host: '', port };
}
