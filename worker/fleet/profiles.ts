// Credential profiles: the login plugins that the operator lets registrations use. A tenant's kubeconfig may never name
// a command. It names a profile, and can choose only the values of its parameters.

import { readFile } from 'node:fs/promises';
import { dirname, resolve, sep } from 'node:path';
import { z } from 'zod';
import { AllowList, bothOf } from '../../infra/net/allow-list.ts';
import { addressOf, isProxyUrl, PROXY_URL_RULE } from '../../infra/net/proxy.ts';
import type { ClusterConfig, ExecConfig } from '../../infra/kube/config.ts';
import { decode, parseYaml } from '../../infra/kube/yaml.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { checked } from './cluster-secret.ts';

const PLACEHOLDER = /\{(\w+)\}/g;
/** A value of this form cannot be a flag, a path, a URL or a list, whatever the operator's own pattern allows. */
const PLAIN_VALUE = /^(?!.*\.\.)[A-Za-z0-9][\w.-]*$/;

const profileSchema = z.strictObject({
  command: z.string().min(1),
  args: z.array(z.string()).default([]),
  env: z.record(z.string(), z.string()).default({}),
  apiVersion: z
    .enum(['client.authentication.k8s.io/v1', 'client.authentication.k8s.io/v1beta1'])
    .default('client.authentication.k8s.io/v1beta1'),
  tenants: z.array(z.string()).min(1),
  servers: z.array(z.string().transform(parseServer)).min(1),
  proxy: z.string().refine(isProxyUrl, PROXY_URL_RULE).optional(),
  parameters: z.record(z.string().regex(/^\w+$/), z.string()).default({}),
  sharedIdentity: z.boolean().default(false),
});

type Profile = z.infer<typeof profileSchema>;

/** A profile, filled in for one registration. */
export interface ProfileUse {
  exec: ExecConfig;
  proxyUrl: string | undefined;
  /** Throws unless the profile lists the server with its path. The result connects only where both lists allow. */
  confine(config: ClusterConfig, allowed: AllowList): ClusterConfig;
}

export class Profiles {
  readonly #byName: Map<string, Profile>;

  constructor(byName = new Map<string, Profile>()) {
    this.#byName = byName;
  }

  static async read(file: string): Promise<Profiles> {
    const place = `credential profiles ${file}`;
    const bytes = await readFile(file).catch((error: NodeJS.ErrnoException) => {
      throw new Error(`${place}: cannot be read (${error.code})`);
    });
    const schema = z.strictObject({ profiles: z.record(z.string(), profileSchema) });
    const value = await parseYaml(decode(bytes), place, { isStrict: true });
    const profiles = Object.entries(checked(schema, value, place).profiles);
    for (const [name, profile] of profiles) {
      try {
        checkProfile(profile);
      } catch (error) {
        throw new Error(`${place}: ${name}: ${messageOf(error)}`);
      }
      if (profile.command.includes(sep)) profile.command = resolve(dirname(file), profile.command);
    }
    return new Profiles(new Map(profiles));
  }

