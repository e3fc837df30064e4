// Longshore's account in a member: a ServiceAccount with its roles, bindings and tokens. Every such object carries
// the account's label, so one kubectl command revokes them all.
import { randomBytes } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { isApiError } from '../../../infra/kube/errors.ts';
import { getObject, listAll, unlessForbidden } from '../../../infra/kube/reads.ts';
import type { KubeClient, KubeObject, Stored } from '../../../infra/kube/types.ts';
import { parseJson } from '../../../infra/primitives/json.ts';
import { pause } from '../../../infra/primitives/waiting.ts';
import {
  ACCOUNT_LABEL,
  type AccountRef,
  type AccountSpec,
  applyObject,
  FIELD_MANAGER,
  specSchema,
} from '../../manifests/account.ts';
import { describeExcess, rulesOf } from '../../manifests/missing-permissions.ts';
import { grantsOf, policyRules } from '../../manifests/policy-rules.ts';
import {
  ClusterRole,
  ClusterRoleBinding,
  Role,
  RoleBinding,
  Secret,
  ServiceAccount,
} from '../../sdk/builtin.ts';
import type { Kind, ObjectKey } from '../../sdk/kind.ts';
import { describeObject, shellWord } from '../output.ts';

/** Holds the `AccountSpec` as JSON. Existing accounts have it under this name. */
const SPEC_ANNOTATION = 'onboarding.longshore.dev/terms';
const OWNER_ANNOTATION = 'onboarding.longshore.dev/owner';
const PLACES_ANNOTATION = 'onboarding.longshore.dev/places';
/** Stands for the cluster scope among the places of an account's roles. */
const CLUSTER_WIDE = '*';
const KINDS: Kind[] = [ServiceAccount, ClusterRole, ClusterRoleBinding, Role, RoleBinding];
/** How long the member's token controller has to fill a Secret. */
const FILL_LIMIT_MS = 15_000;
const POLL_MS = 100;
/** An API server goes on accepting a token for 10 s after it last checked it. */
const TOKEN_CACHE_MS = 12_000;

type TokenLifetime = AccountSpec['tokenLifetime'];

/** Is told of each change that is made in a member, as a line for the user. */
export type OnChange = (line: string) => void;

export function revokeCommand(accounts: readonly string[], withAgent = false): string {
  const selector =
    accounts.length === 1 ? `${ACCOUNT_LABEL}=${accounts[0]}` : `${ACCOUNT_LABEL} in (${accounts.join()})`;
  const kinds = 'serviceaccounts,secrets,rolebindings,roles,clusterrolebindings,clusterroles';
  return `kubectl --context MEMBER delete ${withAgent ? 'deployments,services,' : ''}${kinds} -A -l ${shellWord(selector)}`;
}

/** A ServiceAccount in a member, with its roles and bindings. */
export class Account {
  /** Undefined for an account that is yet to be made. */
  readonly spec: AccountSpec | undefined;
  readonly #client: KubeClient;
  /** A digest of the hub's uid and the registration. Unlike the account's name, it outlasts a rotation of the CA. */
  readonly #owner: string;
  /** Where earlier runs, finished or not, may have left a role. */
  readonly #places: string[];

  private constructor(
    client: KubeClient,
    readonly ref: AccountRef,
    owner: string,
    annotations: Record<string, string>,
  ) {
    this.#client = client;
    this.#owner = owner;
    this.spec = specSchema.safeParse(parseJson(annotations[SPEC_ANNOTATION] ?? '')).data;
    this.#places = annotations[PLACES_ANNOTATION]?.split(',').filter(Boolean) ?? [];
  }

  static async read(client: KubeClient, ref: AccountRef, owner: string): Promise<Account> {
    const found = await getObject(client, ServiceAccount, ref);
    if (found && found.metadata.labels?.[ACCOUNT_LABEL] !== ref.name) {
      throw new Error(
        `The member has a ServiceAccount ${ref.namespace}/${ref.name} that \`cluster add\` did not make`,
      );
    }
    return new Account(client, ref, owner, found?.metadata.annotations ?? {});
  }

