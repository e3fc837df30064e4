// Puts the HTTP API together: its routes under /api, Bull Board under /queues, and the one place where an error
// becomes a response. A process loads this module at the first request that needs it.

import express, { type NextFunction, type Request, type Response, type Router } from 'express';
import { messageOf } from '../../../infra/telemetry/message.ts';
import type { Registration } from '../../model/cluster.ts';
import type { Runtime } from '../../model/runtime.ts';
import { AuditLog } from './audit.ts';
import { Authenticator } from './authentication.ts';
import { clustersInScope } from './authorization.ts';
import { BULL_BOARD_PATH, bullBoard, bullBoardRoutes } from './bull-board.ts';
import { clusterRoutes } from './clusters.ts';
import { HttpError, httpErrorOf } from './errors.ts';
import { findingsRoutes } from './findings.ts';
import { FleetData, type LocalRoles } from './fleet-data.ts';
import { functionRoutes } from './functions.ts';
import { HubReviews } from './hub-reviews.ts';
import { keyRoutes, requeueRoute } from './keys.ts';
import { objectRoute } from './objects.ts';
import { overviewRoutes } from './overview.ts';
import { problemRoutes } from './problems.ts';
import { TenantQuery } from './requests.ts';
import { apiRouter, withOpenApi } from './router.ts';
import type { Problem } from './schemas/common.ts';
import { searchRoute } from './search.ts';

export interface ApiOptions extends LocalRoles {
  /** The administrator's token. Without one there is no administrator. */
  token: string | undefined;
  /** What hub tokens must be issued for. Default: the hub's own audience. */
  audience: string | undefined;
  version: string;
}

export interface Api {
  /** Serves the API, Bull Board and the console, and passes other requests on. */
  router: Router;
  /** Whether a request may see a path that shows every tenant, such as /due. If not, the refusal has been sent. */
  permits(path: string, request: Request, response: Response): Promise<boolean>;
  /** Whose series a request may see at /metrics: everyone's, or those of its tenants. Undefined once a refusal is sent. */
  metricsScope(request: Request, response: Response): Promise<'all' | Registration[] | undefined>;
  close(): Promise<void>;
}

export function createApi(
  runtime: Runtime,
  { token, audience, version, ...roles }: ApiOptions,
  consoleRouter: Router,
): Api {
  const { fleet, log } = runtime;
  const data = new FleetData(runtime, roles);
  const audit = new AuditLog(log);
  const hub = fleet.registry && new HubReviews(fleet.home.client, audience, log);
  const authenticator = new Authenticator(token, hub, audit);
  const routes = [
    ...overviewRoutes(data, version),
    ...clusterRoutes(data),
    ...problemRoutes(data),
    ...keyRoutes(data),
    objectRoute(data),
    ...functionRoutes(data),
    ...findingsRoutes(data),
    searchRoute(data),
    requeueRoute(data),
    ...bullBoardRoutes(token),
  ];

  function sendError(thrown: unknown, request: Request, response: Response): void {
    const error = httpErrorOf(thrown);
    if (error.code === 'internal') log.error({ error: messageOf(thrown) }, 'An API request failed');
    audit.refused(request, error);
    const problem: Problem = { error: error.message, code: error.code };
    if (response.headersSent) response.destroy();
    else response.status(error.status).set(error.headers).json(problem);
  }

  const router = express.Router();
  router.use('/api', apiRouter(withOpenApi(routes, version), data, authenticator, audit));
  router.use(BULL_BOARD_PATH, bullBoard(data, token, authenticator));
  router.use(consoleRouter);
  router.use((error: unknown, request: Request, response: Response, _next: NextFunction) =>
    sendError(error, request, response),
  );

  return {
    router,
    async permits(path, request, response) {
      try {
        const caller = await authenticator.authenticate(request);
        if (await caller.may({ verb: 'get', path })) return true;
        throw new HttpError('forbidden', `${caller.user} may not get the non-resource URL ${path}`);
      } catch (error) {
        sendError(error, request, response);
        return false;
      }
    },
    async metricsScope(request, response) {
      try {
        const caller = await authenticator.authenticate(request);
        const query = TenantQuery.safeParse({ tenant: request.query.tenant }).data;
        if (!query) throw new HttpError('invalid', 'tenant must be the name of one namespace');
        if (!query.tenant && (await caller.may({ verb: 'get', path: '/metrics' }))) return 'all';
        return await clustersInScope(fleet, caller, 'get', query);
      } catch (error) {
        sendError(error, request, response);
        return undefined;
      }
    },
    close: () => data.close(),
  };
}
