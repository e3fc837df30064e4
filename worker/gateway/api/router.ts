// Serves a table of routes, and describes the same table as an OpenAPI document. Every request goes through the same
// steps in the same order: authentication, validation, authorization, the handler and the audit log. A step that
// refuses throws an `HttpError`.

import express, { type Request, type Response, type Router } from 'express';
import { z } from 'zod';
import type { Registration } from '../../model/cluster.ts';
import { type AuditLog, isChange } from './audit.ts';
import type { Authenticator } from './authentication.ts';
import {
  API_GROUP,
  type ApiCaller,
  clustersInScope,
  type RequiredAccess,
  RESOURCE,
} from './authorization.ts';
import { clipped, HttpError } from './errors.ts';
import type { FleetData } from './fleet-data.ts';
import { NoQuery, type ScopeQuery } from './requests.ts';
import { components, OpenApiDocument, Problem } from './schemas/common.ts';

interface RouteInput<Params = unknown, Query = unknown, Body = unknown> {
  params: Params;
  query: Query;
  body: Body;
}

interface RouteContext<Params, Query, Body> extends RouteInput<Params, Query, Body> {
  caller: ApiCaller;
  /**
   * The clusters that the request names and on which the caller has the route's verb, by tenant and name. A handler
   * that starts from these, and from no others, keeps tenants apart.
   */
  clusters: Registration[];
  request: Request;
  response: Response;
}

/** One operation. Validation, access, the audit log and the OpenAPI document all follow from it. */
export interface Route<Params = unknown, Query = unknown, Body = unknown, Result = unknown> {
  /** Its name in the OpenAPI document and the audit log. */
  id: string;
  method: 'get' | 'post' | 'delete';
  /** Under /api/v1, with parameters in braces. */
  path: string;
  summary: string;
  /** With `administrator` and `any-token`, the handler gets no `clusters`. */
  access: RequiredAccess;
  params?: z.ZodObject & z.ZodType<Params>;
  query?: z.ZodObject & z.ZodType<Query>;
  body?: z.ZodType<Body>;
  /** One of the named schemas. Without it there is no body. */
  returns?: z.ZodType<Result>;
  /** Default: 200. */
  status?: number;
  /**
   * The tenant and cluster to authorize, and what the audit log records. Default: the path, the query and the body
   * together, so a route whose input can hold a secret must give its own.
   */
  target?(input: RouteInput<Params, Query, Body>): ScopeQuery;
  handle(context: RouteContext<Params, Query, Body>): Promise<NoInfer<Result>> | NoInfer<Result>;
}

/** What the routes that only read have in common. */
export const READ = { method: 'get', access: 'get' } as const;

/** Gives a handler the types of its schemas. */
export function route<Params, Query, Body, Result = void>(
  definition: Route<Params, Query, Body, Result>,
): Route {
  return definition;
}

const LARGEST_BODY_BYTES = 256 * 1024;
const MOST_ISSUES = 5;
const HEADERS = { 'cache-control': 'no-store', 'x-content-type-options': 'nosniff' };

/** Any content type will do: a form on another site cannot send the token. */
const parseJson = express.json({ limit: LARGEST_BODY_BYTES, type: () => true, inflate: false });

/** The router to mount at /api. It checks the token first, even for a path that has no route. */
export function apiRouter(
  routes: Route[],
  data: FleetData,
  authenticator: Authenticator,
  audit: AuditLog,
): Router {
  const router = express.Router();
  router.use(async (request, response, next) => {
    response.set(HEADERS);
    response.locals.caller = await authenticator.authenticate(request);
    next();
  });

  async function serve(route: Route, request: Request, response: Response): Promise<void> {
    const caller = response.locals.caller as ApiCaller;
    audit.annotate(request, { action: route.id });
    const input: RouteInput = {
      params: route.params && valid('path', route.params, request.params),
      query: valid('query', route.query ?? NoQuery, request.query),
      body: route.body && valid('body', route.body, await readBody(request, response)),
    };
    const target =
      route.target?.(input) ?? (Object.assign({}, input.query, input.body, input.params) as ScopeQuery);
    audit.annotate(request, { target });
    const clusters = await clustersInScope(data.runtime.fleet, caller, route.access, target);
    const result = await route.handle({ ...input, caller, clusters, request, response });
    if (isChange(request)) data.noteChange(clusters);
    const { status = 200 } = route;
    audit.done(request, status);
    if (route.returns) response.status(status).json(result);
    else response.status(status).end();
  }

  for (const path of new Set(routes.map((route) => route.path))) {
    const here = routes.filter((route) => route.path === path);
    const methods = router.route(`/v1${path.replace(/\{(\w+)\}/g, ':$1')}`);
    for (const route of here) methods[route.method]((request, response) => serve(route, request, response));
    const allow = here.map(({ method }) => method.toUpperCase()).join(', ');
    methods.all(() => {
      throw new HttpError('method', `This path takes ${allow}`, { allow });
    });
  }
  router.use(() => {
    throw new HttpError('missing', 'There is no such route. See /api/v1/openapi.json');
  });
  return router;
}

