import { createHash } from 'node:crypto';
import { z } from 'zod';
import { parseJson } from '../../../infra/primitives/json.ts';
import { getObject, unlessForbidden } from '../../../infra/kube/reads.ts';
import type { KubeClient, KubeObject } from '../../../infra/kube/types.ts';
import { policyRules } from '../../manifests/policy-rules.ts';
import type { ClusterRef } from '../../model/cluster.ts';
import { ClusterRole, ClusterRoleBinding, Role, RoleBinding, ServiceAccount } from '../../sdk/builtin.ts';
import type { Kind, ObjectKey } from '../../sdk/kind.ts';
import { describeObject } from '../dev/summary.ts';
import { shellWord } from '../output.ts';
import { applyObject, deleteObject } from './objects.ts';
import { grantsOf, rulesOf } from './permissions.ts';

/** On every object that is made for an account, with the account's name. */
export const ACCOUNT_LABEL = 'onboarding.longshore.dev/account';
const TERMS_ANNOTATION = 'onboarding.longshore.dev/terms';
const OWNER_ANNOTATION = 'onboarding.longshore.dev/owner';
const PLACES_ANNOTATION = 'onboarding.longshore.dev/places';
/** Stands for the cluster scope among the places of an account's roles. */
const CLUSTER_WIDE = '*';
const KINDS: Kind[] = [ServiceAccount, ClusterRole, ClusterRoleBinding, Role, RoleBinding];

const termsSchema = z.object({
  /** Only for a message. What a member names is never loaded. */
  functions: z.array(z.string()).optional(),
  controllers: z.array(z.string()),
  namespaces: z.array(z.string()).optional(),
  installCrds: z.boolean().optional(),
  subjects: z.array(z.object({ kind: z.enum(['User', 'Group']), name: z.string() })),
  tokenLifetime: z.union([z.number(), z.literal('never')]),
});

/**
 * What an account was made for. It is kept in the member: a tenant can edit its registration, and must not thereby
 * widen what the next rotation grants.
 */
export type Terms = z.infer<typeof termsSchema>;

export interface AccountRef {
  namespace: string;
  name: string;
}

/** Says what has been done to a cluster. */
export type Report = (line: string) => void;

/** Differs for each hub, tenant, cluster name and pool, so that no two registrations share an account. */
export function accountName(hubIdentity: string, { tenant, name }: ClusterRef, pool?: string): string {
  const digest = createHash('sha256')
    .update(JSON.stringify([hubIdentity, tenant, name, pool]))
    .digest('hex');
  const readable = [tenant, name, pool]
    .join('-')
    .replace(/[^a-z\d]+/g, '-')
    .slice(0, 40)
    .replace(/-+$/, '');
  return `longshore-${readable}-${digest.slice(0, 10)}`;
}

export function revokeCommand(accounts: readonly string[]): string {
  const selector =
    accounts.length === 1 ? `${ACCOUNT_LABEL}=${accounts[0]}` : `${ACCOUNT_LABEL} in (${accounts.join()})`;
  const kinds = 'serviceaccounts,secrets,rolebindings,roles,clusterrolebindings,clusterroles';
  return `kubectl --context MEMBER delete ${kinds} -A -l ${shellWord(selector)}`;
}

/** A ServiceAccount in a member, with its roles and bindings. */
export class Account {
  readonly ref: AccountRef;
  /** Undefined for an account that is yet to be made. */
  readonly terms: Terms | undefined;
  readonly #client: KubeClient;
  /** Stands for the registration, as the name does, but outlasts the hub's CA. */
  readonly #owner: string;
  /** Where earlier runs, finished or not, may have left a role. */
  readonly #places: string[];

  private constructor(
    client: KubeClient,
    ref: AccountRef,
    owner: string,
    annotations: Record<string, string>,
  ) {
    this.#client = client;
    this.#owner = owner;
    this.ref = ref;
    this.terms = termsSchema.safeParse(parseJson(annotations[TERMS_ANNOTATION] ?? '')).data;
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

  /** Undefined unless the member says that it is `owner`'s, since a tenant can have its registration name any. */
  static async ownedBy(client: KubeClient, ref: AccountRef, owner: string): Promise<Account | undefined> {
    const found = await getObject(client, ServiceAccount, ref).catch(unlessForbidden);
    const annotations = found?.metadata.annotations;
    return annotations?.[OWNER_ANNOTATION] === owner
      ? new Account(client, ref, owner, annotations)
      : undefined;
  }

  /** What `rbacOf` generated, labelled as this account's and bound to the subjects of the terms too. */
  objectsOf(generated: readonly KubeObject[], terms: Terms, places = placesOf(generated)): KubeObject[] {
    const subjects = terms.subjects.map((subject) => ({ apiGroup: Role.group, ...subject }));
    const annotations = {
      [OWNER_ANNOTATION]: this.#owner,
      [TERMS_ANNOTATION]: JSON.stringify(terms),
      [PLACES_ANNOTATION]: places.join(),
    };
    return generated.map((object) => ({
      ...object,
      ...('subjects' in object && { subjects: [...(object as RoleBinding).subjects!, ...subjects] }),
      metadata: {
        ...object.metadata,
        labels: { [ACCOUNT_LABEL]: this.ref.name },
        ...(object.kind === ServiceAccount.kind && { annotations }),
      },
    }));
  }

  /** Adds the permissions and takes none away, since the registration in force may still need them. */
  async widen(generated: readonly KubeObject[], terms: Terms, report: Report): Promise<void> {
    const subjects = [...(this.terms?.subjects ?? []), ...terms.subjects];
    const distinct = [...new Map(subjects.map((subject) => [JSON.stringify(subject), subject])).values()];
    const places = [...new Set([...this.#places, ...placesOf(generated)])];
    for (const object of this.objectsOf(
      generated,
      { ...(this.terms ?? terms), subjects: distinct },
      places,
    )) {
      const before = await getObject(this.#client, kindOf(object), object.metadata);
      const rules = policyRules(grantsOf([...rulesOf(before), ...rulesOf(object)]));
      const after = await applyObject(this.#client, kindOf(object), {
        ...object,
        ...('rules' in object && { rules }),
      });
      if (!before) report(`created ${describeObject(object)}`);
      else if (after.metadata.resourceVersion !== before.metadata.resourceVersion) {
        report(`updated ${describeObject(object)}`);
      }
    }
  }

  /** Leaves exactly these permissions. */
  async narrow(generated: readonly KubeObject[], terms: Terms, report: Report): Promise<void> {
    if (!this.terms) return;
    const [account, ...roles] = this.objectsOf(generated, terms);
    for (const object of roles) {
      const before = await getObject(this.#client, kindOf(object), object.metadata).catch(unlessForbidden);
      const after = await applyObject(this.#client, kindOf(object), object);
      if (after.metadata.resourceVersion !== before?.metadata.resourceVersion) {
        report(`narrowed ${describeObject(object)}`);
      }
    }
    for (const { type, metadata } of this.surplus(generated)) {
      if (await deleteObject(this.#client, type, metadata)) {
        report(`deleted ${describeObject({ kind: type.kind, metadata })}`);
      }
    }
    // Last, as it forgets the places that are given up.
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

function kindOf(object: KubeObject): Kind {
  return KINDS.find(({ kind }) => kind === object.kind)!;
}
