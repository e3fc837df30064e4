// The Kubernetes client: paths, verbs, paged lists, watches and discovery, over `RestClient`. Memory is bounded in
// bytes: a list page has a limit, and a watch is read no faster than it is consumed.

import { createHash, X509Certificate } from 'node:crypto';
import { ConnectionError } from '../net/errors.ts';
import type { HttpResponse } from '../net/exchange.ts';
import { encodeJson, isMapping, parseJson } from '../primitives/json.ts';
import { onAbort, type Signal } from '../primitives/waiting.ts';
import { inClientSpan } from '../telemetry/tracing.ts';
import type { ClusterConfig } from './config.ts';
import { isApiError } from './errors.ts';
import { type ClientOptions, RestClient, type RestRequest } from './rest-client.ts';
import type { ServiceRoute } from './service-connection.ts';
import { type Credential, readStoredCredential } from './stored-credential.ts';
import type {
  ApiRequest,
  Collection,
  KubeClient,
  ListPage,
  ResourceType,
  ServiceConnection,
  ServiceTarget,
  Stored,
  TypeQuery,
  WatchEvent,
} from './types.ts';
import { decodeWatch, MAX_VERSION_LENGTH, withType } from './watch-events.ts';

const JSON_TYPE = 'application/json';
export const PATCH_TYPES = {
  merge: 'application/merge-patch+json',
  apply: 'application/apply-patch+yaml',
  json: 'application/json-patch+json',
  strategic: 'application/strategic-merge-patch+json',
};
const FIRST_PAGE_SIZE = 500;
const MAX_PAGE_BYTES = 2 * 2 ** 20;
/** A page that is too long is asked for again with this many times fewer objects. */
const PAGE_DIVISOR = 8;
const PROBE_MS = 3000;
const SERVED_CACHE_MS = 60_000;
const UNSERVED_CACHE_MS = 3000;
/** An object's text can name a group, so there is no end to those that may be asked for. */
const MAX_CACHED_GROUPS = 500;
/** Without HTTP/2 pings only a watch's end shows that its connection lives, so watches are this many times shorter. */
const UNPINGED_WATCH_DIVISOR = 10;

/** An entry of discovery. The name is a plural, followed by any subresource. */
interface ServedResource {
  name: string;
  kind: string;
  namespaced: boolean;
}

/** Reads and checks the files that the config names. It sends no request and runs no plugin. */
export async function createClient(config: ClusterConfig, options: ClientOptions = {}): Promise<KubeClient> {
  return new Client(config, await readStoredCredential(config), options);
}

class Client extends RestClient implements KubeClient {
  readonly name: string;
  readonly identity: string;
  readonly #discovery = new Map<string, { askedAt: number; resources: Promise<ServedResource[]> }>();

  constructor(config: ClusterConfig, stored: Credential, options: ClientOptions) {
    super(config, stored, options);
    const { ca } = stored.tls;
    // The first certificate's bytes, so that a pod's ca.crt and a kubeconfig agree however their text is laid out.
    const digest = createHash('sha256').update(ca ? new X509Certificate(ca).raw : config.server);
    this.name = config.name;
    this.identity = digest.digest('hex').slice(0, 8);
  }

  async probe(fallback?: Pick<Collection, 'type' | 'namespace'>): Promise<void> {
    const ask = (path: string, accept: string): Promise<unknown> =>
      this.send({ ...readCall(path, accept, PROBE_MS), isProbe: true });
    try {
      await ask('/livez', '*/*');
    } catch (error) {
      if (!isApiError(error) || error.status === 401) throw error;
      // A proxy may hide the path, and RBAC may deny it.
      if (error.status < 500) return;
      if (!fallback) throw error;
      const path = resourcePath({ ...fallback, query: { limit: '1' } });
      await ask(path, metadataType('PartialObjectMetadataList')).catch(() => Promise.reject(error));
    }
  }

  /**
   * Each response names the uid of the priority level that served it. For `/livez` that is the built-in level `exempt`,
   * whoever asks, and its uid is made once for each cluster.
   */
  async uid(): Promise<string | undefined> {
    let uid: string | undefined;
    const onHeaders: RestRequest['onHeaders'] = (headers) => {
      uid = headers['x-kubernetes-pf-prioritylevel-uid']?.toString();
    };
    try {
      await this.send({ ...readCall('/livez', '*/*', PROBE_MS), isProbe: true, onHeaders });
    } catch (error) {
      const isHidden = isApiError(error) && error.status < 500 && !isApiError(error, 401, 429);
      if (!uid && !isHidden) throw error;
    }
    if (uid === '') throw new ConnectionError('broken', `${this.server} is still starting`);
    return uid;
  }

