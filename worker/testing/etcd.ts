// Reads and rewinds a sandbox's cluster in its etcd, through the JSON gateway. Unlike the API server, etcd shows every
// kind in one request, and it takes an object back at once and with its uid, whatever finalizers or webhooks say. The
// API server passes these writes on to its watchers like any others.
import { once } from 'node:events';
import { Agent, type IncomingMessage, request } from 'node:http';
import { text } from 'node:stream/consumers';
import type { KubeObject } from '../../infra/kube/types.ts';
import { decodeJson } from '../../infra/primitives/json.ts';

/** The API server needs this flag, since it would store the built-in kinds as protobuf. */
export const STORE_AS_JSON = '--storage-media-type=application/json';

/** Keys and values are base64 in the gateway, and stay so here. */
const REGISTRY = { key: btoa('/registry/'), range_end: btoa('/registry0') };

interface RangeReply {
  header: { revision: string };
  /** Of all keys in the range, whatever the request filters out. */
  count?: string;
  kvs?: { key: string; value: string }[];
}

export interface Snapshot {
  revision: number;
  /** By key, the oldest first. An object that has not changed is the same entry in each snapshot. */
  entries: ReadonlyMap<string, { value: string; object: KubeObject }>;
}

export class Etcd {
  private readonly agent = new Agent({ keepAlive: true });
  private last: Snapshot = { revision: 0, entries: new Map() };

  constructor(private readonly url: string) {}

  async read(): Promise<Snapshot> {
    const { last } = this;
    // A range reads every value, whatever it filters out, so the cheaper question comes first.
    const now = await this.call<RangeReply>('range', { key: REGISTRY.key });
    if (Number(now.header.revision) === last.revision) return last;
    const changed = { ...REGISTRY, min_mod_revision: last.revision + 1, sort_target: 'CREATE' };
    const { header, count = '0', kvs = [] } = await this.call<RangeReply>('range', changed);
    const revision = Number(header.revision);
    const entries = new Map(last.entries);
    for (const { key, value } of kvs) {
      entries.set(key, { value, object: decodeJson(Buffer.from(value, 'base64').toString()) as KubeObject });
    }
    if (entries.size !== Number(count)) {
      const left = await this.call<RangeReply>('range', { ...REGISTRY, revision, keys_only: true });
      const keys = new Set(left.kvs?.map(({ key }) => key));
      for (const key of entries.keys()) if (!keys.has(key)) entries.delete(key);
    }
    return (this.last = { revision, entries });
  }

  /**
   * Undoes what has changed since a snapshot, and resolves to the objects that it undid. Owners go before their
   * children and return before them, so that Kubernetes' controllers have little to react to. Each write is a request
   * of its own, since watchers expect one change for each revision.
   */
  async rewind(to: Snapshot): Promise<KubeObject[]> {
    const { entries } = await this.read();
    const made = [...entries].filter(([key]) => !to.entries.has(key));
    const changed = [...to.entries].filter(([key, { value }]) => entries.get(key)?.value !== value);
    for (const [key] of made) await this.call('deleterange', { key });
    for (const [key, { value, object }] of changed) {
      // Watchers must see an object that was replaced go, and not just change.
      if (entries.get(key)?.object.metadata.uid !== object.metadata.uid)
        await this.call('deleterange', { key });
      await this.call('put', { key, value });
    }
    return [...made, ...changed].map(([, { object }]) => object);
  }

  close(): void {
    this.agent.destroy();
  }

  /** It avoids `fetch`, which the test around it may have stubbed. */
  private async call<T>(method: string, body: object): Promise<T> {
    const sent = request(`${this.url}/v3/kv/${method}`, { method: 'POST', agent: this.agent });
    const [response] = (await once(sent.end(JSON.stringify(body)), 'response')) as [IncomingMessage];
    const answer = await text(response);
    if (response.statusCode !== 200) throw new Error(`The sandbox's etcd refused a ${method}: ${answer}`);
    return JSON.parse(answer) as T;
  }
}
