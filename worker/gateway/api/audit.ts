import type { Request } from 'express';
import type { Logger } from '../../../infra/telemetry/log.ts';
import { RateLimiter } from './rate-limiter.ts';
import { clipped, type Refusal, type RefusalCode } from './refusal.ts';

const DENIALS: RefusalCode[] = ['unauthenticated', 'forbidden', 'too-many'];
/** Requests that no rate limit holds back must not be able to fill the log. */
const UNMETERED_LINES = { burst: 200, rate: 5 };

/** What is known of a request so far. It never holds a header or a kubeconfig. */
export interface Note {
  user?: string;
  action?: string;
  target?: object;
}

const notes = new WeakMap<Request, Note>();

export function noteOf(request: Request): Note {
  if (!notes.has(request)) notes.set(request, {});
  return notes.get(request)!;
}

export function isChange({ method }: Request): boolean {
  return method !== 'GET' && method !== 'HEAD';
}

/** One line for each change, made or not, and for each request that is denied. No log level hides them. */
export class AuditLog {
  private readonly log: Logger;
  private readonly unmetered = new RateLimiter(UNMETERED_LINES);
  private omitted = 0;

  constructor(log: Logger) {
    this.log = log.child({ audit: true }, { level: 'info' });
  }

  done(request: Request, status: number): void {
    if (isChange(request)) this.write(request, { outcome: 'done', status });
  }

  refused(request: Request, { code, status, message }: Refusal): void {
    if (!isChange(request) && !DENIALS.includes(code)) return;
    const { user } = noteOf(request);
    const isUnmetered = user === undefined || code === 'too-many';
    if (isUnmetered && !this.unmetered.tryTake(user ?? request.socket.remoteAddress ?? '')) {
      this.omitted++;
      return;
    }
    // A complaint about the input may quote it.
    const reason = code === 'invalid' ? code : message;
    this.write(request, { outcome: status >= 500 ? 'failed' : 'refused', status, reason });
  }

  private write(request: Request, result: object): void {
    const { user = null, action, target } = noteOf(request);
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