  async request<T = Stored>(request: ApiRequest): Promise<T> {
    const { method, type, name, subresource, body, patchType, signal, beforeSend } = request;
    if (method === 'PATCH' && !patchType) throw new TypeError('A PATCH needs a patchType');
    const bytes = body === undefined ? undefined : Buffer.from(serialise(body, patchType));
    const headers: RestRequest['headers'] = { accept: request.asText ? `${JSON_TYPE}, */*` : JSON_TYPE };
    if (bytes) {
      headers['content-type'] = method === 'PATCH' && patchType ? PATCH_TYPES[patchType] : JSON_TYPE;
      // Node would send the body of a DELETE with no length at all.
      headers['content-length'] = String(bytes.length);
    }
    const isRead = method === 'GET';
    const call: RestRequest = {
      method,
      path: resourcePath(request),
      headers,
      body: bytes,
      signal,
      beforeSend,
      deadlineMs: this.timeouts.request * (isRead && name === undefined ? 2 : 1),
      firstDeadlineMs: isRead && name !== undefined && !request.asText ? this.timeouts.silence : undefined,
      repeatable: isRepeatable(request),
      keeps429: subresource === 'eviction',
      hideValues: request.hideValues || (!isRead && type.group === '' && type.plural === 'secrets'),
    };
    const resource = subresource ? `${type.plural}/${subresource}` : type.plural;
    return this.#traced(resource, call, async (traced) => {
      const answer = await this.send(traced);
      return (request.asText ? answer.text : this.#decode(answer)) as T;
    });
  }

  async *list(collection: Collection, pageSize = Infinity): AsyncGenerator<ListPage> {
    const share = this.budget.share();
    let bytes = 0;
    try {
      for await (const page of this.#pages(collection, pageSize)) {
        if (collection.keepsPages) share.resize((bytes += page.bytes));
        yield page;
      }
    } finally {
      share.release();
    }
  }

  async *#pages(collection: Collection, pageSize: number): AsyncGenerator<ListPage> {
    let next: string | undefined;
    let version: string | undefined;
    // The server limits a page by count alone, so the count follows the size of the objects that it sends. Pages are
    // large, since for each the server may pass over all objects that remain.
    for (let limit = Math.min(FIRST_PAGE_SIZE, pageSize); ;) {
      const page = await this.#page(collection, limit, next).catch((error: unknown) => {
        // A list that outlasts a compaction would only do so again. client-go then asks for all objects in one page,
        // which has no bound in bytes.
        if (!isApiError(error, 410) || !error.continueToken) throw error;
        return this.#page(collection, limit, error.continueToken);
      });
      if (!page) {
        limit = Math.ceil(limit / PAGE_DIVISOR);
        continue;
      }
      const forHalfAPage = Math.floor((limit * MAX_PAGE_BYTES) / 2 / page.bytes);
      limit = Math.max(1, Math.min(forHalfAPage, 2 * limit, pageSize));
      next = page.next;
      page.resourceVersion = version ??= page.resourceVersion;
      yield page;
      if (!next) return;
    }
  }

  async *watch(
    collection: Collection,
    resourceVersion: string,
    onOpen?: () => void,
    onData?: (bytes: number) => Promise<void>,
  ): AsyncGenerator<WatchEvent[]> {
    const { type, metadataOnly, signal } = collection;
    const path = collectionPath(collection, { watch: 'true', allowWatchBookmarks: 'true', resourceVersion });
    const accept = metadataOnly ? metadataType('PartialObjectMetadata') : JSON_TYPE;
    let seconds = 0;
    // The server checks a credential only as a watch opens, so a revoked one would go on streaming.
    const { replaced } = this;
    const { stream } = await this.send({
      ...readCall(path, accept, this.timeouts.request, signal),
      watchPath: (isPinged) => {
        const leastMs = this.timeouts.watch / (isPinged ? 1 : UNPINGED_WATCH_DIVISOR);
        seconds = Math.ceil((leastMs * (1 + Math.random())) / 1000);
        return `${path}&timeoutSeconds=${seconds}`;
      },
    });
    if (!stream) throw new ConnectionError('broken', `${this.server} did not answer with a watch`);

    // Bookmarks are not promised, so only a wait that outlasts the watch itself proves that something is wrong.
    const idleMs = seconds * 1000 + this.timeouts.silence;
    const giveUp = (): void =>
      stream.cancel(new ConnectionError('silent', `A watch on ${this.server} was silent past its timeout`));
    const share = this.budget.share();
    let bytes = 0;
    const read = async (): Promise<Buffer | undefined> => {
      const idle = setTimeout(giveUp, idleMs);
      const chunk = await stream.read().finally(() => clearTimeout(idle));
      if (!chunk) return undefined;
      share.resize((bytes += chunk.length));
      await onData?.(bytes);
      return chunk;
    };
    const signals = [signal, this.closed, replaced];
    const stops = signals.map((each) => onAbort(each, (reason) => stream.cancel(reason)));
    try {
      for (const each of signals) each?.throwIfAborted();
      onOpen?.();
      for await (const batch of decodeWatch(read, type)) {
        for (const each of signals) each?.throwIfAborted();
        bytes = 0;
        yield batch;
        share.resize(0);
      }
    } catch (error) {
      if (!replaced.aborted || error !== replaced.reason) throw error;
    } finally {
      share.release();
      for (const stop of stops) stop();
      stream.cancel();
    }
  }

  async serves(type: ResourceType, subresource: string): Promise<boolean> {
    const wanted = subresource ? `${type.plural}/${subresource}` : type.plural;
    return (await this.#served(type, ({ name }) => name === wanted)) !== undefined;
  }

  async discover(wanted: TypeQuery): Promise<ResourceType | undefined> {
    const { group, version } = wanted;
    const found = await this.#served(wanted, ({ name, kind }) =>
      'plural' in wanted ? name === wanted.plural : kind === wanted.kind && !name.includes('/'),
    );
    return found && { group, version, kind: found.kind, plural: found.name, namespaced: found.namespaced };
  }

  async read(path: string, signal?: Signal): Promise<Record<string, unknown>> {
    return this.#decode(await this.send(readCall(path, JSON_TYPE, this.timeouts.request, signal)));
  }

  async connectService(target: ServiceTarget, closed: Signal): Promise<ServiceConnection> {
    const [{ PodConnection }, { PODS }, { PortForward, upgradeToPortForward }] = await Promise.all([
      import('./service-connection.ts'),
      import('./service-endpoints.ts'),
      import('./port-forward.ts'),
    ]);
    const forward: ServiceRoute['forward'] = async ({ pod: name, port }, deadlineMs, signal) => {
      const { namespace } = target;
      const query = { ports: String(port) };
      const path = resourcePath({ type: PODS, namespace, name, subresource: 'portforward', query });
      const call = { ...readCall(path, '*/*', deadlineMs, signal), upgrade: upgradeToPortForward };
      const { tunnel, status } = await this.#traced('pods/portforward', call, (traced) => this.send(traced));
      if (!(tunnel instanceof PortForward))
        throw new ConnectionError('broken', `${this.server} answered ${status}, and not with a port-forward`);
      for (const each of [signal, this.closed]) {
        tunnel.once(
          'close',
          onAbort(each, (reason) => tunnel.destroy(reason)),
        );
        if (each.aborted) tunnel.destroy(each.reason as Error);
      }
      return tunnel;
    };
    return new PodConnection({ client: this, budget: this.budget, forward }, target, closed);
  }

  async #served(
    type: Pick<ResourceType, 'group' | 'version'>,
    isWanted: (resource: ServedResource) => boolean,
  ): Promise<ServedResource | undefined> {
    const path = groupVersionPath(type);
    const cached = this.#discovery.get(path);
    if (cached) {
      const found = (await cached.resources).find(isWanted);
      const age = performance.now() - cached.askedAt;
      if (age < (found ? SERVED_CACHE_MS : UNSERVED_CACHE_MS)) return found;
    }
    let entry = this.#discovery.get(path);
    if (!entry || entry === cached) {
      if (this.#discovery.size >= MAX_CACHED_GROUPS) this.#discovery.clear();
      entry = { askedAt: performance.now(), resources: this.#resourcesAt(path) };
      this.#discovery.set(path, entry);
    }
    return (await entry.resources).find(isWanted);
  }

  /** One page of a list, or undefined if it is too long and a smaller `limit` could help. */
  async #page(
    collection: Collection,
    limit: number,
    from: string | undefined,
  ): Promise<(ListPage & { next: string | undefined }) | undefined> {
    const { type, metadataOnly, signal } = collection;
    const accept = metadataOnly ? metadataType('PartialObjectMetadataList') : JSON_TYPE;
    const path = collectionPath(collection, { limit: String(limit), continue: from });
    const call = readCall(path, accept, this.timeouts.request * 2, signal);
    if (limit > 1) call.maxBytes = MAX_PAGE_BYTES;
    const answer = await this.#traced(type.plural, call, (traced) => this.send(traced));
    if (answer.isTooLong) return undefined;
    const { metadata, items } = this.#decode(answer);
    // A body that is no list must not pass for an empty collection.
    if (
      !isMapping(metadata) ||
      JSON.stringify(metadata.resourceVersion ?? '').length > MAX_VERSION_LENGTH ||
      !(items === null || Array.isArray(items))
    ) {
      throw new ConnectionError('broken', `${this.server} did not answer with a list of ${type.plural}`);
    }
    return {
      items: ((items ?? []) as object[]).map((item) => withType(type, item)),
      resourceVersion: (metadata.resourceVersion as string | undefined) ?? '',
      bytes: Buffer.byteLength(answer.text),
      next: (metadata.continue as string | undefined) || undefined,
    };
  }

  async #resourcesAt(path: string): Promise<ServedResource[]> {
    try {
      const { resources } = await this.read(path);
      return (Array.isArray(resources) ? resources.filter(isMapping) : []).map((entry) => ({
        name: String(entry.name),
        kind: String(entry.kind),
        namespaced: entry.namespaced === true,
      }));
    } catch (error) {
      if (isApiError(error, 404)) return [];
      this.#discovery.delete(path);
      throw error;
    }
  }

  #traced<T>(resource: string, call: RestRequest, send: (call: RestRequest) => Promise<T>): Promise<T> {
    const { method, path, headers } = call;
    return inClientSpan(
      () => [`${method} ${resource}`, { 'http.request.method': method, 'url.path': path.split('?')[0] }],
      (traceparent) => send(traceparent ? { ...call, headers: { ...headers, traceparent } } : call),
    );
  }

  #decode({ status, text }: HttpResponse): Record<string, unknown> {
    const body = parseJson(text);
    if (isMapping(body)) return body;
    throw new ConnectionError('broken', `${this.server} answered ${status}, but not with a JSON object`);
  }
}