  /** A hint replaces a parameter that is not given. */
  use(
    name: string,
    tenant: string,
    given: Record<string, string> = {},
    hints: Record<string, string> = {},
  ): ProfileUse {
    const profile = this.#byName.get(name);
    // One message for both, so that a tenant learns nothing of the others' profiles.
    if (!profile?.tenants.some((allowed) => allowed === '*' || allowed === tenant)) {
      throw new Error(`there is no credential profile "${name}" for the tenant ${tenant}`);
    }
    const unknown = Object.keys(given).find((key) => !Object.hasOwn(profile.parameters, key));
    if (unknown !== undefined) throw new Error(`the profile ${name} has no parameter "${unknown}"`);
    const offered = new Map(Object.entries({ ...hints, ...given }));
    const values = new Map([['tenant', tenant]]);
    for (const [key, pattern] of Object.entries(profile.parameters)) {
      const value = offered.get(key);
      if (value === undefined) throw new Error(`the profile ${name} needs the parameter "${key}"`);
      if (!PLAIN_VALUE.test(value) || !anchored(pattern, tenant).test(value)) {
        throw new Error(`the parameter "${key}" has a value that the profile ${name} does not allow`);
      }
      values.set(key, value);
    }
    const fill = (text: string): string => text.replace(PLACEHOLDER, (_all, key: string) => values.get(key)!);
    const { apiVersion, command, args, env } = profile;
    const filledEnv = Object.fromEntries(Object.entries(env).map(([key, value]) => [key, fill(value)]));
    return {
      exec: { apiVersion, command, args: args.map(fill), env: filledEnv, provideClusterInfo: false },
      proxyUrl: profile.proxy,
      confine(config, allowed) {
        const title = `the credential profile ${name}`;
        const url = new URL(config.server);
        // A path can lead on to a tenant's own pod, through the API server's proxy.
        const listed = profile.servers.filter(({ path }) => matchesPath(fill(path), url.pathname));
        if (listed.length === 0)
          throw new Error(`the server's path ${url.pathname} is not allowed by ${title}`);
        const guard = bothOf(allowed, allowListOf(listed, tenant, title));
        const { host, port } = addressOf(url);
        guard.check(host, port);
        return { ...config, guard };
      },
    };
  }
}

function checkProfile(profile: Profile): void {
  const { command, args, env, parameters, tenants, servers, sharedIdentity } = profile;
  if (Object.hasOwn(parameters, 'tenant'))
    throw new Error('{tenant} is filled in, and cannot be a parameter');
  if (placeholdersIn([command]).length > 0) throw new Error('command must have no placeholder');
  const used = placeholdersIn([...args, ...Object.values(env)]);
  const unknown = [...used, ...placeholdersIn(servers.map(({ path }) => path))].find(
    (key) => key !== 'tenant' && !Object.hasOwn(parameters, key),
  );
  if (unknown) throw new Error(`{${unknown}} is not among its parameters`);
  for (const pattern of Object.values(parameters)) anchored(pattern, 'tenant');
  if (servers.some(({ address }) => /^\*(:|$)|\/0(\D|$)/.test(address))) {
    throw new Error('servers must not allow every address: a tenant could collect the token');
  }
  try {
    allowListOf(servers, 'tenant');
  } catch (error) {
    throw new Error(`servers ${messageOf(error)}`);
  }
  if ((tenants.length > 1 || tenants.includes('*')) && !used.includes('tenant') && !sharedIdentity) {
    throw new Error(
      "its tenants would share one identity, and could reach each other's clusters. " +
        'Put {tenant} in the argument or variable that picks the identity, or set sharedIdentity: true',
    );
  }
}

/** An entry of the allow-list, which stands for a server without a path, or an https URL. */
function parseServer(entry: string): { address: string; path: string } {
  const [, host, path = ''] = /^https:\/\/([^/]+)(.*?)\/*$/.exec(entry.trim()) ?? [];
  if (!host) return { address: entry.trim(), path };
  return { address: /:[\d-]+$/.test(host) ? host : `${host}:443`, path };
}

/** `*` stands for one plain segment. */
function matchesPath(pattern: string, path: string): boolean {
  const [wanted, given] = [pattern.split('/'), path.replace(/\/$/, '').split('/')];
  const matches = (part: string, index: number): boolean =>
    wanted[index] === '*' ? PLAIN_VALUE.test(part) : wanted[index] === part;
  return wanted.length === given.length && given.every(matches);
}

function allowListOf(servers: Profile['servers'], tenant: string, title?: string): AllowList {
  return new AllowList(
    servers.map(({ address }) => address.replaceAll('{tenant}', tenant)),
    title,
  );
}

function placeholdersIn(texts: string[]): string[] {
  return texts.flatMap((text) => [...text.matchAll(PLACEHOLDER)].map(([, key = '']) => key));
}

/** Matches a whole value. A tenant's name needs no escaping, because it is a DNS label. */
function anchored(pattern: string, tenant: string): RegExp {
  return new RegExp(`^(?:${pattern.replaceAll('{tenant}', tenant)})$`);
}
