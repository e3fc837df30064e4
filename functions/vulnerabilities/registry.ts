import type { IncomingMessage } from 'node:http';
import { z } from 'longshore';
import { ScanFailure } from './failure.ts';
import type { Login } from './keyring.ts';
import { jsonIn } from './manifests.ts';
import { type Network, readBody } from './network.ts';
import { DOCKER_HUB, type Repository } from './reference.ts';

const REDIRECTS = [301, 302, 303, 307, 308];
const MAX_REDIRECTS = 10;
/** Enough for a registry and the hosts that it redirects to. */
const MAX_CHALLENGES = 4;
/** A Docker credential helper gives this user name with an OAuth refresh token. */
const TOKEN_USER = '<token>';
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
  /** By origin: each host gets only the answer to its own challenge. */
  private readonly authorizations = new Map<string, string>();

  constructor(network: Network, repository: Repository, login: Login | undefined) {
    const { registry, path } = repository;
    const host = registry === DOCKER_HUB ? 'registry-1.docker.io' : registry;
    this.repository = repository;
    this.network = network;
    this.login = login;
    this.base = new URL(`${network.isPlainHttp(host) ? 'http' : 'https'}://${host}/v2/${path}/`);
  }

  /**
   * A 200 answer for a path such as `manifests/latest`, or the 405 of a registry that has no HEAD. The caller reads or
   * drops its body.
   */
  async open(method: string, path: string, accept: string, signal: AbortSignal): Promise<IncomingMessage> {
    const send = (): Promise<Answer> =>
      this.follow(method, new URL(path, this.base), accept, this.authorizations, signal);
    let answer = await send();
    // A token may have run out, so a host's challenge is answered once in each call.
    const answered = new Set<string>();
    while (answer.response.statusCode === 401 && answered.size < MAX_CHALLENGES) {
      const { origin } = answer.url;
      answer.response.destroy();
      const authorization = answered.has(origin) ? undefined : await this.authorize(answer, signal);
      if (!authorization) break;
      answered.add(origin);
      this.authorizations.set(origin, authorization);
      answer = await send();
    }
    const { statusCode } = answer.response;
    if (statusCode === 200 || (statusCode === 405 && method === 'HEAD')) return answer.response;
    answer.response.destroy();
    throw this.refusal(answer, path);
  }

  private async follow(
    method: string,
    first: URL,
    accept: string,
    authorizations: Map<string, string>,
    signal: AbortSignal,
  ): Promise<Answer> {
    let url = first;
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      const authorization = authorizations.get(url.origin);
      const headers = { accept, ...(authorization && { authorization }) };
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

  /**
   * As containerd does, it answers the challenge of a host that the registry has redirected to. The operator's logins
   * are for the listed registries alone, so such a host never gets one.
   */
  private async authorize(
    { url: asked, response }: Answer,
    signal: AbortSignal,
  ): Promise<string | undefined> {
    const { repository } = this;
    const challenge = response.headers['www-authenticate'];
    if (!challenge) return undefined;
    const isRedirected = asked.origin !== this.base.origin;
    const login = isRedirected && this.login?.isOperators ? undefined : this.login;
    const basic = login && `Basic ${Buffer.from(`${login.username}:${login.password}`).toString('base64')}`;
    if (!/(^|,\s*)bearer\s/i.test(challenge)) return basic;

    const bearer = challenge.slice(challenge.search(/bearer\s/i));
    const [realm = '', service, scope] = ['realm', 'service', 'scope'].map((name) =>
      parameterOf(bearer, name),
    );
    if (!URL.canParse(realm)) {
      throw new ScanFailure('RegistryUnavailable', `${asked.host} names no token service`);
    }
    const url = new URL(realm);
    // A redirect may lead to a repository of another name, which only the challenge tells.
    const isMoved = isRedirected || !asked.pathname.startsWith(this.base.pathname);
    const wanted = {
      ...(service && { service }),
      scope: (isMoved && scope) || `repository:${repository.path}:pull`,
    };
    let answer: Answer;
    if (login?.username === TOKEN_USER) {
      const grant = { grant_type: 'refresh_token', refresh_token: login.password, client_id: 'longshore' };
      const headers = { 'content-type': 'application/x-www-form-urlencoded' };
      const form = new URLSearchParams({ ...wanted, ...grant }).toString();
      answer = { url, response: await this.network.request('POST', url, headers, signal, form) };
    } else {
      for (const [name, value] of Object.entries(wanted)) url.searchParams.set(name, value);
      answer = await this.follow(
        'GET',
        url,
        'application/json',
        new Map(basic ? [[url.origin, basic]] : []),
        signal,
      );
    }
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
