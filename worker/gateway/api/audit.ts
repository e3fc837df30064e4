// The audit log: one line for each change, made or not, and for each request that is denied. No log level hides these
// lines, and none holds a header, a query or a kubeconfig.

import type { Request } from 'express';
import type { Logger } from '../../../infra/telemetry/log.ts';
import { clipped, type ErrorCode, type HttpError } from './errors.ts';
import { RateLimiter } from './rate-limiter.ts';

const DENIALS: ErrorCode[] = ['unauthenticated', 'forbidden', 'too-many'];
/** Requests that no rate limit holds back must not be able to fill the log. */
const UNMETERED_LINES = { burst: 200, rate: 5 };

/** What has been learnt of a request while it is served. */
interface AuditDetails {
  user?: string;
  action?: string;
  target?: object;
}

export function isChange({ method }: Request): boolean {
  return method !== 'GET' && method !== 'HEAD';
}

export class AuditLog {
  private readonly log: Logger;
  private readonly unmetered = new RateLimiter(UNMETERED_LINES);
  private readonly details = new WeakMap<Request, AuditDetails>();
  /** Lines that were dropped since the last one, which reports their number. */
  private omitted = 0;

  constructor(log: Logger) {
    this.log = log.child({ audit: true }, { level: 'info' });
  }

  /** Adds to what the request's line will say. */
  annotate(request: Request, details: AuditDetails): void {
    this.details.set(request, { ...this.details.get(request), ...details });
  }

  done(request: Request, status: number): void {
    if (isChange(request)) this.write(request, { outcome: 'done', status });
  }

  refused(request: Request, { code, status, message }: HttpError): void {
    if (!isChange(request) && !DENIALS.includes(code)) return;
    const user = this.details.get(request)?.user;
    const isUnmetered = user === undefined || code === 'too-many';
    if (isUnmetered && !this.unmetered.tryTake(user ?? request.socket.remoteAddress ?? '')) {
      this.omitted++;
      return;
    }
    // The message about invalid input may quote that input, and so a credential.
    const reason = code === 'invalid' ? code : message;
    this.write(request, { outcome: status >= 500 ? 'failed' : 'refused', status, reason });
  }

  private write(request: Request, result: object): void {
    const { user = null, action, target } = this.details.get(request) ?? {};
    const { method, originalUrl, socket } = request;
    // The query is left out: someone may have put a token there.
    const path = clipped(originalUrl.split('?')[0]!, 400);
    const omitted = this.omitted || undefined;
    this.omitted = 0;
    this.log.info(
      { user, address: socket.remoteAddress, method, path, action, target, ...result, omitted },
      'Audit',
    );
  }
}
