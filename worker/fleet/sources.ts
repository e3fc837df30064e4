// Watches the places where registrations come from: the hub's Secrets, and the operator's kubeconfig. The hub itself is
// always one. While a source cannot be read, its registrations stay as they were last known.

import { stat } from 'node:fs/promises';
import { delimiter } from 'node:path';
import { Informer, type Transform } from '../../infra/kube/informer.ts';
import { readKubeconfig, selectContext } from '../../infra/kube/kubeconfig.ts';
import type { Collection, ResourceType } from '../../infra/kube/types.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Cluster } from '../model/cluster.ts';
import { Secret } from '../sdk/builtin.ts';
import { CLUSTER_ANNOTATION, TYPE_LABEL } from './cluster-secret.ts';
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
} from './registration.ts';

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
}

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
  /** The Secrets without credentials that hold the mode and options of the kubeconfig's clusters. */
  readonly #contextSecrets: Informer<SpecMetadata & { cluster: string }>;
  /** The kubeconfig's contexts by name. Undefined without `--all-contexts`, and until the first read. */
  #contexts: Map<string, Attempted<ClusterAccess>> | undefined;
  /** The last specs of the kubeconfig's clusters, by key. */
  #contextSpecs = new Map<string, RegistrationSpec>();

  constructor(deps: HubDeps) {
    const { home, systemNamespace, sources, tenants, allContexts, policy, signal } = deps;
    this.#deps = deps;
    const namespaces = tenants ? [...new Set([systemNamespace, ...tenants])] : [undefined];
    this.#secrets = sources.flatMap((source) =>
      namespaces.map((namespace) =>
        hubInformer<RegistrationSpec>(deps, collectionOf(source, namespace), async (object, previous) => {
          const secret = await fetchSecret(home.client, source, object, signal);
          return secret && withLastGood(await readSpec(source, secret, policy), previous);
        }),
      ),
    );
    this.#contextSecrets = hubInformer(deps, contextSecretsIn(systemNamespace), async ({ metadata }) => ({
      ...(await readMetadata(metadata)),
      cluster: metadata.annotations?.[CLUSTER_ANNOTATION] ?? metadata.name,
    }));
    if (allContexts !== undefined) void this.#pollKubeconfig(allContexts);
  }

  /** A listed tenant whose namespace or Role is gone must not hold up the others. */
  unready(): string | undefined {
    const needed = this.#secrets.filter(
      ({ isForbidden, collection }) => !(isForbidden && collection.namespace),
    );
    const reason = [this.#contextSecrets, ...needed].find(({ unready }) => unready)?.unready;
    const lacksContexts = this.#deps.allContexts !== undefined && !this.#contexts;
    return reason ?? (lacksContexts ? 'reading the kubeconfig' : undefined);
  }

  /** Whether a tenant's Secrets cannot be read just now, so that its specs may be out of date. */
  isStale(tenant: string): boolean {
    return [this.#contextSecrets, ...this.#secrets].some(
      ({ problem, collection }) => problem !== undefined && (collection.namespace ?? tenant) === tenant,
    );
  }

  /** Every spec, with the informer that its mode and options come from. */
  read(): Map<RegistrationSpec, Pick<Informer<unknown>, 'heardAt' | 'relist'>> {
    const { home, homeAccess } = this.#deps;
    const contexts = new Map(this.#contexts);
    const own = [this.#contextSpec(home.name, this.#hubAccess(contexts.get(homeAccess.config.name)), true)];
    contexts.delete(homeAccess.config.name);
    for (const [name, access] of contexts) own.push(this.#contextSpec(name, access, false));
    this.#contextSpecs = new Map(own.map((spec) => [spec.key, spec]));
    const specs: ReturnType<Sources['read']> = new Map(own.map((spec) => [spec, this.#contextSecrets]));
    for (const informer of this.#secrets) for (const spec of informer.values()) specs.set(spec, informer);
    return specs;
  }

  /** The hub takes new credentials and a new CA from the file, but stays at the address that this process began with. */
  #hubAccess(inFile: Attempted<ClusterAccess> | undefined): Attempted<ClusterAccess> {
    const value = this.#contextSpecs.get('hub')?.access ?? this.#deps.homeAccess;
    if (!inFile?.value || inFile.value.address === value.address) return inFile ?? { value };
    return { value, problem: "the hub's context now names another cluster; restart Longshore to move there" };
  }

  #contextSpec(name: string, access: Attempted<ClusterAccess>, isHub: boolean): RegistrationSpec {
    const { systemNamespace: tenant, home, homeAccess } = this.#deps;
    const [metadata = DEFAULTS] = this.#contextSecrets
      .values()
      .filter(({ cluster }) => cluster === name)
      .sort((a, b) => (a.secret!.name < b.secret!.name ? -1 : 1));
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

export function contextSecretsIn(namespace: string): Collection {
  return { type: Secret, namespace, labelSelector: `${TYPE_LABEL}=context`, metadataOnly: true };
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
