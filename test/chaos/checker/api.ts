import { readFileSync } from 'node:fs';
import type { ClientRequest } from 'node:http';
import { Agent, request } from 'node:https';
import { text } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';

const PATIENCE_MS = 180_000;

const PREFIXES: Record<string, string> = {
  tallies: '/apis/chaos.longshore.dev/v1',
  rbacdefinitions: '/apis/rbacmanager.reactiveops.io/v1beta1',
  rolebindings: '/apis/rbac.authorization.k8s.io/v1',
  clusterrolebindings: '/apis/rbac.authorization.k8s.io/v1',
  functions: '/apis/longshore.dev/v1alpha1',
  leases: '/apis/coordination.k8s.io/v1',
  flowschemas: '/apis/flowcontrol.apiserver.k8s.io/v1',
};

/** `resource/namespace/name`, with an empty namespace for a cluster-wide object. */
export type ObjectId = string;

export function idOf(resource: string, { namespace = '', name }: { namespace?: string; name: string }) {
  return `${resource}/${namespace}/${name}`;
}

export function pathOf(id: ObjectId): string {
  const [resource, namespace, name] = id.split('/');
  const parts = [PREFIXES[resource!] ?? '/api/v1', namespace && `namespaces/${namespace}`, resource, name];
  return parts.filter(Boolean).join('/');
}

/** The administrator's client. It repeats a request through any outage, so each must be safe to repeat. */
export class Api {
  private readonly server: string;
  private readonly token: string;
  private readonly agent: Agent;
  private closed = false;

  constructor(access: { server: string; caFile: string; adminToken: string }) {
    this.server = access.server;
    this.token = access.adminToken;
    this.agent = new Agent({ keepAlive: true, ca: readFileSync(access.caFile) });
  }

  async apply(object: any): Promise<any> {
    const { apiVersion, kind, metadata } = object;
    const plural = `${kind.toLowerCase().replace(/y$/, 'ie')}s`;
    const prefix = apiVersion === 'v1' ? '/api/v1' : `/apis/${apiVersion}`;
    const scope = metadata.namespace ? `/namespaces/${metadata.namespace}` : '';
    const path = `${prefix}${scope}/${plural}/${metadata.name}?fieldManager=chaos&force=true`;
    return this.send('PATCH', path, object, 'application/apply-patch+yaml');
  }

  /** Does nothing to an object that is missing. Text is sent as it is. */
  async patch(id: ObjectId, patch: object | string): Promise<void> {
    await this.send('PATCH', pathOf(id), patch, 'application/merge-patch+json', true);
  }

  async delete(id: ObjectId): Promise<void> {
    await this.send('DELETE', pathOf(id), undefined, undefined, true);
  }

  get(id: ObjectId): Promise<any> {
    return this.send('GET', pathOf(id), undefined, undefined, true);
  }

  async list(resource: string): Promise<any[]> {
    return (await this.send('GET', pathOf(resource))).items;
  }

  /** A 404 is repeated too unless `mayBeMissing`, since a server that is starting does not serve every kind yet. */
  async send(
    method: string,
    path: string,
    body?: object | string,
    type = 'application/json',
    mayBeMissing = false,
  ) {
    const deadline = performance.now() + PATIENCE_MS;
    for (;;) {
      const { status, answer } = await this.exchange(method, path, body, type).catch((error) => ({
        status: 0,
        answer: String(error),
      }));
      if (status >= 200 && status < 300) return JSON.parse(answer);
      if (status === 404 && mayBeMissing && answer.includes('"name"')) return undefined;
      if (this.closed || [400, 415, 422].includes(status) || performance.now() > deadline)
        throw new Error(`${method} ${path} failed: ${status} ${answer}`);
      await delay(100);
    }
  }

  /** Starts a request as `user` and never sends its body, so that it occupies a seat until it is destroyed. */
  holdSeat(user: string): ClientRequest {
    const seat = this.open('POST', pathOf('namespaces'), { 'impersonate-user': user, 'content-length': '9' });
    seat.on('error', () => {}).on('response', () => seat.destroy());
    seat.flushHeaders();
    return seat;
  }

  close(): void {
    this.closed = true;
    this.agent.destroy();
  }

  private open(method: string, path: string, headers: Record<string, string>): ClientRequest {
    const authorization = `Bearer ${this.token}`;
    return request(this.server + path, { method, agent: this.agent, headers: { authorization, ...headers } });
  }

  private exchange(method: string, path: string, body: object | string | undefined, type: string) {
    return new Promise<{ status: number; answer: string }>((resolve, reject) => {
      this.open(method, path, { 'content-type': type })
        .on('error', reject)
        .on('response', (response) => {
          text(response).then((answer) => resolve({ status: response.statusCode!, answer }), reject);
        })
        .end(typeof body === 'object' ? JSON.stringify(body) : body);
    });
  }
}
