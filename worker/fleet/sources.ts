// Watches the places where registrations come from: the hub's Secrets, and the operator's kubeconfig. The hub itself is
// always one. While a source cannot be read, its registrations stay as they were last known.

import { stat } from 'node:fs/promises';
import { delimiter } from 'node:path';
import { Informer, type Transform } from '../../infra/kube/informer.ts';
import { readKubeconfig, selectContext } from '../../infra/kube/kubeconfig.ts';
import type { Collection, ResourceType, Stored } from '../../infra/kube/types.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Cluster } from '../model/cluster.ts';
import { CLUSTER_ANNOTATION } from './cluster-secret.ts';
import { isOfContext, keyText, SettingsKeeper, settingsKeyOf, settingsSecretsIn } from './kept-settings.ts';
import {
  accessOf,
  type AccessPolicy,
  attempt,
  type Attempted,
  type ClusterAccess,
  collectionOf,
  fetchSecret,
  joinProblems,
  readMetadata,
  readSpec,
  type RegistrationSpec,
  type SecretSource,
  type SpecMetadata,
  withLastGood,
  withSettings,
} from './registration.ts';
import type { MayWrite } from './write-access.ts';

const POLL_MS = 500;
const HUB_LABEL = 'longshore.dev/hub';
const DEFAULTS: SpecMetadata = {
  secret: undefined,
  mode: 'active',
  options: { labels: {}, grants: [], limits: {} },
  problem: undefined,
};

/** What the parts of a live fleet share. It holds the hub's credentials, so classes keep it in a `#private` field. */
export interface HubDeps {
  /** The hub. Its namespaces apply to the other contexts too. */
  home: Cluster;
  homeAccess: ClusterAccess;
  systemNamespace: string;
  serviceAccount: string;
  /** Empty without `--hub`. */
  sources: readonly SecretSource[];
  /** Undefined for every namespace. */
  tenants: readonly string[] | undefined;
  /** The namespaces of pools with their own credentials, whose tokens this process renews. */
  pools: readonly string[] | undefined;
  /** The kubeconfig's paths, if all its contexts are members. */
  allContexts: string | undefined;
  policy: AccessPolicy;
  maxPerTenant: number;
  /** The kinds that the controllers use in members. Credentials must be able to list one of them. */
  kinds: readonly ResourceType[];
  /** A brief process writes no records. It verifies claims only where there are none, to settle a conflict. */
  isBrief: boolean | undefined;
  log: Logger;
  /** Aborts when the fleet is closed. */
  signal: AbortSignal;
  /** Has the fleet read its provider again soon. */
  changed: () => void;
  mayWrite: MayWrite;
}

type SourcedSpec = [RegistrationSpec, Pick<Informer<unknown>, 'heardAt' | 'relist'>[]];

export function hubInformer<T>(
  { home, log, signal, changed }: HubDeps,
  collection: Collection,
  transform: Transform<T>,
): Informer<T> {
  const { type, namespace } = collection;
  const title = `the hub's ${type.plural}${namespace ? ` in ${namespace}` : ''}`;
  return new Informer({
    client: home.client,
    collection: { ...collection, signal },
    title,
    transform,
    onChange: changed,
    onOutage(problem) {
      if (problem) log.warn({ problem }, 'The fleet stays as it was last known');
      else log.info(`Following ${title} again`);
    },
  });
}

export class Sources {
  readonly #deps: HubDeps;
  readonly #secrets: Informer<RegistrationSpec>[];
  /** The settings Secrets, by the namespace that is watched. */
  readonly #settings: Map<string | undefined, Informer<Stored['metadata']>>;
  readonly #keeper: SettingsKeeper;
  /** The settings Secrets of the last read, by `keyText`. */
  #storedKeys = new Set<string>();
  /** The last spec of each Secret, by key, with what it was made from. */
  #secretSpecs = new Map<string, { own: RegistrationSpec; inputs: string; spec: RegistrationSpec }>();
  /** The kubeconfig's contexts by name. Undefined without `--all-contexts`, and until the first read. */
  #contexts: Map<string, Attempted<ClusterAccess>> | undefined;
  /** The last specs of the kubeconfig's clusters, by key. */
  #contextSpecs = new Map<string, RegistrationSpec>();

