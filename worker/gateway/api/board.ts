import { createBullBoard } from '@bull-board/api';
import { BullMQAdapter } from '@bull-board/api/bullMQAdapter';
import { ExpressAdapter } from '@bull-board/express';
import type { Express, RequestHandler } from 'express';
import { BOARD_PATH } from './board-session.ts';
import type { FleetData } from './fleet-data.ts';

/** Its page links to web fonts. */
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

/** Bull Board over every controller's queues, on the API's own connection to Redis. It checks no access. */
export function createBoard({ runtime, store }: FleetData): RequestHandler {
  const queues = runtime.controllers.flatMap(({ controller: { name } }) =>
    store.jobs.inspect(name).map(
      ({ name: kind, queue }) =>
        new BullMQAdapter(queue, {
          readOnlyMode: true,
          allowRetries: false,
          displayName: `${name} ${kind}`,
        }),
    ),
  );
  const serverAdapter = new ExpressAdapter().setBasePath(BOARD_PATH);
  createBullBoard({ queues, serverAdapter, options: { uiConfig: { boardTitle: 'Longshore queues' } } });
  const app = (serverAdapter.getRouter() as Express).disable('x-powered-by').set('env', 'production');

  return (request, response, next) => {
    response.set(HEADERS).render = (view: string, values?: object): void =>
      app.render(view, values, (error, html) => {
        if (error) next(error);
        else response.send(html.replace(OUTSIDE_LINKS, ''));
      });
    app(request, response, next);
  };
}