  /** The account, if the member says that `owner` made it. A tenant can edit its registration to name any account. */
  static async ownedBy(client: KubeClient, ref: AccountRef, owner: string): Promise<Account | undefined> {
    const found = await getObject(client, ServiceAccount, ref).catch(unlessForbidden);
    const annotations = found?.metadata.annotations;
    return annotations?.[OWNER_ANNOTATION] === owner
      ? new Account(client, ref, owner, annotations)
      : undefined;
  }

  /** What `rbacOf` generated, labelled as this account's and bound to the subjects of the spec too. */
  objectsOf(generated: readonly KubeObject[], spec: AccountSpec, places = placesOf(generated)): KubeObject[] {
    const subjects = spec.subjects.map((subject) => ({ apiGroup: Role.group, ...subject }));
    const annotations = {
      [OWNER_ANNOTATION]: this.#owner,
      [SPEC_ANNOTATION]: JSON.stringify(spec),
      [PLACES_ANNOTATION]: places.join(),
    };
    return generated.map((object) => ({
      ...object,
      ...('subjects' in object && { subjects: [...(object as RoleBinding).subjects!, ...subjects] }),
      metadata: {
        ...object.metadata,
        labels: { [ACCOUNT_LABEL]: this.ref.name },
        ...(object.kind === ServiceAccount.kind && { annotations }),
        ...(object.kind === ClusterRole.kind && {
          annotations: { [SPEC_ANNOTATION]: annotations[SPEC_ANNOTATION] },
        }),
      },
    }));
  }

  /**
   * Whether an administrator of the account's namespace, who can edit its spec, gains nothing beyond it by `generated`.
   * The ClusterRole has a copy of the spec, which is out of their reach.
   */
  async isVouchedFor(generated: readonly KubeObject[]): Promise<boolean> {
    const { namespace, name } = this.ref;
    if (placesOf(generated).every((place) => place === namespace)) return true;
    const role = await getObject(this.#client, ClusterRole, { name: `${namespace}:${name}` }).catch(
      unlessForbidden,
    );
    const copy = specSchema.safeParse(parseJson(role?.metadata.annotations?.[SPEC_ANNOTATION] ?? '')).data;
    return isDeepStrictEqual(copy, this.spec);
  }

