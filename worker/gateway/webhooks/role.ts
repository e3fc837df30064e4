// The webhook role: it answers the definitions' webhooks and keeps them registered. With none it opens no port, and
// only removes stale registrations. Stopping leaves the registrations in place, for the other replicas.

import { messageOf } from '../../../infra/telemetry/message.ts';
import { memberOf } from '../../fleet/members.ts';
import {
  ADMISSION_VERBS,
  admissionRoutes,
  type AdmissionVerb,
  type InstallationIdentity,
  sparedNamespaces,
} from '../../manifests/admission.ts';
import { admissionsOf, type Definition, resourcesOf } from '../../manifests/crds.ts';
import { converts, hostOf, type WebhookAddress } from '../../manifests/webhooks.ts';
import type { Cluster } from '../../model/cluster.ts';
import type { Role, Runtime } from '../../model/runtime.ts';
import { CertificateFiles } from '../certificates/files.ts';
import { SelfSigned } from '../certificates/self-signed.ts';
import { admissionEndpoint } from './admission.ts';
import { conversionEndpoint } from './conversion.ts';
import { WebhookRegistrar } from './registrar.ts';
import { AdmissionConfiguration, CrdConversion } from './registrations.ts';
import type { WebhookEndpoint } from './review.ts';
import { rolloutEndpoint } from './rollout.ts';
import { reviewMetrics, startServer } from './server.ts';

const DEFAULT_PORT = 9443;
const YEAR_MS = 365 * 24 * 3_600_000;
const LOOPBACK = /^(localhost|127(\.\d+){3}|\[?::1\]?)$/;

export interface WebhookOptions extends InstallationIdentity {
  /** `loopback` takes a free port, for an API server on this machine. */
  address: WebhookAddress | 'loopback';
  /** Default: port 9443 on every interface, or the address of a loopback URL. */
  listen?: { host: string; port: number };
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
}

export type WebhookRuntime = Pick<Runtime, 'fleet' | 'log' | 'metrics'> & {
  definitions: readonly Definition[];
};

export async function startWebhooks(runtime: WebhookRuntime, options: WebhookOptions): Promise<WebhookRole> {
  const { definitions, fleet, log, metrics } = runtime;
  const { certDir, certManager, validity = YEAR_MS, shutdownDelay = 0, optional = false } = options;
  const resources = resourcesOf(definitions);
  const home = memberOf(fleet.home);
  const scope = { ...options, namespaces: fleet.home.namespaces };
  // These are declared even with no server, so that every replica lists the same metrics.
  const reviews = reviewMetrics(metrics);
  const endpoints = [
    ...ADMISSION_VERBS.flatMap((verb) => admissionRoutes(definitions, verb)).map((route) =>
      admissionEndpoint(route, home, scope),
    ),
    ...resources.filter(converts).map(conversionEndpoint),
  ];
  const host =
    options.address === 'loopback' ? '127.0.0.1' : hostOf(options.address, options.systemNamespace);
  checkReachable(host, fleet.home);

  const listen = options.listen ?? defaultListen(options.address, host);
  // The configurations need the server's port, and so come later. No request arrives until there is a certificate.
  const fallback = (path: string): WebhookEndpoint | undefined => rolloutEndpoint(path, configurations);
  const server =
    endpoints.length === 0
      ? undefined
      : await startServer(endpoints, fallback, listen, log, reviews).catch((error: unknown) => {
          throw new Error(`The webhooks cannot listen: ${messageOf(error)}. See --webhook-listen`, {
            cause: error,
          });
        });
  const address =
    options.address === 'loopback'
      ? { url: `https://${host}:${server?.port ?? DEFAULT_PORT}` }
      : options.address;
  if (server)
    log.info(
      { port: server.port, address, paths: endpoints.map(({ path }) => path) },
      'Listening for webhooks',
    );

  const source = certDir
    ? new CertificateFiles(certDir, host, certManager !== undefined)
    : new SelfSigned(fleet.home.client, options, { host, validity }, log);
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
    ...resources.map((resource) => new CrdConversion(fleet.home, resource, registration, log)),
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
    unready: () => (optional && registrar.wasForbidden() ? undefined : registrar.unready()),
    cannotAnswer: () => registrar.unready(),
    async stop() {
      // The certificate is kept current for as long as it is served.
      await server?.close(shutdownDelay);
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

function defaultListen(address: WebhookOptions['address'], host: string): { host: string; port: number } {
  if (address === 'loopback') return { host, port: 0 };
  if ('url' in address && LOOPBACK.test(host))
    return { host, port: Number(new URL(address.url).port || 443) };
  return { host: '', port: DEFAULT_PORT };
}