  constructor(deps: HubDeps) {
    const { home, systemNamespace, sources, tenants, allContexts, policy, signal } = deps;
    this.#deps = deps;
    const namespaces = tenants ? [...new Set([systemNamespace, ...tenants])] : [undefined];
    this.#keeper = new SettingsKeeper(deps);
    this.#secrets = sources.flatMap((source) =>
      namespaces.map((namespace) =>
        hubInformer(deps, collectionOf(source, namespace), async (object) => {
          const secret = await fetchSecret(home.client, source, object, signal);
          if (!secret) return undefined;
          const spec = await readSpec(source, secret, policy);
          this.#keeper.note(secret.metadata);
          return spec;
        }),
      ),
    );
    this.#settings = new Map(
      (sources.length > 0 ? namespaces : [systemNamespace]).map((namespace) => [
        namespace,
        hubInformer<Stored['metadata']>(deps, settingsSecretsIn(namespace), ({ metadata }) => ({
          ...metadata,
          managedFields: undefined,
        })),
      ]),
    );
    if (allContexts !== undefined) void this.#pollKubeconfig(allContexts);
  }

  /** A listed tenant whose namespace or Role is gone must not hold up the others. */
  unready(): string | undefined {
    const needed = [...this.#settings.values(), ...this.#secrets].filter(
      ({ isForbidden, collection }) => !(isForbidden && collection.namespace),
    );
    const reason = [this.#settingsOf(this.#deps.systemNamespace), ...needed].find(
      ({ unready }) => unready,
    )?.unready;
    const lacksContexts = this.#deps.allContexts !== undefined && !this.#contexts;
    return reason ?? (lacksContexts ? 'reading the kubeconfig' : undefined);
  }

  /** Whether a tenant's Secrets cannot be read just now, so that its specs may be out of date. */
  isStale(tenant: string): boolean {
    return [...this.#settings.values(), ...this.#secrets].some(
      ({ problem, collection }) => problem !== undefined && (collection.namespace ?? tenant) === tenant,
    );
  }

  /** Every spec, with the informers that its mode and options come from. */
  read(): Map<RegistrationSpec, SourcedSpec[1]> {
    const { home, homeAccess, systemNamespace } = this.#deps;
    const contexts = new Map(this.#contexts);
    const system = this.#settingsOf(systemNamespace);
    const ofContexts = system
      .values()
      .filter((each) => each.namespace === systemNamespace && isOfContext(each));
    const hubAccess = this.#hubAccess(contexts.get(homeAccess.config.name));
    const own = [this.#contextSpec(home.name, hubAccess, true, ofContexts)];
    contexts.delete(homeAccess.config.name);
    for (const [name, access] of contexts) own.push(this.#contextSpec(name, access, false, ofContexts));
    this.#contextSpecs = new Map(own.map((spec) => [spec.key, spec]));
    return new Map([...own.map((spec): SourcedSpec => [spec, [system]]), ...this.#readSecrets()]);
  }

  #readSecrets(): SourcedSpec[] {
    const all = [...this.#settings.values()].flatMap((informer) => informer.values());
    const stored = new Map(all.map((metadata) => [keyText(metadata), metadata]));
    // A tenant's clusters wait for its settings, which may pause them.
    const found = this.#secrets.flatMap((informer) => {
      const settings = this.#settings.get(informer.collection.namespace)!;
      return settings.unready
        ? []
        : informer.values().map((spec): SourcedSpec => [spec, [informer, settings]]);
    });
    const registrations = found.map(([{ stated }]) => stated!.metadata);
    // A settings Secret that has been pruned is made again, from what the registration still states.
    for (const metadata of registrations) {
      const key = keyText(settingsKeyOf(metadata));
      if (this.#storedKeys.has(key) && !stored.has(key)) this.#keeper.note(metadata);
    }
    this.#storedKeys = new Set(stored.keys());
    this.#keeper.sync(new Set(registrations.map(keyText)), stored);
    const last = this.#secretSpecs;
    this.#secretSpecs = new Map();
    return found.map(([own, informers]) => {
      const { metadata } = own.stated!;
      const kept = stored.get(keyText(settingsKeyOf(metadata)));
      const pending = this.#keeper.pendingOf(metadata);
      const inputs = JSON.stringify([kept?.uid, kept?.resourceVersion, pending]);
      let known = last.get(own.key);
      if (known?.own !== own || known.inputs !== inputs) {
        const settings = { labels: kept?.labels, annotations: { ...kept?.annotations, ...pending } };
        known = { own, inputs, spec: withLastGood(withSettings(own, settings), known?.spec) };
      }
      this.#secretSpecs.set(own.key, known);
      return [known.spec, informers];
    });
  }

  #settingsOf(tenant: string): Informer<Stored['metadata']> {
    return (this.#settings.get(tenant) ?? this.#settings.get(undefined))!;
  }

  /** The hub takes new credentials and a new CA from the file, but stays at the address that this process began with. */
  #hubAccess(inFile: Attempted<ClusterAccess> | undefined): Attempted<ClusterAccess> {
    const value = this.#contextSpecs.get('hub')?.access ?? this.#deps.homeAccess;
    if (!inFile?.value || inFile.value.address === value.address) return inFile ?? { value };
    return { value, problem: "the hub's context now names another cluster; restart Longshore to move there" };
  }

  #contextSpec(
    name: string,
    access: Attempted<ClusterAccess>,
    isHub: boolean,
    secrets: Stored['metadata'][],
  ): RegistrationSpec {
    const { systemNamespace: tenant, home, homeAccess } = this.#deps;
    const [secret] = secrets
      .filter((each) => (each.annotations?.[CLUSTER_ANNOTATION] ?? each.name) === name)
      .sort((a, b) => (a.name < b.name ? -1 : 1));
    const metadata = secret ? readMetadata(secret) : DEFAULTS;
    const key = isHub ? 'hub' : `context ${name}`;
    const problem = joinProblems(access.problem, metadata.problem);
    const spec = withLastGood(
      {
        ...metadata,
        key,
        ref: { tenant, name },
        source: 'kubeconfig',
        isHub,
        createdAt: '',
        access: access.value,
        problem,
      },
      this.#contextSpecs.get(key),
    );
    if (isHub) spec.access ??= homeAccess;
    spec.options &&= {
      ...spec.options,
      labels: { ...spec.options.labels, ...(isHub && { [HUB_LABEL]: 'true' }) },
      namespaces: spec.options.namespaces ?? home.namespaces?.slice(),
    };
    return spec;
  }

  async #pollKubeconfig(paths: string): Promise<void> {
    const { signal, log, changed } = this.#deps;
    let seen = await fileVersionsOf(paths);
    let loaded: string | undefined;
    while (!signal.aborted) {
      const stamp = await fileVersionsOf(paths);
      // A file that is still changing may be half written.
      if (stamp === seen && stamp !== loaded) {
        loaded = stamp;
        this.#contexts = await readContexts(paths).catch((error: unknown) => {
          log.warn({ problem: messageOf(error) }, 'The contexts stay as they were last known');
          return this.#contexts ?? new Map();
        });
        changed();
      }
      seen = stamp;
      await pause(POLL_MS, signal);
    }
  }
}

async function readContexts(paths: string): Promise<Map<string, Attempted<ClusterAccess>>> {
  const kubeconfig = await readKubeconfig(paths);
  if (!kubeconfig?.contexts.size) throw new Error(`kubeconfig ${paths}: has no contexts`);
  const contexts = new Map<string, Attempted<ClusterAccess>>();
  for (const name of kubeconfig.contexts.keys()) {
    // The config is cloned, because a parsed string is a slice that would keep the whole file in memory.
    if (name)
      contexts.set(name, await attempt(() => accessOf(structuredClone(selectContext(kubeconfig, name)))));
  }
  return contexts;
}

async function fileVersionsOf(paths: string): Promise<string> {
  const files = await Promise.all(paths.split(delimiter).map((path) => stat(path).catch(() => {})));
  return files.map((file) => file?.isFile() && `${file.ino} ${file.size} ${file.mtimeMs}`).join();
}
