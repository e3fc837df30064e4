// Credential profiles: the login plugins that the operator lets registrations use. A tenant's kubeconfig may never name
// a command. It names a profile, and can choose only the values of its parameters.

import { readFile } from 'node:fs/promises';
import { dirname, resolve, sep } from 'node:path';
import { z } from 'zod';
import { AllowList } from '../../infra/net/allow-list.ts';
import type { ExecConfig } from '../../infra/kube/config.ts';
import { parseYaml } from '../../infra/kube/kubeconfig.ts';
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
  servers: z.array(z.string()).min(1),
  parameters: z.record(z.string().regex(/^\w+$/), z.string()).default({}),
  sharedIdentity: z.boolean().default(false),
});

type Profile = z.infer<typeof profileSchema>;

export class Profiles {
  readonly #byName: Map<string, Profile>;

  constructor(byName = new Map<string, Profile>()) {
    this.#byName = byName;
  }

  static async read(file: string): Promise<Profiles> {
    const place = `credential profiles ${file}`;
    const text = await readFile(file, 'utf8').catch((error: NodeJS.ErrnoException) => {
      throw new Error(`${place}: cannot be read (${error.code})`);
    });
    const schema = z.strictObject({ profiles: z.record(z.string(), profileSchema) });
    const profiles = Object.entries(checked(schema, await parseYaml(text, place), place).profiles);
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

  /** Gives the command, and the servers that may get its tokens. A hint replaces a parameter that is not given. */
  use(
    name: string,
    tenant: string,
    given: Record<string, string> = {},
    hints: Record<string, string> = {},
  ): { exec: ExecConfig; servers: AllowList } {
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
      servers: serversOf(profile, tenant, `the credential profile ${name}`),
    };
  }
}

function checkProfile(profile: Profile): void {
  const { command, args, env, parameters, tenants, servers, sharedIdentity } = profile;
  if (Object.hasOwn(parameters, 'tenant'))
    throw new Error('{tenant} is filled in, and cannot be a parameter');
  if (placeholdersIn([command]).length > 0) throw new Error('command must have no placeholder');
  const used = placeholdersIn([...args, ...Object.values(env)]);
  const unknown = used.find((key) => key !== 'tenant' && !Object.hasOwn(parameters, key));
  if (unknown) throw new Error(`{${unknown}} is not among its parameters`);
  for (const pattern of Object.values(parameters)) anchored(pattern, 'tenant');
  if (servers.some((server) => /^\*(:|$)|\/0(\D|$)/.test(server.trim()))) {
    throw new Error('servers must not allow every address: a tenant could collect the token');
  }
  try {
    serversOf(profile, 'tenant');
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

function serversOf({ servers }: Profile, tenant: string, title?: string): AllowList {
  return new AllowList(
    servers.map((server) => server.replaceAll('{tenant}', tenant)),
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
