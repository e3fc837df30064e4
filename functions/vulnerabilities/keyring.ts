// A workload's pull secrets, matched to an image as the kubelet's keyring does.
import { type Context, isApiError, isDnsSubdomain, type PodSpec, Secret, ServiceAccount, z } from 'longshore';
import { DOCKER_HUB, type Repository } from './reference.ts';

export interface Login {
  username: string;
  password: string;
  /** Set if it is not the workload's own. */
  isOperators?: boolean;
}

/** One entry of a pull secret. */
export interface KeyringEntry {
  /** The host may hold globs. */
  host: string;
  path: string;
  login: Login;
}

const MAX_HOST_LENGTH = 300;
const MAX_LOGINS = 10;

/** Go reads field names in any case, and some tools write them capitalised. */
function withLowerCaseFields(value: unknown): unknown {
  if (typeof value !== 'object' || value === null) return value ?? {};
  return Object.fromEntries(Object.entries(value).map(([name, field]) => [name.toLowerCase(), field]));
}

const text = z.string().nullish();
const Entry = z.preprocess(withLowerCaseFields, z.object({ username: text, password: text, auth: text }));
const Entries = z.record(z.string(), Entry);
const ConfigJson = z.preprocess(withLowerCaseFields, z.object({ auths: Entries.nullish() }));

/** The entries of a Secret of either pull type, or undefined if it is none or cannot be read. */
export function entriesOf({ type, data }: Secret): KeyringEntry[] | undefined {
  const decode = (key: string): unknown =>
    JSON.parse(new TextDecoder().decode(Buffer.from(data?.[key] ?? '', 'base64')));
  let entries: z.infer<typeof Entries>;
  try {
    if (type === 'kubernetes.io/dockercfg') entries = Entries.parse(decode('.dockercfg'));
    else if (type !== 'kubernetes.io/dockerconfigjson') return undefined;
    else entries = ConfigJson.parse(decode('.dockerconfigjson')).auths ?? {};
  } catch {
    // A parser's message would quote the secret.
    return undefined;
  }
  return entriesIn(entries);
}

/** From logins by address, as a Docker configuration has them. */
export function entriesIn(entries: z.infer<typeof Entries>): KeyringEntry[] {
  return Object.entries(entries).flatMap(([address, entry]) => {
    const [, host = '', fullPath = ''] = /^(?:https?:\/\/)?([^/?#]*)([^?#]*)/.exec(address)!;
    const path = fullPath.replace(/^\/v[12]\//, '/').replace(/^\/$/, '');
    const login = loginOf(entry);
    return login && host.length <= MAX_HOST_LENGTH ? [{ host, path, login }] : [];
  });
}

/** The logins to try for a repository, in the kubelet's order: by address backwards, then as the Secrets are listed. */
export function loginsFor(keyring: KeyringEntry[], { registry, path }: Repository): Login[] {
  const address = (entry: KeyringEntry): string => entry.host + entry.path;
  const matching = keyring
    .filter((entry) => `/${path}`.startsWith(entry.path) && hostMatches(entry.host, registry))
    .sort((a, b) => Number(address(a) < address(b)) - Number(address(a) > address(b)));
  const chosen =
    matching.length === 0 && registry === DOCKER_HUB
      ? keyring.filter((entry) => address(entry) === 'index.docker.io')
      : matching;
  return [...new Map(chosen.map(({ login }) => [JSON.stringify(login), login])).values()].slice(
    0,
    MAX_LOGINS,
  );
}

function loginOf({ username, password, auth }: z.infer<typeof Entry>): Login | undefined {
  if (!auth) return username || password ? { username: username ?? '', password: password ?? '' } : undefined;
  const pair = Buffer.from(auth, 'base64').toString();
  const colon = pair.indexOf(':');
  return colon < 0 ? undefined : { username: pair.slice(0, colon), password: pair.slice(colon + 1) };
}

export function hostMatches(pattern: string, host: string): boolean {
  const [wanted, actual] = [splitHost(pattern), splitHost(host)];
  return (
    wanted.port === actual.port &&
    wanted.labels.length === actual.labels.length &&
    wanted.labels.every((label, position) => labelMatches(label, actual.labels[position]!))
  );
}

function splitHost(host: string): { labels: string[]; port: string } {
  const [, name = '', port = ''] = /^(.*?)(?::(\d*))?$/s.exec(host)!;
  return { labels: name.split('.'), port };
}

/** No regular expression, since a tenant writes the pattern and could make one backtrack for hours. */
function labelMatches(pattern: string, label: string): boolean {
  const [first = '', ...rest] = pattern.split('*');
  const last = rest.pop();
  if (last === undefined) return pattern === label;
  let position = first.length;
  for (const piece of rest) {
    const found = label.indexOf(piece, position);
    if (found < 0) return false;
    position = found + piece.length;
  }
  return label.startsWith(first) && label.endsWith(last) && position <= label.length - last.length;
}

export interface Keyring {
  entries: KeyringEntry[];
  /** Names of the Secrets that are missing, forbidden or of no use. */
  unusable: string[];
}

const MAX_SECRETS = 50;

/** Treats an object that Longshore may not read as absent. */
export function unlessForbidden(error: unknown): undefined {
  if (!isApiError(error, 403)) throw error;
}

/** The Pod's own pull secrets, then its ServiceAccount's. */
export async function keyringOf(ctx: Context, spec: PodSpec): Promise<Keyring> {
  const account = await ctx.get(ServiceAccount, spec.serviceAccountName || 'default').catch(unlessForbidden);
  const listed = [...(spec.imagePullSecrets ?? []), ...(account?.imagePullSecrets ?? [])];
  const names = [...new Set(listed.map(({ name = '' }) => name))].filter(isDnsSubdomain);
  const keyring: Keyring = { entries: [], unusable: [] };
  for (const name of names.slice(0, MAX_SECRETS)) {
    const secret = await ctx.get(Secret, name).catch(unlessForbidden);
    const entries = secret && entriesOf(secret);
    if (entries) keyring.entries = keyring.entries.concat(entries);
    else keyring.unusable.push(name);
  }
  return keyring;
}
