import { createHash, timingSafeEqual } from 'node:crypto';
import type { Request, Response } from 'express';
import { LRUCache } from 'lru-cache';
import type { Logger } from '../../../infra/telemetry/log.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import type { Fleet } from '../../model/cluster.ts';
import { RateLimiter } from './rate-limiter.ts';
import { AuditLog, noteOf } from './audit.ts';
import { ADMINISTRATOR, type Caller, hubCaller } from './caller.ts';
import { HubReviews } from './hub-reviews.ts';
import type { ApiOptions } from './options.ts';
import { Refusal, refusalOf } from './refusal.ts';
import type { Problem } from './schemas.ts';

const REQUESTS = { burst: 200, rate: 50 };
const FAILED_LOGINS = { burst: 30, rate: 1 };
const FAMILIAR_MS = { accepted: 3_600_000, refused: 10_000 };

const digestOf = (token: string): Buffer => createHash('sha256').update(token).digest();

/** Lets callers in, and turns the others away. */
export class Gate {
  readonly audit: AuditLog;
  private readonly log: Logger;
  private readonly administrator: Buffer | undefined;
  private readonly hub: HubReviews | undefined;
  private readonly requests = new RateLimiter(REQUESTS);
  private readonly failedLogins = new RateLimiter(FAILED_LOGINS);
  /**
   * Tokens that an address has shown before are no guesses. So a page that polls with an expired token locks nobody
   * out, and a guesser does not lock out those who are signed in through the same proxy.
   */
  private readonly familiar = new LRUCache<string, true>({ max: 10_000 });

  constructor({ fleet, log }: { fleet: Fleet; log: Logger }, { token, audience }: ApiOptions) {
    this.log = log;
    this.audit = new AuditLog(log);
    this.administrator = token === undefined ? undefined : digestOf(token);
    this.hub = fleet.registry && new HubReviews(fleet.home.client, audience, log);
  }

  /** Throws a `Refusal` unless the request has a valid token, and its holder is within the rate limit. */
  async admit(request: Request): Promise<Caller> {
    const caller = await this.authenticate(request);
    noteOf(request).user = caller.user;
    if (this.requests.tryTake(caller.user)) return caller;
    throw new Refusal('too-many', `Too many requests: the limit is ${REQUESTS.rate} a second`);
  }

  /** Answers with an error, and records it. */
  refuse(request: Request, response: Response, error: unknown): void {
    const refusal = refusalOf(error);
    if (refusal.code === 'internal') this.log.error({ error: messageOf(error) }, 'An API request failed');
    this.audit.refused(request, refusal);
    const problem: Problem = { error: refusal.message, code: refusal.code };
    if (response.headersSent) response.destroy();
    else response.status(refusal.status).set(refusal.headers).json(problem);
  }

  private async authenticate({ headers, socket }: Request): Promise<Caller> {
    if (!this.administrator && !this.hub) {
      throw new Refusal(
        'unauthenticated',
        'No token is valid: start Longshore with LONGSHORE_API_TOKEN or --hub',
      );
    }
    const token = /^Bearer +([!-~]+)$/i.exec(headers.authorization ?? '')?.[1];
    if (!token) throw new Refusal('unauthenticated', 'A token is needed, as "Authorization: Bearer TOKEN"');

    const digest = digestOf(token);
    const address = socket.remoteAddress ?? '';
    const sighting = `${address} ${digest.toString('base64')}`;
    const isGuess = !this.familiar.get(sighting);
    if (isGuess && !this.failedLogins.tryTake(address)) {
      throw new Refusal('too-many', 'Too many failed log-ins from this address');
    }
    // Requests that arrive together with a new token are one attempt.
    if (isGuess) this.familiar.set(sighting, true, { ttl: FAMILIAR_MS.refused });
    const caller = await this.holderOf(token, digest);
    if (!caller) throw new Refusal('unauthenticated', 'The token is not valid, or has expired');
    if (isGuess) this.failedLogins.refund(address);
    this.familiar.set(sighting, true, { ttl: FAMILIAR_MS.accepted });
    return caller;
  }

  private async holderOf(token: string, digest: Buffer): Promise<Caller | undefined> {
    if (this.administrator && timingSafeEqual(digest, this.administrator)) return ADMINISTRATOR;
    const key = digest.toString('base64');
    const user = await this.hub?.holderOf(token, key);
    return user && hubCaller(this.hub!, user, key);
  }
}
