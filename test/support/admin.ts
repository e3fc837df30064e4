import type { IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import { Agent, request, type RequestOptions } from 'node:https';
import { text } from 'node:stream/consumers';
import type { ControlPlane } from '../../infra/sandbox/control-plane.ts';
import { until } from './until.ts';

/** A `Kind` of the SDK, or any object of that kind. */
export interface KindName {
  apiVersion: string;
  kind: string;
}

const APPLY = 'application/apply-patch+yaml';
const MERGE = 'application/merge-patch+json';

/** The TLS options and the Authorization header that the official client makes of the plane's access. */
async function requestOptionsOf({ server, caFile, adminToken }: ControlPlane): Promise<RequestOptions> {
  // The library takes 0.75 s to load, so only a process that makes a request pays for it.
  const { KubeConfig } = await import('@kubernetes/client-node');
  const kubeconfig = new KubeConfig();
  kubeconfig.loadFromClusterAndUser(
    { name: 'sandbox', server, caFile, skipTLSVerify: false },
    { name: 'admin', token: adminToken },
  );
  const options: RequestOptions = {};
  await kubeconfig.applyToHTTPSOptions(options);
  return options;
}

/**
 * The cluster's administrator. It stands on `@kubernetes/client-node` and shares no code with Longshore's client, so it
 * can judge that client's work. It does not use the library's generated clients, which make a TLS handshake for each
 * request, and convert objects to models, so that a test would not see what the server holds.
 *
 * A key is `name` or `namespace/name`. A refusal is thrown with its `status`.
 */
export class Admin {
  private readonly plane: ControlPlane;
  private readonly agent = new Agent({ keepAlive: true, maxSockets: 16 });
  private readonly plurals = new Map<string, string>();
  private options: Promise<RequestOptions> | undefined;

  constructor(plane: ControlPlane) {
    this.plane = plane;
  }

  /** A body is sent as JSON, or as it is if it is a Buffer. */
  async request(
    method: string,
    path: string,
    body?: unknown,
    contentType = 'application/json',
  ): Promise<any> {
    const options = await (this.options ??= requestOptionsOf(this.plane));
    const headers = {
      ...(options.headers as OutgoingHttpHeaders),
      'content-type': contentType,
      'user-agent': 'test-admin',
      // Node would send the body of a DELETE without saying so.
      ...(method === 'DELETE' && body !== undefined && { 'transfer-encoding': 'chunked' }),
    };
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      request(this.plane.server + path, { ...options, method, headers, agent: this.agent }, resolve)
        .on('error', reject)
        .end(body === undefined || Buffer.isBuffer(body) ? body : JSON.stringify(body));
    });
    const [status, answer] = [response.statusCode ?? 0, await text(response)];
    if (status < 300) return JSON.parse(answer);
    throw Object.assign(new Error(`${method} ${path}: ${status} ${answer}`), { status });
  }

  /** A forced server-side apply. A CRD is served by the time this resolves. */
  async apply(object: any, manager = 'test-admin'): Promise<any> {
    const { namespace, name } = object.metadata;
    const path = await this.path(object, namespace, name);
    const stored = await this.request('PATCH', `${path}?force=true&fieldManager=${manager}`, object, APPLY);
    if (object.kind === 'CustomResourceDefinition') {
      const { group, versions, names } = object.spec;
      const kind = { apiVersion: `${group}/${versions[0].name}`, kind: names.kind };
      await until(() => this.list(kind));
    }
    return stored;
  }

  async create(object: any): Promise<any> {
    return this.request('POST', await this.path(object, object.metadata.namespace), object);
  }

  async createNamespace(name: string, labels?: Record<string, string>): Promise<any> {
    return this.apply({ apiVersion: 'v1', kind: 'Namespace', metadata: { name, labels } });
  }

  /** Undefined if there is no such object. */
  async get(kind: KindName, key: string): Promise<any> {
    return this.request('GET', await this.pathOfKey(kind, key)).catch(unlessNotFound);
  }

  async list(kind: KindName, options: { namespace?: string; labelSelector?: string } = {}): Promise<any[]> {
    const query = new URLSearchParams({ labelSelector: options.labelSelector ?? '' });
    const { items } = await this.request('GET', `${await this.path(kind, options.namespace)}?${query}`);
    return items.map((item: object) => ({ apiVersion: kind.apiVersion, kind: kind.kind, ...item }));
  }

  /** A JSON merge patch. */
  async patch(kind: KindName, key: string, patch: object, subresource?: string): Promise<any> {
    const path = (await this.pathOfKey(kind, key)) + (subresource ? `/${subresource}` : '');
    return this.request('PATCH', path, patch, MERGE);
  }

  /** Does nothing if there is no such object, and does not wait for finalizers. */
  async delete(kind: KindName, key: string): Promise<void> {
    await this.request('DELETE', await this.pathOfKey(kind, key)).catch(unlessNotFound);
  }

  close(): void {
    this.agent.destroy();
  }

  private pathOfKey(kind: KindName, key: string): Promise<string> {
    const [name, namespace] = key.split('/').reverse();
    return this.path(kind, namespace, name);
  }

  private async path({ apiVersion, kind }: KindName, namespace?: string, name?: string): Promise<string> {
    const root = `/${apiVersion.includes('/') ? 'apis' : 'api'}/${apiVersion}`;
    if (!this.plurals.has(`${apiVersion} ${kind}`)) {
      for (const resource of (await this.request('GET', root)).resources) {
        if (!resource.name.includes('/')) this.plurals.set(`${apiVersion} ${resource.kind}`, resource.name);
      }
    }
    const plural = this.plurals.get(`${apiVersion} ${kind}`);
    if (!plural) throw new Error(`${apiVersion} has no kind ${kind}`);
    const parts = [root, namespace && `namespaces/${namespace}`, plural, name && encodeURIComponent(name)];
    return parts.filter(Boolean).join('/');
  }
}

function unlessNotFound(error: { status?: number }): undefined {
  if (error.status !== 404) throw error;
}
