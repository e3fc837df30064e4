import type { Informer } from '../../infra/kube/informer.ts';
import { getObject } from '../../infra/kube/reads.ts';
import type { Stored } from '../../infra/kube/types.ts';
import { Secret } from '../sdk/builtin.ts';
import {
  CLUSTER_ANNOTATION,
  HUB_LABEL,
  readMode,
  readTerms,
  type RegistrationSpec,
  TYPE_LABEL,
} from './cluster-secret.ts';
import { type Context, Contexts } from './contexts.ts';
import { attempt, type Entry, type Target, withLastGood } from './entry.ts';
import { type Following, hubInformer } from './following.ts';
import {
  collectionOf,
  isRegistration,
  type Policy,
  readConsent,
  readEntry,
  type SecretSource,
} from './secret-entries.ts';

export interface SourceOptions {
  systemNamespace: string;
  /** Empty without `--hub`. */
  sources: readonly SecretSource[];
  /** Undefined for every namespace. */
  tenants: readonly string[] | undefined;
  policy: Policy;
  /** The hub as a member. Its `context` is its name in the kubeconfig. */
  home: { name: string; context: string; target: Target };
  /** The kubeconfig's paths, if all its contexts are members. */
  allContexts: string | undefined;
  /** Of the hub and the contexts. */
  namespaces: readonly string[] | undefined;
}

/** What a credential-less Secret says about a kubeconfig's cluster. */
type ContextSettings = Pick<Entry, 'secret' | 'mode' | 'terms' | 'problem' | 'consent'> & { cluster: string };

/** Every registration that the hub's Secrets and the kubeconfig hold. */
export class Sources {
  readonly #options: SourceOptions;
  readonly #following: Following;
  readonly #secrets: Informer<Entry>[];
  readonly #settings: Informer<ContextSettings>;
  readonly #contexts: Contexts | undefined;
  #own = new Map<string, Entry>();

  constructor(options: SourceOptions, following: Following) {
    const { systemNamespace, sources, tenants, allContexts } = options;
    this.#options = options;
    this.#following = following;
    const namespaces = tenants ? [...new Set([systemNamespace, ...tenants])] : [undefined];
    this.#secrets = sources.flatMap((source) =>
      namespaces.map((namespace) =>
        hubInformer<Entry>(following, collectionOf(source, namespace), (object, previous) =>
          this.#readSecret(source, object, previous),
        ),
      ),
    );
    const settings = { type: Secret, namespace: systemNamespace, labelSelector: `${TYPE_LABEL}=context` };
    this.#settings = hubInformer(following, { ...settings, metadataOnly: true }, ({ metadata }) =>
      readSettings(metadata),
    );
    this.#contexts = allContexts === undefined ? undefined : new Contexts(allContexts, following);
  }

  /** A listed tenant whose namespace or Role is gone must not hold up the others. */
  unready(): string | undefined {
    const needed = this.#secrets.filter(
      ({ isForbidden, collection }) => !(isForbidden && collection.namespace),
    );
    const reason = [this.#settings, ...needed].find(({ unready }) => unready)?.unready;
    return reason ?? (this.#contexts && !this.#contexts.byName ? 'reading the kubeconfig' : undefined);
  }

  /** Whether what is known of a tenant may be out of date. */
  isUnsure(tenant: string): boolean {
    return [this.#settings, ...this.#secrets].some(
      ({ problem, collection }) => problem !== undefined && (collection.namespace ?? tenant) === tenant,
    );
  }

  /** Where an entry's mode and terms come from. */
  informerOf({ source, ref }: Entry): Pick<Informer<unknown>, 'heardAt' | 'relist'> {
    const { labelSelector } =
      source === 'kubeconfig' ? this.#settings.collection : collectionOf(source, undefined);
    return [this.#settings, ...this.#secrets].find(
      ({ collection }) =>
        collection.labelSelector === labelSelector && (collection.namespace ?? ref.tenant) === ref.tenant,
    )!;
  }

  entries(): Entry[] {
    const { home } = this.#options;
    const contexts = new Map(this.#contexts?.byName);
    const own = [this.#ownEntry(home.name, this.#homeContext(contexts.get(home.context)), true)];
    contexts.delete(home.context);
    for (const [name, context] of contexts) own.push(this.#ownEntry(name, context, false));
    this.#own = new Map(own.map((entry) => [entry.key, entry]));
    return [...own, ...this.#secrets.flatMap((informer) => informer.values())];
  }

  /** The hub takes new credentials and a new CA from the file, but stays at the address that this process started with. */
  #homeContext(inFile: Context | undefined): Context {
    const { target } = this.#own.get('hub') ?? this.#options.home;
    if (!inFile?.target || inFile.target.site.address === target?.site.address)
      return inFile ?? { target, problem: undefined };
    return {
      target,
      problem: "the hub's context now names another cluster; restart Longshore to move there",
    };
  }

  #ownEntry(name: string, context: Context, isHub: boolean): Entry {
    const { systemNamespace: tenant, namespaces, home } = this.#options;
    const [settings] = this.#settings
      .values()
      .filter(({ cluster }) => cluster === name)
      .sort((a, b) => (a.secret!.name < b.secret!.name ? -1 : 1));
    const given = settings ? settings.terms : { labels: {}, grants: [], limits: {} };
    const marked = (labels: RegistrationSpec['labels']): RegistrationSpec['labels'] => ({
      ...labels,
      ...(isHub && { [HUB_LABEL]: 'true' }),
    });
    const { labels, grants } = settings?.consent ?? {};
    const terms: RegistrationSpec | undefined = given && {
      ...given,
      labels: marked(given.labels),
      namespaces: given.namespaces ?? (namespaces && [...namespaces]),
    };
    const entry: Entry = {
      key: isHub ? 'hub' : `context ${name}`,
      ref: { tenant, name },
      source: 'kubeconfig',
      isHub,
      secret: settings?.secret,
      createdAt: '',
      mode: settings?.mode ?? 'active',
      terms,
      target: context.target,
      problem: [context.problem, settings?.problem].filter(Boolean).join('; ') || undefined,
      consent: { labels: labels && marked(labels), grants },
    };
    const merged = withLastGood(entry, this.#own.get(entry.key));
    return isHub ? { ...merged, target: merged.target ?? home.target } : merged;
  }

  async #readSecret(
    source: SecretSource,
    object: Stored,
    previous: Entry | undefined,
  ): Promise<Entry | undefined> {
    if (!isRegistration(source, object.metadata)) return undefined;
    const { hub, signal } = this.#following;
    const secret =
      source === 'capi' ? await getObject(hub, Secret, object.metadata, signal) : (object as Stored<Secret>);
    if (secret?.metadata.uid !== object.metadata.uid) return undefined;
    return withLastGood(await readEntry(source, secret, this.#options.policy), previous);
  }
}

async function readSettings(metadata: Stored['metadata']): Promise<ContextSettings> {
  const { name, uid, resourceVersion: version, annotations } = metadata;
  const { mode, problem } = readMode(metadata);
  const problems = problem ? [problem] : [];
  const terms = await attempt(problems, () => readTerms(metadata));
  const cluster = annotations?.[CLUSTER_ANNOTATION] ?? name;
  return {
    cluster,
    secret: { name, uid, version },
    mode,
    terms,
    problem: problems.join('; ') || undefined,
    consent: await readConsent(metadata),
  };
}
