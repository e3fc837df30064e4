import express, {
  type NextFunction,
  type Request,
  type RequestHandler,
  type Response,
  type Router,
} from 'express';
import type { Runtime } from '../../model/runtime.ts';
import { consoleRouter } from '../console/router.ts';
import { isChange } from './audit.ts';
import { BOARD_PATH, boardSessionRoutes, hasBoardSession } from './board-session.ts';
import { clusterRoutes } from './cluster-routes.ts';
import { findingsRoutes } from './findings-routes.ts';
import { FleetData } from './fleet-data.ts';
import { Gate } from './gate.ts';
import { keyRoutes } from './key-routes.ts';
import { withOpenApi } from './openapi.ts';
import type { ApiOptions } from './options.ts';
import { overviewRoutes } from './overview-routes.ts';
import { Refusal } from './refusal.ts';
import { requeueRoutes } from './requeue-routes.ts';
import type { Route } from './route.ts';
import { apiRouter } from './router.ts';

export interface Api {
  /** Serves /api, the board and the console, and passes on the rest. */
  router: Router;
  /** Whether a request may see a path that shows every tenant, such as /metrics. If not, it has been answered. */
  permits(path: string, request: Request, response: Response): Promise<boolean>;
  close(): Promise<void>;
}

/** Every operation of the API. */
function routeTable(data: FleetData, { token, version }: ApiOptions): Route[] {
  const routes = [
    ...overviewRoutes(data, version),
    ...clusterRoutes(data),
    ...keyRoutes(data),
    ...findingsRoutes(data),
    ...requeueRoutes(data),
    ...boardSessionRoutes(token),
  ];
  return withOpenApi(routes, version);
}

export function createApi(runtime: Runtime, options: ApiOptions): Api {
  const data = new FleetData(runtime);
  const gate = new Gate(runtime, options);
  let board: Promise<RequestHandler> | undefined;

  const serveBoard: RequestHandler = async (request, response, next) => {
    if (!hasBoardSession(request, options.token)) {
      if (!request.headers.authorization) {
        throw new Refusal('unauthenticated', 'Open the queues from the console, as the administrator');
      }
      const { administrator } = await gate.admit(request);
      if (!administrator) throw new Refusal('forbidden', 'The queues are for the administrator alone');
    }
    // With nothing to change, another site has no request to forge.
    if (isChange(request)) throw new Refusal('method', 'The queues are read-only', { allow: 'GET' });
    board ??= import('./board.ts').then(({ createBoard }) => createBoard(data));
    await (
      await board
    )(request, response, next);
  };

  const router = express.Router();
  router.use('/api', apiRouter(routeTable(data, options), runtime.fleet, gate));
  router.use(BOARD_PATH, serveBoard);
  router.use(consoleRouter());
  router.use((error: unknown, request: Request, response: Response, _next: NextFunction) =>
    gate.refuse(request, response, error),
  );

  return {
    router,
    async permits(path, request, response) {
      try {
        const caller = await gate.admit(request);
        if (await caller.may({ verb: 'get', path })) return true;
        throw new Refusal('forbidden', `${caller.user} may not get the non-resource URL ${path}`);
      } catch (error) {
        gate.refuse(request, response, error);
        return false;
      }
    },
    close: () => data.close(),
  };
}
