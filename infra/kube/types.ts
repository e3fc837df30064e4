// The vocabulary of the Kubernetes API, and `KubeClient`, the interface through which all other code reaches a cluster.
// It holds types alone, so importing it loads nothing.

import type { Signal } from '../primitives/waiting.ts';
import type { ClusterConfig } from './config.ts';
import type { Limits } from './throttle.ts';

/** Where the API server serves one kind. The core group is `''`. */
export interface ResourceType {
  readonly group: string;
  readonly version: string;
  readonly kind: string;
  readonly plural: string;
  readonly namespaced: boolean;
}

export type TypeQuery = Pick<ResourceType, 'group' | 'version'> & ({ kind: string } | { plural: string });

/** A link from an object to the one whose deletion removes it. */
export interface OwnerReference {
  apiVersion: string;
  kind: string;
  name: string;
  uid: string;
  controller?: boolean;
  blockOwnerDeletion?: boolean;
}

/** The fields that one writer owns, as server-side apply records them. */
export interface ManagedFieldsEntry {
  manager?: string;
  operation?: string;
  subresource?: string;
  /** When the manager last changed a field. The mirror leaves it out. */
  time?: string;
  fieldsV1?: object;
}

/** The metadata of any object. Times are RFC 3339 text. */
export interface ObjectMeta {
  name: string;
  /** The start of a name that the API server completes as it creates the object. */
  generateName?: string;
  namespace?: string;
  uid?: string;
  resourceVersion?: string;
  generation?: number;
  creationTimestamp?: string;
  deletionTimestamp?: string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  finalizers?: string[];
  ownerReferences?: OwnerReference[];
  managedFields?: ManagedFieldsEntry[];
}

/** What every Kubernetes object has. */
export interface KubeObject {
  apiVersion: string;
  kind: string;
  metadata: ObjectMeta;
}

/** An object that came from a cluster, and so has an identity and a version. */
export type Stored<T extends KubeObject = KubeObject> = T & {
  metadata: { uid: string; resourceVersion: string };
};

export interface ApiRequest {
  method: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  type: ResourceType;
  namespace?: string;
  name?: string;
  subresource?: string;
  query?: Record<string, string | undefined>;
  /** Sent as JSON. */
  body?: unknown;
  /** Required with PATCH. */
  patchType?: 'merge' | 'apply' | 'json' | 'strategic';
  signal?: Signal;
  /**
   * Called last thing before the request goes on an open connection, after every wait (credentials, connecting,
   * a free connection, Retry-After) and again before each retry. If it throws, nothing is sent.
   */
  beforeSend?: () => number | void;
  /** Withholds any part of a refusal that could quote the object. Always so for a write of a Secret. */
  hideValues?: boolean;
  /** The answer is returned as text, as for a log. */
  asText?: boolean;
}

export interface Collection {
  type: ResourceType;
  /** Every namespace when absent. */
  namespace?: string;
  /** Ask for PartialObjectMetadata, so that the rest never leaves the API server. */
  metadataOnly?: boolean;
  /** The caller keeps each page until the list ends, so they count as one answer that is under way. */
  keepsPages?: boolean;
  labelSelector?: string;
  fieldSelector?: string;
  signal?: Signal;
}

export interface ListPage {
  /** With the `apiVersion` and `kind` of the collection's type. */
  items: Stored[];
  resourceVersion: string;
  /** As it was sent. */
  bytes: number;
}

export interface WatchEvent {
  type: 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK';
  /** With the `apiVersion` and `kind` of the collection's type. A bookmark has only a resourceVersion. */
  object: Stored;
}

/** A port of a Service, by its number or name. */
export interface ServiceTarget {
  namespace: string;
  name: string;
  port: number | string;
  tls?: { ca: string; servername?: string | false } | undefined;
}

/** An HTTP request to a Service, already checked. */
export interface ServiceCall {
  method: string;
  path: string;
  headers: Record<string, string>;
  body: Buffer | undefined;
  /** In milliseconds, from its turn to the end of the answer. */
  timeout: number;
  maxBytes: number;
  /** As for an `ApiRequest`. It makes the call a write, which is never sent twice. */
  beforeSend?: () => unknown;
}

export interface ServiceAnswer {
  status: number;
  text: string;
}

export interface ServiceConnection {
  /** Throws `ServiceUnavailableError` if the Service is at fault, and as any request does if the API server is. */
  request(call: ServiceCall): Promise<ServiceAnswer>;
}

export interface ClientUpdate {
  /** Another way to reach the same cluster. The client keeps its name and identity. */
  config?: ClusterConfig;
  /** Replaces the earlier ones whole. */
  limits?: Partial<Limits>;
}

/** One cluster's API server, over pooled connections. A refusal is thrown as `ApiError`. */
export interface KubeClient {
  /** The kubeconfig context, or `in-cluster`. */
  readonly name: string;
  readonly server: string;
  /** Eight hex digits that tell clusters of one name apart: a digest of the CA, else of the address. */
  readonly identity: string;
  /** Whether an agent sends its requests on. That carries no port-forward. */
  readonly isRelayed: boolean;
  /** For how long requests have been under way with no answer to any of them. */
  readonly unansweredMs: number;
  /** Requests under way go on. A new config ends the watches in good order. It changes nothing if it rejects. */
  update(update: ClientUpdate): Promise<void>;
  /**
   * Throws unless the server is live and accepts the credential. No limit delays it. A server that reports itself
   * unwell still passes if it can list `fallback`.
   */
  probe(fallback?: Pick<Collection, 'type' | 'namespace'>): Promise<void>;
  /**
   * Tells the cluster from every other for as long as its etcd lasts, and needs no permission. Undefined if API
   * Priority and Fairness is off, or a proxy hides it. Throws if there is no telling just now.
   */
  uid(): Promise<string | undefined>;
  request<T = Stored>(request: ApiRequest): Promise<T>;
  /**
   * A list, at least one page. A page has up to 2 MiB and any `pageSize` objects, or else a single object. The next
   * page is fetched only when asked for. If the list's version expires meanwhile, the remaining pages have newer
   * objects. They still carry the first page's version, so a watch from it misses no change.
   */
  list(collection: Collection, pageSize?: number): AsyncIterable<ListPage>;
  /**
   * One watch request with bookmarks. Yields what has arrived, in order and in bounded batches, and reads on only
   * when asked. Returns when the server ends the watch in good order. Throws when the connection breaks or goes
   * silent, and throws an ERROR event as `ApiError`. `onOpen` is called once the server has accepted the watch.
   * `onData` hears how many bytes have come since the last batch, and reading waits for what it returns.
   */
  watch(
    collection: Collection,
    resourceVersion: string,
    onOpen?: () => void,
    onData?: (bytes: number) => Promise<void>,
  ): AsyncIterable<WatchEvent[]>;
  /** Whether discovery lists the subresource. Cached for a few seconds when it does not, and longer when it does. */
  serves(type: ResourceType, subresource: string): Promise<boolean>;
  /** The kind that discovery lists under a name or a plural, if any. Cached as `serves` is. */
  discover(wanted: TypeQuery): Promise<ResourceType | undefined>;
  /** The JSON at a path that is no resource's, such as `/version`. */
  read(path: string, signal?: Signal): Promise<Record<string, unknown>>;
  /** Reaches a Service by port-forward, from the first request until `closed` aborts. */
  connectService(target: ServiceTarget, closed: Signal): Promise<ServiceConnection>;
  close(): Promise<void>;
}
