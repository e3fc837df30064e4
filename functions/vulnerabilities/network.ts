import http, { type Agent, type IncomingMessage, type RequestOptions } from 'node:http';
import https from 'node:https';
import { type ClosedNetworks, guardedAgent, messageOf } from 'longshore';
import { ScanFailure } from './failure.ts';
import type { Settings } from './settings.ts';

const LIST_TITLE = 'LONGSHORE_VULNERABILITIES_REGISTRIES';

/** Every request to a registry, token service or redirect goes through here, and is checked against the allow-lists. */
export class Network {
  private readonly settings: Settings['registries'];
  private readonly closed: ClosedNetworks | undefined;
  private readonly agents = new Map<boolean, Promise<Agent>>();

  constructor(settings: Settings['registries'], closed?: ClosedNetworks) {
    this.settings = settings;
    this.closed = closed;
  }

  isPlainHttp(host: string): boolean {
    return this.settings.plainHttp.includes(new URL(`http://${host}`).host);
  }

  async request(
    method: string,
    url: URL,
    headers: Record<string, string>,
    signal: AbortSignal,
    body?: string,
  ): Promise<IncomingMessage> {
    const secure = url.protocol === 'https:';
    if (!secure && !(url.protocol === 'http:' && this.isPlainHttp(url.host))) {
      throw new ScanFailure(
        'RegistryNotAllowed',
        `${url.protocol}//${url.host} is not HTTPS, and not listed for HTTP`,
      );
    }
    try {
      const agent = await this.agentFor(secure);
      const options = { method, agent, signal, headers: { ...headers, 'user-agent': 'longshore' } };
      return await send(url, options, body);
    } catch (error) {
      const cause = messageOf(error);
      const reason = cause.includes(LIST_TITLE) ? 'RegistryNotAllowed' : 'RegistryUnavailable';
      throw new ScanFailure(
        reason,
        cause.includes(url.hostname) ? cause : `Cannot reach ${url.host}: ${cause}`,
      );
    }
  }

  private agentFor(secure: boolean): Promise<Agent> {
    const { allowed, plainHttp, proxy } = this.settings;
    const allow = secure ? allowed : plainHttp.map((host) => (/:\d+$/.test(host) ? host : `${host}:80`));
    if (!this.agents.has(secure))
      this.agents.set(secure, guardedAgent({ allow, secure, proxy, title: LIST_TITLE, closed: this.closed }));
    return this.agents.get(secure)!;
  }
}

/** A server may close an idle connection just as it is used again, which is no failure of the registry. */
export function send(url: URL, options: RequestOptions, body?: string): Promise<IncomingMessage> {
  return new Promise((resolve, reject) => {
    let isAnswered = false;
    const request = (url.protocol === 'https:' ? https : http).request(url, options, (response) => {
      isAnswered = true;
      resolve(response);
    });
    request.on('error', (error: NodeJS.ErrnoException) => {
      if (!isAnswered && request.reusedSocket && error.code === 'ECONNRESET')
        resolve(send(url, options, body));
      else reject(error);
    });
    request.end(body);
  });
}

/** Throws for an entry that makes no sense. */
export async function checkRegistries({ allowed }: Settings['registries']): Promise<void> {
  (await guardedAgent({ allow: allowed, secure: false, title: LIST_TITLE })).destroy();
}

export async function readBody(response: IncomingMessage, maxBytes: number, what: string): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of response as AsyncIterable<Buffer>) {
    size += chunk.length;
    if (size > maxBytes) throw new ScanFailure('RegistryUnavailable', `${what} has over ${maxBytes} bytes`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}
