// The Secrets with a cluster's passwords, and the files of its file realm: users, roles and service tokens.
import { type Context, generationChanged, on, Secret, type Source, type Stored } from 'longshore';
import { parseAllDocuments, stringify } from 'yaml';
import {
  applyTokenHashes,
  byReference,
  clusterOf,
  NAMESPACE_LABEL,
  TOKEN_TYPE,
} from './kibana/association.ts';
import { Kibana } from './kibana/resource.ts';
import { CLUSTER_LABEL, clusterLabels, nameOf, TYPE_LABEL } from './names.ts';
import type { Elasticsearch } from './resource.ts';
import {
  cleaned,
  deletePublicSecrets,
  hashOf,
  randomText,
  saveSecret,
  type Texts,
  textsOf,
} from './secrets.ts';

const PASSWORD_LENGTH = 24;
export const OPERATOR = 'elastic-internal';
/** Each internal user's role. Longshore logs in as the first. ECK's Pods and Elastic's tools use the others. */
const INTERNAL_USERS: Texts = {
  [OPERATOR]: 'superuser',
  [`${OPERATOR}-probe`]: 'elastic_internal_probe_user',
  [`${OPERATOR}-pre-stop`]: 'elastic-internal_cluster_manage',
  [`${OPERATOR}-monitoring`]: 'remote_monitoring_collector',
  [`${OPERATOR}-diagnostics`]: 'elastic_internal_diagnostics',
};
const INTERNAL_ROLES = {
  elastic_internal_probe_user: { cluster: ['monitor'] },
  'elastic-internal_cluster_manage': { cluster: ['manage'] },
  elastic_internal_diagnostics: {
    cluster: ['monitor', 'read_ilm', 'monitor_snapshot'],
    indices: [
      { names: ['*'], privileges: ['monitor', 'view_index_metadata'], allow_restricted_indices: true },
    ],
  },
};
/** Printable ASCII, without what separates the fields of the realm's files or starts a comment there. */
const NAME = /^(?![# ])(?!.*([:,]| $))[ -~]+$/;

/** What goes into the files. Of two users or roles with one name, the later wins. */
interface Realm {
  hashes: Map<string, string>;
  /** A role and a user that has it. */
  grants: [string, string][];
  roles: Record<string, unknown>;
}

export const userIndexes = [byReference];

/** What the cluster's controller must watch for its Secrets. A Kibana's token names the cluster's namespace. */
export const userWatches: Source[] = [
  on(Kibana, { when: generationChanged, map: (kibana) => [clusterOf(kibana) ?? []].flat() }),
  on(Secret, {
    map: ({ metadata: { labels = {}, namespace } }) =>
      labels[CLUSTER_LABEL]
        ? [{ name: labels[CLUSTER_LABEL], namespace: labels[NAMESPACE_LABEL] ?? namespace }]
        : [],
  }),
];

/** Gives what had to be left out of the users' own Secrets. */
export async function applyUsers(es: Stored<Elasticsearch>, ctx: Context): Promise<string[]> {
  const { name: cluster, namespace, uid } = es.metadata;
  const { fileRealm = [], roles = [], disableElasticUser } = es.spec.auth ?? {};
  const name = nameOf(cluster, 'xpack-file-realm');
  const current = await ctx.get(Secret, name);
  const realm: Realm = { hashes: new Map(), grants: [], roles: { ...INTERNAL_ROLES } };
  const problems: string[] = [];

  // ECK made users and roles for its other kinds, such as Beats, which go on logging in after a takeover.
  const labelled = async (type: string): Promise<Texts[]> => {
    const selector = { matchLabels: { [CLUSTER_LABEL]: cluster, [TYPE_LABEL]: type } };
    return (await ctx.list(Secret, { namespace, selector })).map(textsOf);
  };
  for (const user of await labelled('user')) addUser(realm, user.name, user.passwordHash, user.userRoles);
  for (const [role, rules] of rolesIn(textsOf(current)['roles.yml']) ?? [])
    if (role.startsWith('eck_')) realm.roles[role] = rules;

  for (const [references, add] of [
    [roles, addRoles],
    [fileRealm, addUsers],
  ] as const) {
    for (const { secretName } of references) {
      if (!secretName) continue;
      const secret = await ctx.get(Secret, secretName);
      const problem = secret ? await add(realm, textsOf(secret), uid) : 'does not exist';
      if (problem) problems.push(`The Secret ${secretName} ${problem}`);
    }
  }

  await applyPasswords(es, 'internal-users', INTERNAL_USERS, realm, ctx);
  if (disableElasticUser || realm.hashes.has('elastic')) {
    const generated = nameOf(cluster, 'elastic-user');
    // A user may have made a Secret of this name, and listed it in `fileRealm`.
    if (!fileRealm.some(({ secretName }) => secretName === generated))
      await deletePublicSecrets(es, [generated], ctx);
  } else await applyPasswords(es, 'elastic-user', { elastic: 'superuser' }, realm, ctx);

  await applyTokenHashes(es, ctx);
  const tokens = (await labelled(TOKEN_TYPE)).map(({ name, hash }) => `${name}:${hash}`);
  const members = new Map<string, Set<string>>();
  for (const [role, user] of realm.grants)
    members.set(role, (members.get(role) ?? new Set<string>()).add(user));
  const data = {
    users: fileOf([...realm.hashes].map(([user, hash]) => `${user}:${hash}`)),
    users_roles: fileOf([...members].map(([role, users]) => `${role}:${[...users].sort().join()}`)),
    'roles.yml': stringify(realm.roles, {
      aliasDuplicateObjects: false,
      compat: 'yaml-1.1',
      sortMapEntries: true,
    }),
    service_tokens: fileOf(tokens.filter((line) => /^[\w/-]+:\S+$/.test(line))),
  };
  await saveSecret(ctx, es, current, { name, labels: clusterLabels(cluster), data });
  return problems;
}

/** Generates the passwords that the Secret lacks, and adds its users to the realm. */
async function applyPasswords(
  es: Stored<Elasticsearch>,
  suffix: 'internal-users' | 'elastic-user',
  roles: Texts,
  realm: Realm,
  ctx: Context,
): Promise<void> {
  const name = nameOf(es.metadata.name, suffix);
  const current = await ctx.get(Secret, name);
  const data = textsOf(current);
  for (const [user, role] of Object.entries(roles)) {
    if (!cleaned(data[user])) data[user] = randomText(PASSWORD_LENGTH);
    addUser(realm, user, await hashOf(cleaned(data[user]), es.metadata.uid + user), role);
  }
  const labels = clusterLabels(es.metadata.name);
  await saveSecret(ctx, es, current, { name, labels, data, isPublic: suffix === 'elastic-user' });
}

/** False if the user cannot be written to the files. */
function addUser(realm: Realm, name = '', hash = '', roles = ''): boolean {
  const given = listIn(roles);
  if (![name, ...given].every((each) => NAME.test(each)) || !/^[${]\S+$/.test(hash)) return false;
  realm.hashes.set(name, hash);
  for (const role of given) realm.grants.push([role, name]);
  return true;
}

/** Takes a basic-auth Secret, or the files that `elasticsearch-users` writes. A problem never quotes a line. */
async function addUsers(realm: Realm, data: Texts, uid: string): Promise<string | undefined> {
  const add = (name: string, hash: string, roles?: string): boolean =>
    !Object.hasOwn(INTERNAL_USERS, name) && addUser(realm, name, hash, roles);
  if (!('users' in data || 'users_roles' in data)) {
    const [name, password] = [data.username?.trim(), cleaned(data.password)];
    if (!name || !password) return 'needs the keys username and password, or users and users_roles';
    const isAdded = add(name, await hashOf(password, uid + name), data.roles);
    return isAdded ? undefined : 'has a reserved or invalid username, or an invalid role';
  }
  const wrong: string[] = [];
  for (const file of ['users', 'users_roles']) {
    for (const [index, line] of (data[file] ?? '').split('\n').entries()) {
      if (/^\s*(#|$)/.test(line)) continue;
      const [, name = '', value = ''] = /^([^:]*):([^:]*)$/.exec(line)?.map((part) => part.trim()) ?? [];
      const isRight = file === 'users' ? add(name, value) : NAME.test(name);
      if (!isRight) wrong.push(`line ${index + 1} of ${file}`);
      else if (file !== 'users') for (const user of listIn(value)) realm.grants.push([name, user]);
    }
  }
  return wrong[0] && `has an invalid entry or a reserved user in ${wrong.slice(0, 5).join(', ')}`;
}

function addRoles(realm: Realm, data: Texts): string | undefined {
  if (!('roles.yml' in data)) return 'has no key roles.yml';
  const roles = rolesIn(data['roles.yml']);
  Object.assign(realm.roles, Object.fromEntries(roles ?? []));
  return roles ? undefined : 'has a roles.yml that is not a YAML mapping of roles';
}

function rolesIn(text = ''): [string, unknown][] | undefined {
  const isMapping = (value: unknown): value is object => typeof value === 'object' && !Array.isArray(value);
  const documents = [...parseAllDocuments(text, { merge: true })];
  if (documents.some(({ errors }) => errors.length > 0)) return undefined;
  try {
    const values = documents.map((document): unknown => document.toJS() ?? {});
    const copies = JSON.parse(JSON.stringify(values)) as unknown[];
    return copies.every(isMapping) ? copies.flatMap((value) => Object.entries(value)) : undefined;
  } catch {
    // An alias has no anchor, contains itself, or expands too far.
    return undefined;
  }
}

const listIn = (text: string): string[] => text.split(/[,\n]/).flatMap((item) => item.trim() || []);
const fileOf = (lines: string[]): string =>
  lines
    .sort()
    .map((line) => `${line}\n`)
    .join('');
