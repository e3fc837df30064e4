// The settings of the webhooks' address and certificate, and the checks of their combinations.
import type { WebhookOptions } from '../../gateway/webhooks/role.ts';
import type { WebhookAddress } from '../../manifests/webhooks.ts';
import {
  boolean,
  dnsLabel,
  duration,
  type Environment,
  listenAddress,
  matching,
  refuse,
  verbatim,
} from '../../sdk/parsers.ts';
import { IDENTITY, nameOf, type SettingTable, type SettingValues } from './settings.ts';

const SERVICE_SHUTDOWN_DELAY_MS = 5000;

export const WEBHOOK_ADDRESS = {
  webhookUrl: {
    flag: '--webhook-url <url>',
    variable: 'LONGSHORE_WEBHOOK_URL',
    help: 'https://host[:port] at which the API server reaches the webhooks',
    parse: origin,
  },
  webhookService: {
    flag: '--webhook-service <name[:port]>',
    variable: 'LONGSHORE_WEBHOOK_SERVICE',
    help: 'Service in the system namespace through which the API server reaches the webhooks; port 443 unless given',
    parse: service,
  },
} satisfies SettingTable;

export const CERTIFICATE_SOURCE = {
  webhookCertDir: {
    flag: '--webhook-cert-dir <path>',
    variable: 'LONGSHORE_WEBHOOK_CERT_DIR',
    help: 'directory with tls.crt, tls.key and ca.crt, in place of a self-signed certificate',
    parse: verbatim,
  },
  webhookCertManager: {
    flag: '--webhook-cert-manager <namespace/name>',
    variable: 'LONGSHORE_WEBHOOK_CERT_MANAGER',
    help: 'Certificate whose CA cert-manager injects',
    parse: matching(/^[a-z0-9-]{1,63}\/[a-z0-9.-]{1,253}$/, "a Certificate's namespace/name"),
  },
} satisfies SettingTable;

/** For the commands that make the roles in a member. */
export const MEMBER_WEBHOOKS = {
  flag: '--webhooks <true|false>',
  variable: 'LONGSHORE_MEMBER_WEBHOOKS',
  help: 'let Longshore register webhooks in the member; unless given, true without --namespaces',
  parse: boolean,
};

const MEMBER_ADDRESS = {
  memberWebhookUrl: {
    flag: '--member-webhook-url <url>',
    variable: 'LONGSHORE_MEMBER_WEBHOOK_URL',
    help: "https://host[:port] at which the API servers of a fleet's members reach the webhooks",
    parse: origin,
  },
  memberWebhookListen: {
    flag: '--member-webhook-listen <host:port>',
    variable: 'LONGSHORE_MEMBER_WEBHOOK_LISTEN',
    help: "address of the members' HTTPS listener; unless given, :9444, or that of a loopback URL",
    parse: listenAddress,
  },
} satisfies SettingTable;

export const WEBHOOKS = {
  ...WEBHOOK_ADDRESS,
  webhookListen: {
    flag: '--webhook-listen <host:port>',
    variable: 'LONGSHORE_WEBHOOK_LISTEN',
    help: "address of the webhooks' HTTPS listener; unless given, :9443, or that of a loopback URL",
    parse: listenAddress,
  },
  ...MEMBER_ADDRESS,
  ...CERTIFICATE_SOURCE,
  webhookCertValidity: {
    flag: '--webhook-cert-validity <duration>',
    variable: 'LONGSHORE_WEBHOOK_CERT_VALIDITY',
    help: 'lifetime of a self-signed CA and certificate, which are replaced halfway; a year unless given',
    parse: duration('10s', '87600h'),
  },
  webhookShutdownDelay: {
    flag: '--webhook-shutdown-delay <duration>',
    variable: 'LONGSHORE_WEBHOOK_SHUTDOWN_DELAY',
    help: 'how long webhooks are still accepted after SIGTERM; unless given, 5s behind a Service, else 0',
    parse: duration('0'),
  },
  ...IDENTITY,
} satisfies SettingTable;

/** For a message that asks for an address. */
export const ADDRESS_SETTINGS = Object.values(WEBHOOK_ADDRESS).map(nameOf).join(' or ');

export function addressOf(settings: SettingValues<typeof WEBHOOK_ADDRESS>): WebhookAddress | undefined {
  if (settings.webhookUrl && settings.webhookService) throw new Error(`Give ${ADDRESS_SETTINGS}, not both`);
  return settings.webhookUrl ?? settings.webhookService;
}

/** Undefined without an address. */
export function webhookOptionsOf(
  settings: SettingValues<typeof WEBHOOKS>,
  env: Environment,
): WebhookOptions | undefined {
  const address = addressOf(settings);
  if (!address) {
    const stray = (
      [
        'webhookListen',
        'webhookCertDir',
        'webhookCertManager',
        'memberWebhookUrl',
        'memberWebhookListen',
      ] as const
    ).find((name) => settings[name]);
    if (stray) throw new Error(`${nameOf(WEBHOOKS[stray])} needs ${ADDRESS_SETTINGS}`);
    return undefined;
  }
  if ('service' in address && !env.KUBERNETES_SERVICE_HOST) {
    throw new Error(
      `${nameOf(WEBHOOKS.webhookService)} works only in a pod. Elsewhere, give ${nameOf(WEBHOOKS.webhookUrl)}`,
    );
  }
  if (settings.webhookCertManager && !settings.webhookCertDir) {
    throw new Error(
      `${nameOf(WEBHOOKS.webhookCertManager)} needs ${nameOf(WEBHOOKS.webhookCertDir)}, where its Secret is mounted`,
    );
  }
  const { memberWebhookUrl: memberAddress, memberWebhookListen: memberListen } = settings;
  if (memberListen && !memberAddress)
    throw new Error(`${nameOf(WEBHOOKS.memberWebhookListen)} needs ${nameOf(WEBHOOKS.memberWebhookUrl)}`);
  if (memberAddress && 'url' in address && address.url === memberAddress.url) {
    throw new Error(
      `${nameOf(WEBHOOKS.memberWebhookUrl)} needs a port or a host of its own: whoever reaches ${nameOf(WEBHOOKS.webhookUrl)} is taken for the hub`,
    );
  }
  return {
    address,
    memberAddress,
    memberListen,
    systemNamespace: settings.systemNamespace,
    serviceAccount: settings.serviceAccount,
    listen: settings.webhookListen,
    certDir: settings.webhookCertDir,
    certManager: settings.webhookCertManager,
    validity: settings.webhookCertValidity,
    shutdownDelay: settings.webhookShutdownDelay ?? ('service' in address ? SERVICE_SHUTDOWN_DELAY_MS : 0),
  };
}

function origin(text: string): { url: string } {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  const isOrigin = url?.protocol === 'https:' && url.href === `${url.origin}/`;
  if (isOrigin && url.port !== '0' && !['0.0.0.0', '[::]'].includes(url.hostname)) return { url: url.origin };
  return refuse('https://host[:port] as the API server dials it, with no path', text);
}

function service(text: string): WebhookAddress {
  const [, name, port = '443'] = /^([^:]*)(?::([1-9]\d*))?$/.exec(text.trim()) ?? [];
  if (name === undefined || Number(port) > 65_535) refuse('name or name:port', text);
  return { service: dnsLabel(name), port: Number(port) };
}