  /** What `widen` would change, and with `narrows` then `narrow` too, as lines for the user. It only reads. */
  async differences(
    generated: readonly KubeObject[],
    spec: AccountSpec,
    narrows: boolean,
  ): Promise<string[]> {
    const lines: string[] = [];
    for (const object of this.objectsOf(generated, spec)) {
      const before = await getObject(this.#client, kindOf(object), object.metadata);
      const details = [
        ...describeExcess(object, before).map((line) => `  + ${line}`),
        ...(narrows ? describeExcess(before, object) : []).map((line) => `  - ${line}`),
      ];
      const isRebound = subjectsOf(before) !== subjectsOf(object);
      // Without this, the next run would go by the old functions.
      const isRespecified =
        narrows &&
        object.kind === ServiceAccount.kind &&
        !isDeepStrictEqual(this.spec?.functions, spec.functions);
      if (!before || details.length > 0 || isRebound || isRespecified)
        lines.push(`${before ? 'updated' : 'created'} ${describeObject(object)}`, ...details);
    }
    for (const { type, metadata } of narrows ? this.surplus(generated) : []) {
      if (await getObject(this.#client, type, metadata))
        lines.push(`deleted ${describeObject({ kind: type.kind, metadata })}`);
    }
    return lines;
  }

  /** What `generated` allows that neither `agreed` does nor the account's present roles, as lines for the user. */
  async gainsBeyond(generated: readonly KubeObject[], agreed: readonly KubeObject[]): Promise<string[]> {
    const lines: string[] = [];
    for (const object of generated) {
      const same = agreed.find((each) => describeObject(each) === describeObject(object));
      if (describeExcess(object, same).length === 0) continue;
      const before = await getObject(this.#client, kindOf(object), object.metadata);
      const held = { ...object, rules: [...rulesOf(same), ...rulesOf(before)] };
      lines.push(...describeExcess(object, held));
    }
    return lines;
  }

  /**
   * Ends every token of the account, also those that a holder has asked for and bound to no Secret. `widen` then makes
   * the ServiceAccount anew. That must wait, or a token that is still accepted could ask for one of the new account.
   */
  async revokeTokens(onChange: OnChange): Promise<void> {
    const { namespace, name } = this.ref;
    if (await deleteObject(this.#client, ServiceAccount, this.ref))
      onChange(`deleted ServiceAccount ${namespace}/${name}, which revokes all its tokens`);
    await pause(TOKEN_CACHE_MS);
  }

  /** Adds the permissions and takes none away, since the registration in force may still need them. */
  async widen(generated: readonly KubeObject[], spec: AccountSpec, onChange: OnChange): Promise<void> {
    const subjects = [...(this.spec?.subjects ?? []), ...spec.subjects];
    const distinct = [...new Map(subjects.map((subject) => [JSON.stringify(subject), subject])).values()];
    const places = [...new Set([...this.#places, ...placesOf(generated)])];
    for (const object of this.objectsOf(generated, { ...(this.spec ?? spec), subjects: distinct }, places)) {
      const before = await getObject(this.#client, kindOf(object), object.metadata);
      const rules = policyRules(grantsOf([...rulesOf(before), ...rulesOf(object)]));
      const after = await applyObject(this.#client, kindOf(object), {
        ...object,
        ...('rules' in object && { rules }),
      });
      if (!before) onChange(`created ${describeObject(object)}`);
      else if (after.metadata.resourceVersion !== before.metadata.resourceVersion) {
        onChange(`updated ${describeObject(object)}`);
      }
    }
  }

  /** Leaves exactly these permissions. */
  async narrow(generated: readonly KubeObject[], spec: AccountSpec, onChange: OnChange): Promise<void> {
    if (!this.spec) return;
    const [account, ...roles] = this.objectsOf(generated, spec);
    for (const object of roles) {
      const before = await getObject(this.#client, kindOf(object), object.metadata).catch(unlessForbidden);
      const after = await applyObject(this.#client, kindOf(object), object);
      if (after.metadata.resourceVersion !== before?.metadata.resourceVersion) {
        onChange(`narrowed ${describeObject(object)}`);
      }
    }
    for (const { type, metadata } of this.surplus(generated)) {
      if (await deleteObject(this.#client, type, metadata)) {
        onChange(`deleted ${describeObject({ kind: type.kind, metadata })}`);
      }
    }
    // The ServiceAccount comes last, because its annotation is the only record of where the old roles are.
    await applyObject(this.#client, ServiceAccount, account!);
  }

  /** The roles and bindings of earlier runs that `generated` has no more. */
  surplus(generated: readonly KubeObject[]): { type: Kind; metadata: ObjectKey }[] {
    const name = `${this.ref.namespace}:${this.ref.name}`;
    const wanted = placesOf(generated);
    return this.#places
      .filter((place) => !wanted.includes(place))
      .flatMap((place): { type: Kind; metadata: ObjectKey }[] =>
        place === CLUSTER_WIDE
          ? [ClusterRoleBinding, ClusterRole].map((type) => ({ type, metadata: { name } }))
          : [RoleBinding, Role].map((type) => ({ type, metadata: { name, namespace: place } })),
      );
  }
}

function placesOf(generated: readonly KubeObject[]): string[] {
  return generated
    .filter((object) => 'rules' in object)
    .map(({ metadata }) => metadata.namespace ?? CLUSTER_WIDE);
}

function subjectsOf(object: KubeObject | undefined): string {
  const subjects = (object as RoleBinding | undefined)?.subjects ?? [];
  return subjects
    .map(({ kind, namespace = '', name }) => `${kind} ${namespace} ${name}`)
    .sort()
    .join();
}

function kindOf(object: KubeObject): Kind {
  return KINDS.find(({ kind }) => kind === object.kind)!;
}

/** The member's Secret to bind a token to. Deleting that Secret revokes the token and its renewals. */
export function boundSecretOf({ namespace, name }: AccountRef, lifetime: TokenLifetime): Secret {
  const metadata = {
    namespace,
    name: `${name}-${randomBytes(4).toString('hex')}`,
    labels: { [ACCOUNT_LABEL]: name },
  };
  if (lifetime !== 'never') return Secret.of({ metadata });
  const annotations = { 'kubernetes.io/service-account.name': name };
  return Secret.of({ metadata: { ...metadata, annotations }, type: 'kubernetes.io/service-account-token' });
}

/** Creates the Secret, and a token that is bound to it. Its expiry, in epoch milliseconds, is the server's choice. */
export async function issueToken(
  client: KubeClient,
  account: AccountRef,
  boundSecret: Secret,
  lifetime: TokenLifetime,
): Promise<{ value: string; expiresAt: number | undefined }> {
  const { metadata } = await client.request<Stored<Secret>>({
    method: 'POST',
    type: Secret,
    namespace: account.namespace,
    query: { fieldManager: FIELD_MANAGER },
    body: boundSecret,
  });
  if (lifetime === 'never') return { value: await filledToken(client, boundSecret), expiresAt: undefined };

  const expirationSeconds = Math.round(lifetime / 1000);
  const boundObjectRef = { apiVersion: 'v1', kind: 'Secret', name: metadata.name, uid: metadata.uid };
  const { status } = await client.request<{ status: { token: string; expirationTimestamp: string } }>({
    method: 'POST',
    type: ServiceAccount,
    ...account,
    subresource: 'token',
    body: { spec: { expirationSeconds, boundObjectRef } },
  });
  return { value: status.token, expiresAt: Date.parse(status.expirationTimestamp) };
}

export async function listBoundSecrets(
  client: KubeClient,
  { namespace, name }: AccountRef,
): Promise<string[]> {
  const labelSelector = `${ACCOUNT_LABEL}=${name}`;
  const secrets = await listAll(client, { type: Secret, namespace, labelSelector, metadataOnly: true });
  return secrets.map(({ metadata }) => metadata.name);
}

export async function revokeToken(
  client: KubeClient,
  { namespace }: AccountRef,
  name: string,
  onChange: OnChange,
): Promise<void> {
  if (await deleteObject(client, Secret, { namespace, name })) {
    onChange(`deleted Secret ${namespace}/${name}, which revokes its token`);
  }
}

function filledToken(client: KubeClient, boundSecret: Secret): Promise<string> {
  return eventually(FILL_LIMIT_MS, async () => {
    const token = (await getObject(client, Secret, boundSecret.metadata))?.data?.token;
    if (token) return Buffer.from(token, 'base64').toString();
    throw new Error('This cluster does not fill token Secrets. Give --token-lifetime a duration');
  });
}

/** Whether there was such an object. */
async function deleteObject(
  client: KubeClient,
  type: Kind,
  { name, namespace }: ObjectKey,
): Promise<boolean> {
  try {
    await client.request({ method: 'DELETE', type, name, namespace });
    return true;
  } catch (error) {
    if (isApiError(error, 404)) return false;
    throw error;
  }
}

/** Repeats a step until it resolves. After `limitMs` its error stands. */
export async function eventually<T>(limitMs: number, step: () => Promise<T>): Promise<T> {
  const deadline = performance.now() + limitMs;
  for (let wait = POLL_MS; ; wait *= 1.5) {
    try {
      return await step();
    } catch (error) {
      if (performance.now() > deadline) throw error;
      await pause(wait);
    }
  }
}
