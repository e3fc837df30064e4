import type { IncomingMessage } from 'node:http';
import { z } from 'longshore';
import { ScanFailure } from './failure.ts';
import type { Login } from './keyring.ts';
import { jsonIn } from './manifests.ts';
import { type Network, readBody } from './network.ts';
import { DOCKER_HUB, type Repository } from './reference.ts';

const REDIRECTS = [301, 302, 303, 307, 308];
const MAX_REDIRECTS = 5;
const MAX_TOKEN_BYTES = 1 << 20;

const headerValue = z.string().regex(/^[!-~]*$/);
const TokenAnswer = z.object({ token: headerValue.optional(), access_token: headerValue.optional() });

/**
 * Reads one repository with one login, or anonymously. No error quotes a response's body, which may come from any host.
 */
export class RegistryClient {
  readonly repository: Repository;
  private readonly network: Network;
  private readonly login: Login | undefined;
  private readonly base: URL;
  private authorization: string | undefined;

  constructor(network: Network, repository: Repository, login: Login | undefined) {
    const { registry, path } = repository;
    const host = registry === DOCKER_HUB ? 'registry-1.docker.io' : registry;
    this.repository = repository;
    this.network = network;
    this.login = login;
    this.base = new URL(`${network.isPlainHttp(host) ? 'http' : 'https'}://${host}/v2/${path}/`);
  }

  /** A 200 answer for a path such as `manifests/latest`. The caller reads or drops its body. */
  async open(method: string, path: string, accept: string, signal: AbortSignal): Promise<IncomingMessage> {
    const url = new URL(path, this.base);
    const send = (): Promise<Answer> => this.follow(method, url, accept, this.authorization, signal);
    let answer = await send();
    // A token may have run out, so a second challenge is answered like the first.
    if (answer.response.statusCode === 401 && answer.url.origin === url.origin) {
      answer.response.destroy();
      const earlier = this.authorization;
      this.authorization = await this.authorize(answer.response.headers['www-authenticate'] ?? '', signal);
      if (this.authorization && (this.authorization !== earlier || !earlier.startsWith('Basic'))) {
        answer = await send();
      }
    }
    if (answer.response.statusCode === 200) return answer.response;
    answer.response.destroy();
    throw this.refusal(answer, path);
  }

  private async follow(
    method: string,
    first: URL,
    accept: string,
    authorization: string | undefined,
    signal: AbortSignal,
  ): Promise<Answer> {
    let url = first;
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      const headers = { accept, ...(authorization && url.origin === first.origin && { authorization }) };
      const response = await this.network.request(method, url, headers, signal);
      const { location } = response.headers;
      const isRedirect =
        REDIRECTS.includes(response.statusCode!) && location && URL.canParse(location, url.href);
      if (!isRedirect) return { url, response };
      response.destroy();
      url = new URL(location, url);
    }
    throw new ScanFailure('RegistryUnavailable', `${first.host} redirected over ${MAX_REDIRECTS} times`);
  }

  private async authorize(challenge: string, signal: AbortSignal): Promise<string | undefined> {
    const { login, repository } = this;
    const basic = login && `Basic ${Buffer.from(`${login.username}:${login.password}`).toString('base64')}`;
    if (!/(^|,\s*)bearer\s/i.test(challenge)) return basic;

    const bearer = challenge.slice(challenge.search(/bearer\s/i));
    const [realm = '', service] = ['realm', 'service'].map((name) => parameterOf(bearer, name));
    if (!URL.canParse(realm)) {
      throw new ScanFailure('RegistryUnavailable', `${repository.registry} names no token service`);
    }
    const url = new URL(realm);
    if (service) url.searchParams.set('service', service);
    url.searchParams.set('scope', `repository:${repository.path}:pull`);
    const answer = await this.follow('GET', url, 'application/json', basic, signal);
    if (answer.response.statusCode !== 200) {
      answer.response.destroy();
      throw this.refusal(answer, 'a token');
    }
    const body = await readBody(answer.response, MAX_TOKEN_BYTES, `The token from ${url.host}`);
    const given = TokenAnswer.safeParse(jsonIn(body)).data;
    const token = given?.token || given?.access_token;
    if (!token) throw new ScanFailure('RegistryUnavailable', `${url.host} gave no token`);
    return `Bearer ${token}`;
  }

  private refusal({ url, response: { statusCode } }: Answer, what: string): ScanFailure {
    const message = `${url.host} answered ${statusCode} for ${what} of ${this.repository.path}`;
    if (statusCode === 401 || statusCode === 403) return new ScanFailure('Unauthorized', message);
    return new ScanFailure(statusCode === 404 ? 'ImageNotFound' : 'RegistryUnavailable', message);
  }
}

interface Answer {
  /** After any redirects. */
  url: URL;
  response: IncomingMessage;
}

function parameterOf(challenge: string, name: string): string | undefined {
  const found = new RegExp(`[\\s,]${name}=(?:"([^"]*)"|([^\\s,]*))`, 'i').exec(challenge);
  return found?.[1] ?? found?.[2];
}
