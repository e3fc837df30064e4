// Bull Board, read-only and for the administrator alone, since it shows every tenant's jobs. A browser sends no
// bearer token when it opens a page, so the API gives it a short-lived cookie that opens nothing else.

import type { Express, RequestHandler } from 'express';
import { isSameSecret } from '../../../infra/primitives/secrets.ts';
import { laneNames } from '../../model/functions.ts';
import { isChange } from './audit.ts';
import type { Authenticator } from './authentication.ts';
import { HttpError } from './errors.ts';
import type { FleetData } from './fleet-data.ts';
import { createHmac } from 'node:crypto';
import type { CookieOptions, Request } from 'express';
import { route, type Route } from './router.ts';
import { BoardSession } from './schemas/overview.ts';

export const BULL_BOARD_PATH = '/queues';
const COOKIE = 'longshore-queues';
const SESSION_MS = 15 * 60_000;

/** Bull Board's page links to web fonts. These links are removed, so that it loads nothing from elsewhere. */
const OUTSIDE_LINKS = /<link\b[^>]*\bhref="(?:https?:)?\/\/[^>]*>/g;

const HEADERS = {
  'content-security-policy':
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; font-src 'self' data:; " +
    "base-uri 'self'; form-action 'none'; frame-ancestors 'none'",
  'cross-origin-resource-policy': 'same-origin',
  'x-content-type-options': 'nosniff',
  'referrer-policy': 'no-referrer',
  'cache-control': 'private, no-cache',
};

/** The cookie's value. It is signed with the administrator's token, so every replica honours it until that changes. */
export function signSession(token: string, expiry: number): string {
  return `${expiry}.${createHmac('sha256', token).update(`${COOKIE} ${expiry}`).digest('base64url')}`;
}

export function hasSession({ headers }: Request, token: string | undefined): boolean {
  const cookies = (headers.cookie ?? '').split(';').map((cookie) => cookie.trim());
  return cookies.some((cookie) => {
    const expiry = Number.parseInt(cookie.slice(COOKIE.length + 1), 10);
    if (token === undefined || !(expiry > Date.now())) return false;
    return isSameSecret(cookie, `${COOKIE}=${signSession(token, expiry)}`);
  });
}

/** The board's path as the browser has it. A proxy that serves the gateway under a path names that in a header. */
function publicPath(request: Request): string {
  const [prefix = ''] = /^(?:\/[\w.~-]+)+(?=\/?$)/.exec(request.get('x-forwarded-prefix') ?? '') ?? [];
  return prefix + BULL_BOARD_PATH;
}

function cookieOptions(request: Request): CookieOptions {
  const secure = request.secure || request.get('x-forwarded-proto') === 'https';
  return { path: publicPath(request), httpOnly: true, sameSite: 'strict', secure };
}

export function bullBoardRoutes(token: string | undefined): Route[] {
  return [
    route({
      id: 'openBoardSession',
      method: 'post',
      path: '/board-session',
      summary: 'Set the cookie with which a browser can open Bull Board',
      access: 'administrator',
      returns: BoardSession,
      handle({ request, response }) {
        const expiry = Date.now() + SESSION_MS;
        response.cookie(COOKIE, signSession(token!, expiry), {
          ...cookieOptions(request),
          maxAge: SESSION_MS,
        });
        return { url: `${publicPath(request)}/`, expiresAt: new Date(expiry).toISOString() };
      },
    }),
    route({
      id: 'closeBoardSession',
      method: 'delete',
      path: '/board-session',
      summary: 'Remove that cookie from the browser',
      access: 'any-token',
      status: 204,
      handle: ({ request, response }) => void response.clearCookie(COOKIE, cookieOptions(request)),
    }),
  ];
}

/** Checks access, and loads Bull Board for the first request that has it. */
export function bullBoard(
  data: FleetData,
  token: string | undefined,
  authenticator: Authenticator,
): RequestHandler {
  let loading: Promise<RequestHandler> | undefined;
  return async (request, response, next) => {
    if (!hasSession(request, token)) {
      if (!request.headers.authorization) {
        throw new HttpError('unauthenticated', 'Open the queues from the console, as the administrator');
      }
      const { administrator } = await authenticator.authenticate(request);
      if (!administrator) throw new HttpError('forbidden', 'The queues are for the administrator alone');
    }
    // With nothing to change, another site has no request to forge.
    if (isChange(request)) throw new HttpError('method', 'The queues are read-only', { allow: 'GET' });
    const handle = await (loading ??= loadBullBoard(data));
    await handle(request, response, next);
  };
}

/** Shows every controller's queue, through the API's own connection to Redis. */
async function loadBullBoard({ runtime, store }: FleetData): Promise<RequestHandler> {
  const [{ createBullBoard }, { BullMQAdapter }, { ExpressAdapter }] = await Promise.all([
    import('@bull-board/api'),
    import('@bull-board/api/bullMQAdapter'),
    import('@bull-board/express'),
  ]);
  const serverAdapter = new ExpressAdapter().setBasePath(BULL_BOARD_PATH);
  const options = { uiConfig: { boardTitle: 'Longshore queues' } };
  const board = createBullBoard({ queues: [], serverAdapter, options });
  const shown = new Set<string>();
  const app = (serverAdapter.getRouter() as Express).disable('x-powered-by').set('env', 'production');

  return (request, response, next) => {
    for (const name of laneNames(runtime).filter((each) => !shown.has(each))) {
      shown.add(name);
      board.addQueue(
        new BullMQAdapter(store.jobs.inspect(name), {
          readOnlyMode: true,
          allowRetries: false,
          displayName: name,
        }),
      );
    }
    response.set(HEADERS).render = (view: string, values?: object): void =>
      app.render(view, { ...values, basePath: `${publicPath(request)}/` }, (error, html) => {
        if (error) next(error);
        else response.send(html.replace(OUTSIDE_LINKS, ''));
      });
    app(request, response, next);
  };
}
