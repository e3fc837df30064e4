import type { Informer } from '../../infra/kube/informer.ts';
import type { Stored } from '../../infra/kube/types.ts';
import { Secret } from '../sdk/builtin.ts';
import { CLUSTER_ANNOTATION, TYPE_LABEL } from './cluster-secret.ts';
import { attempt, refText, type Target } from './entry.ts';
import { type Following, hubInformer } from './following.ts';
import {
  type Directory,
  followRecords,
  type Installation,
  type Listed,
  type Listing,
  type StoredRecord,
} from './listing.ts';
import { type Policy, readTarget } from './secret-entries.ts';

export interface PoolOptions extends Installation {
  /** Holds the pool's own Secrets. */
  namespace: string;
  policy: Policy;
  home: Target;
}

interface PoolCredentials {
  cluster: string;
  secret: string;
  target: Target | undefined;
  problem: string | undefined;
}

/** The fleet of a pool that may not read the registrations: the records that others keep, and its own credentials. */
export class PoolDirectory implements Directory {
  readonly #options: PoolOptions;
  readonly #records: Informer<StoredRecord>;
  readonly #credentials: Informer<PoolCredentials>;

  constructor(options: PoolOptions, following: Following) {
    const { namespace, policy } = options;
    this.#options = options;
    this.#records = followRecords(following, options);
    const collection = { type: Secret, namespace, labelSelector: `${TYPE_LABEL}=pool-credentials` };
    this.#credentials = hubInformer<PoolCredentials>(following, collection, async (object, previous) => {
      const cluster = object.metadata.annotations?.[CLUSTER_ANNOTATION] ?? '';
      const [tenant = '', ...rest] = cluster.split('/');
      const ref = { tenant, name: rest.join('/') };
      const problems: string[] = [];
      const target = await attempt(problems, () =>
        readTarget('longshore', object as Stored<Secret>, ref, policy),
      );
      const lastGood = previous?.cluster === cluster ? previous.target : undefined;
      return { cluster, secret: object.metadata.name, target: target ?? lastGood, problem: problems[0] };
    });
  }

  /** The hub always has a record, so none at all means that nobody has written them yet. */
  unready(): string | undefined {
    const reason = this.#records.unready ?? this.#credentials.unready;
    if (reason || this.#records.values().length > 0) return reason;
    return 'the hub has no records of the fleet; start a watcher with --hub and the same --service-account';
  }

  read(): Listed[] {
    const sorted = this.#credentials.values().sort((a, b) => (a.secret < b.secret ? 1 : -1));
    const byCluster = new Map(sorted.map((each) => [each.cluster, each]));
    return this.#records.values().flatMap(({ record, heardAt }) => {
      if (!record) return [];
      return {
        ...this.#withCredentials(record.listing, byCluster.get(refText(record.listing.ref))),
        heardAt,
      };
    });
  }

  #withCredentials(listing: Listing, own: PoolCredentials | undefined): Omit<Listed, 'heardAt'> {
    if (listing.isHub || !listing.id)
      return { listing, target: listing.isHub ? this.#options.home : undefined };
    const refused = (problem: string): Omit<Listed, 'heardAt'> => ({
      listing: { ...listing, id: undefined, problem },
      target: undefined,
    });
    if (!own) return refused(`this pool has no credentials for it in ${this.#options.namespace}`);
    const problem = own.problem && `this pool's credentials: ${own.problem}`;
    if (!own.target) return refused(problem!);
    // The two Secrets cannot take a new CA at the same moment.
    if (own.target.site.address !== listing.address && own.target.place !== listing.place)
      return refused("this pool's credentials name another server");
    return { listing: { ...listing, problem: problem ?? listing.problem }, target: own.target };
  }
}
