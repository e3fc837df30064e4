import express, { type Request, type Response, type Router } from 'express';
import type { z } from 'zod';
import type { Fleet } from '../../model/cluster.ts';
import { noteOf } from './audit.ts';
import type { Caller } from './caller.ts';
import type { Gate } from './gate.ts';
import { clipped, Refusal } from './refusal.ts';
import { LARGEST_BODY_BYTES, NoQuery } from './requests.ts';
import type { Input, Route, Target } from './route.ts';
import { clustersInScope } from './scope.ts';

const MOST_ISSUES = 5;
const HEADERS = { 'cache-control': 'no-store', 'x-content-type-options': 'nosniff' };

/** Any content type will do: a form on another site cannot send the token. */
const parseJson = express.json({ limit: LARGEST_BODY_BYTES, type: () => true, inflate: false });

/** Serves a table of routes, to be mounted at /api. The token is checked before all else. Refusals are thrown. */
export function apiRouter(routes: Route[], fleet: Fleet, gate: Gate): Router {
  const router = express.Router();
  router.use(async (request, response, next) => {
    response.set(HEADERS);
    response.locals.caller = await gate.admit(request);
    next();
  });

  async function serve(route: Route, request: Request, response: Response): Promise<void> {
    const caller = response.locals.caller as Caller;
    noteOf(request).action = route.id;
    const input: Input = {
      params: route.params && valid('path', route.params, request.params),
      query: valid('query', route.query ?? NoQuery, request.query),
      body: route.body && valid('body', route.body, await readBody(request, response)),
    };
    const target =
      route.target?.(input) ?? (Object.assign({}, input.query, input.body, input.params) as Target);
    noteOf(request).target = target;
    const clusters = await clustersInScope(fleet, caller, route, target);
    const answer = await route.handle({ ...input, caller, clusters, request, response });
    const { status = 200 } = route;
    gate.audit.done(request, status);
    if (route.answer) response.status(status).json(answer);
    else response.status(status).end();
  }

  for (const path of new Set(routes.map((route) => route.path))) {
    const here = routes.filter((route) => route.path === path);
    const methods = router.route(`/v1${path.replace(/\{(\w+)\}/g, ':$1')}`);
    for (const route of here) methods[route.method]((request, response) => serve(route, request, response));
    const allow = here.map(({ method }) => method.toUpperCase()).join(', ');
    methods.all(() => {
      throw new Refusal('method', `This path takes ${allow}`, { allow });
    });
  }
  router.use(() => {
    throw new Refusal('missing', 'There is no such route. See /api/v1/openapi.json');
  });
  return router;
}

function valid<Value>(part: string, schema: z.ZodType<Value>, value: unknown): Value {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const issues = result.error.issues
    .slice(0, MOST_ISSUES)
    .map(({ path, message }) => clipped(path.length > 0 ? `${path.join('.')}: ${message}` : message));
  throw new Refusal('invalid', `Invalid ${part}: ${issues.join('; ')}`);
}

function readBody(request: Request, response: Response): Promise<unknown> {
  return new Promise((resolve, reject) => {
    parseJson(request, response, (error?: { status?: number }) => {
      if (error) reject(bodyRefusal(error.status));
      else resolve(request.body);
    });
  });
}

/** The parser's own message quotes the body, which may hold a credential. */
function bodyRefusal(status: number | undefined): Refusal {
  if (status === 413) return new Refusal('too-large', `The body is over ${LARGEST_BODY_BYTES / 1024} KiB`);
  if (status === 415) return new Refusal('encoding', 'The body must be UTF-8, and not compressed');
  return new Refusal('invalid', 'The body is not a JSON object');
}
