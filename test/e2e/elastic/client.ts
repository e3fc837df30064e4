// An application of an Elasticsearch on loopback. It knows only what the function publishes, and as a Service would, it
// goes to any ready Pod.
import { once } from 'node:events';
import { request } from 'node:https';
import { json } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';
import { Secret } from 'longshore';
import type { Admin } from '../../support/admin.ts';

const WRITE_PAUSE_MS = 100;

export function clientOf(admin: Admin, namespace: string, name: string, readyAddresses: () => string[]) {
  let turn = 0;
  const published = { ca: '', authorization: '' };

  async function secret(secretName: string, key: string): Promise<string> {
    const { data } = await admin.get(Secret, `${namespace}/${secretName}`);
    return Buffer.from(data[key], 'base64').toString();
  }

  /** Reads the CA and the password again, as a mounted Secret would bring them. */
  async function refresh(): Promise<void> {
    published.ca = await secret(`${name}-es-http-certs-public`, 'ca.crt');
    published.authorization = `Basic ${btoa(`elastic:${await secret(`${name}-es-elastic-user`, 'elastic')}`)}`;
  }

  /** Each call verifies the server anew. It throws on any status but 2xx. */
  async function call(method: string, path: string, body?: object, overrides: Record<string, string> = {}) {
    const addresses = readyAddresses();
    const { host, ca, authorization, servername } = {
      host: addresses[turn++ % addresses.length],
      servername: `${name}-es-http.${namespace}.svc`,
      ...published,
      ...overrides,
    };
    if (!host) throw new Error('No Pod is ready');
    const headers = { authorization, 'content-type': 'application/json' };
    const signal = AbortSignal.timeout(30_000);
    const sent = request({ host, port: 9200, servername, ca, method, path, headers, signal, agent: false });
    const [response] = await once(sent.on('error', () => {}).end(body && JSON.stringify(body)), 'response');
    const answer: any = await json(response);
    if (response.statusCode >= 300)
      throw new Error(`${method} ${path}: ${response.statusCode} ${JSON.stringify(answer)}`);
    return answer;
  }

  /** Writes documents until it is stopped. */
  function startWriting(index: string) {
    const acknowledged: string[] = [];
    const failures: string[] = [];
    let isStopped = false;
    const writing = (async () => {
      for (let id = 0; !isStopped; id++) {
        if (id % 10 === 0) await refresh().catch((error) => failures.push(error.message));
        await call('PUT', `/${index}/_doc/${id}`, { id }).then(
          () => acknowledged.push(String(id)),
          (error) => failures.push(error.message),
        );
        await delay(WRITE_PAUSE_MS);
      }
    })();
    return {
      acknowledged,
      failures,
      /** The acknowledged documents that a search on some node does not find. */
      async missing(): Promise<string[]> {
        const values = [...acknowledged];
        await call('POST', `/${index}/_refresh`);
        const missing = new Set<string>();
        for (const host of readyAddresses()) {
          for (let from = 0; from < values.length; from += 5000) {
            const part = values.slice(from, from + 5000);
            const search = { query: { ids: { values: part } }, size: part.length, _source: false };
            const { hits } = await call('POST', `/${index}/_search?preference=_local`, search, { host });
            const found = new Set(hits.hits.map(({ _id }: any) => _id));
            for (const id of part) if (!found.has(id)) missing.add(id);
          }
        }
        return [...missing];
      },
      stop() {
        isStopped = true;
        return writing;
      },
    };
  }

  return { secret, refresh, call, startWriting };
}