function valid<Value>(part: string, schema: z.ZodType<Value>, value: unknown): Value {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const issues = result.error.issues
    .slice(0, MOST_ISSUES)
    .map(({ path, message }) => clipped(path.length > 0 ? `${path.join('.')}: ${message}` : message));
  throw new HttpError('invalid', `Invalid ${part}: ${issues.join('; ')}`);
}

function readBody(request: Request, response: Response): Promise<unknown> {
  return new Promise((resolve, reject) => {
    parseJson(request, response, (error?: { status?: number }) => {
      if (error) reject(bodyError(error.status));
      else resolve(request.body);
    });
  });
}

/** Replaces the parser's own message, which quotes the body and so perhaps a credential. */
function bodyError(status: number | undefined): HttpError {
  if (status === 413) return new HttpError('too-large', `The body is over ${LARGEST_BODY_BYTES / 1024} KiB`);
  if (status === 415) return new HttpError('encoding', 'The body must be UTF-8, and not compressed');
  return new HttpError('invalid', 'The body is not a JSON object');
}

const referenceTo = (id: string): string => `#/components/schemas/${id}`;
const asJson = (schema: object): object => ({ 'application/json': { schema } });

/** Adds the route that describes the table, itself included. */
export function withOpenApi(routes: Route[], version: string): Route[] {
  let document: Record<string, unknown> | undefined;
  const all: Route[] = [
    ...routes,
    route({
      id: 'getOpenApi',
      method: 'get',
      path: '/openapi.json',
      summary: 'This document',
      access: 'any-token',
      returns: OpenApiDocument,
      handle: () => (document ??= documentOf(all, version)),
    }),
  ];
  return all;
}

function documentOf(routes: Route[], version: string): Record<string, unknown> {
  const paths: Record<string, Record<string, object>> = {};
  for (const each of routes) (paths[`/api/v1${each.path}`] ??= {})[each.method] = operationOf(each);
  // Read as input, an object may have more fields than are listed, which leaves room for new ones.
  const { schemas } = z.toJSONSchema(components, { uri: referenceTo, io: 'input' });
  return {
    openapi: '3.1.0',
    info: { title: 'Longshore', version },
    security: [{ bearer: [] }],
    paths,
    components: {
      securitySchemes: { bearer: { type: 'http', scheme: 'bearer' } },
      schemas: Object.fromEntries(Object.entries(schemas).map(([id, schema]) => [id, embedded(schema)])),
    },
  };
}

function operationOf({ id, summary, access, status = 200, params, query, body, returns }: Route): object {
  const needs = { administrator: "the administrator's token", 'any-token': 'any valid token' }[
    access as string
  ];
  return {
    operationId: id,
    summary,
    description: `Needs ${needs ?? `\`${access}\` on \`${RESOURCE}.${API_GROUP}\` in the tenant's namespace`}.`,
    parameters: [...parametersOf('path', params), ...parametersOf('query', query)],
    requestBody: body && { required: true, content: asJson(inputSchema(body)) },
    responses: {
      [status]: { description: 'Success', content: returns && namedContent(returns) },
      default: { description: 'A refusal or a failure', content: namedContent(Problem) },
    },
  };
}

function parametersOf(place: 'path' | 'query', fields: z.ZodObject | undefined): object[] {
  if (!fields) return [];
  const { properties = {}, required = [] } = inputSchema(fields);
  return Object.entries(properties).map(([name, schema]) => ({
    name,
    in: place,
    required: required.includes(name),
    schema,
  }));
}

function namedContent(schema: z.ZodType): object {
  return asJson({ $ref: referenceTo(components.get(schema)!.id) });
}

function inputSchema(schema: z.ZodType): z.core.JSONSchema.BaseSchema {
  return embedded(z.toJSONSchema(schema, { io: 'input' }));
}

/** Drops the keywords that mark a schema as a document of its own. */
function embedded({ $schema: _dialect, $id: _id, ...schema }: z.core.JSONSchema.BaseSchema): typeof schema {
  return schema;
}