function readCall(path: string, accept: string, deadlineMs: number, signal?: Signal): RestRequest {
  return { method: 'GET', path, headers: { accept }, deadlineMs, signal, repeatable: true };
}

/** No plain JSON is offered as a second choice: a server that cannot leave the data out must refuse. */
function metadataType(kind: string): string {
  return `${JSON_TYPE};as=${kind};g=meta.k8s.io;v=v1`;
}

/** The server reads an apply patch as YAML, which forbids or folds some characters that JSON leaves bare. */
function serialise(body: unknown, patchType: ApiRequest['patchType']): string {
  const text = encodeJson(body);
  if (patchType !== 'apply') return text;
  return text.replace(
    /[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** A second create of a named object is refused, but a generated name or a JSON patch would take effect twice. */
function isRepeatable({ method, body, patchType, subresource }: ApiRequest): boolean {
  if (method !== 'POST') return patchType !== 'json';
  return (
    subresource === undefined && isMapping(body) && isMapping(body.metadata) && Boolean(body.metadata.name)
  );
}

function groupVersionPath({ group, version }: Pick<ResourceType, 'group' | 'version'>): string {
  const root = group ? `/apis/${segment(group, 'group')}` : '/api';
  return `${root}/${segment(version, 'version')}`;
}

function collectionPath(collection: Collection, query: ApiRequest['query']): string {
  const { type, namespace, labelSelector, fieldSelector } = collection;
  return resourcePath({ type, namespace, query: { labelSelector, fieldSelector, ...query } });
}

/** The namespace is ignored for a kind that has none. */
function resourcePath(
  target: Pick<ApiRequest, 'type' | 'namespace' | 'name' | 'subresource' | 'query'>,
): string {
  const { type, namespace, name, subresource, query } = target;
  let path = groupVersionPath(type);
  if (type.namespaced && namespace !== undefined) path += `/namespaces/${segment(namespace, 'namespace')}`;
  path += `/${segment(type.plural, 'plural')}`;
  if (name !== undefined) {
    if (type.namespaced && namespace === undefined) {
      throw new TypeError(`${type.kind} ${JSON.stringify(name)} needs a namespace`);
    }
    path += `/${segment(name, 'name')}`;
  }
  if (subresource !== undefined) {
    if (name === undefined) throw new TypeError(`The ${subresource} of a ${type.kind} needs a name`);
    path += `/${segment(subresource, 'subresource')}`;
  }
  let separator = '?';
  for (const [key, value] of Object.entries(query ?? {})) {
    if (value === undefined) continue;
    path += `${separator}${encodeURIComponent(key)}=${encodeURIComponent(value)}`;
    separator = '&';
  }
  return path;
}

/** The API server decodes a path before it splits it, so even an escaped slash would address something else. */
function segment(text: string, what: string): string {
  if (text === '' || text === '.' || text === '..' || text.includes('/') || /\p{Cs}/u.test(text)) {
    throw new TypeError(`${JSON.stringify(text)} is not a valid ${what}`);
  }
  return encodeURIComponent(text);
}
