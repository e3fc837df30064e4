// Finds out who sent a request. A bearer token is the administrator's, or one that the hub accepts in a TokenReview.
// Guesses are rate-limited by address before the hub is asked, and accepted requests by user.

import { createHash, timingSafeEqual } from 'node:crypto';
import type { Request } from 'express';
import { LRUCache } from 'lru-cache';
import type { AuditLog } from './audit.ts';
import { ADMINISTRATOR, type ApiCaller } from './authorization.ts';
import { HttpError } from './errors.ts';
import type { HubReviews } from './hub-reviews.ts';
import { RateLimiter } from './rate-limiter.ts';

const REQUESTS = { burst: 200, rate: 50 };
const FAILED_LOGINS = { burst: 30, rate: 1 };
const SEEN_MS = { accepted: 3_600_000, refused: 10_000 };

const digestOf = (token: string): Buffer => createHash('sha256').update(token).digest();

export class Authenticator {
  private readonly administrator: Buffer | undefined;
  private readonly requests = new RateLimiter(REQUESTS);
  private readonly failedLogins = new RateLimiter(FAILED_LOGINS);
  /**
   * The tokens that each address has sent before, which do not count as guesses. So a page that polls with an expired
   * token locks nobody out, and a guesser does not lock out those who are signed in through the same proxy.
   */
  private readonly seen = new LRUCache<string, true>({ max: 10_000 });

  constructor(
    administratorToken: string | undefined,
    private readonly hub: HubReviews | undefined,
    private readonly audit: AuditLog,
  ) {
    this.administrator = administratorToken === undefined ? undefined : digestOf(administratorToken);
  }

  /** Throws unless the request has a valid token, and its holder is within the rate limit. */
  async authenticate(request: Request): Promise<ApiCaller> {
    const caller = await this.identify(request);
    this.audit.annotate(request, { user: caller.user });
    if (this.requests.tryTake(caller.user)) return caller;
    throw new HttpError('too-many', `Too many requests: the limit is ${REQUESTS.rate} a second`);
  }

  private async identify({ headers, socket }: Request): Promise<ApiCaller> {
    if (!this.administrator && !this.hub) {
      throw new HttpError(
        'unauthenticated',
        'No token is valid: start Longshore with LONGSHORE_API_TOKEN or --hub',
      );
    }
    const token = /^Bearer +([!-~]+)$/i.exec(headers.authorization ?? '')?.[1];
    if (!token) throw new HttpError('unauthenticated', 'A token is needed, as "Authorization: Bearer TOKEN"');

    const digest = digestOf(token);
    const address = socket.remoteAddress ?? '';
    const attempt = `${address} ${digest.toString('base64')}`;
    const isGuess = !this.seen.get(attempt);
    if (isGuess && !this.failedLogins.tryTake(address)) {
      throw new HttpError('too-many', 'Too many failed log-ins from this address');
    }
    // Requests that arrive together with a new token are one attempt.
    if (isGuess) this.seen.set(attempt, true, { ttl: SEEN_MS.refused });
    const isAdministrator = this.administrator && timingSafeEqual(digest, this.administrator);
    const caller = isAdministrator
      ? ADMINISTRATOR
      : await this.hub?.callerOf(token, digest.toString('base64'));
    if (!caller) throw new HttpError('unauthenticated', 'The token is not valid, or has expired');
    if (isGuess) this.failedLogins.refund(address);
    this.seen.set(attempt, true, { ttl: SEEN_MS.accepted });
    return caller;
  }
}
