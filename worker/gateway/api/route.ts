import type { Request, Response } from 'express';
import type { z } from 'zod';
import type { Registration } from '../../model/cluster.ts';
import type { Caller } from './caller.ts';
import type { Verb } from './schemas.ts';

/** What a request is about. Either part narrows it. */
export interface Target {
  tenant?: string;
  cluster?: string;
}

export interface Input<Params = unknown, Query = unknown, Body = unknown> {
  params: Params;
  query: Query;
  body: Body;
}

export interface Call<Params, Query, Body> extends Input<Params, Query, Body> {
  caller: Caller;
  /**
   * The clusters that the request names and on which the caller has the route's verb, by tenant and name. A handler
   * that starts from these, and from no others, keeps tenants apart.
   */
  clusters: Registration[];
  request: Request;
  response: Response;
}

/** One operation. Validation, access, the audit log and the OpenAPI document all follow from it. */
export interface Route<Params = unknown, Query = unknown, Body = unknown, Answer = unknown> {
  /** Its name in the OpenAPI document and the audit log. */
  id: string;
  method: 'get' | 'post' | 'delete';
  /** Under /api/v1, with parameters in braces. */
  path: string;
  summary: string;
  /** A verb that the hub must allow in the tenant's namespace. The other two leave `clusters` empty. */
  access: Verb | 'administrator' | 'any-token';
  /** The virtual resource that the verb is on. Default: `clusters`. */
  resource?: string;
  params?: z.ZodObject & z.ZodType<Params>;
  query?: z.ZodObject & z.ZodType<Query>;
  body?: z.ZodType<Body>;
  /** One of the named schemas. Without it there is no body. */
  answer?: z.ZodType<Answer>;
  /** Default: 200. */
  status?: number;
  /** It also goes into the audit log. Default: the path, the query and the body together, so they must hold no secret. */
  target?(input: Input<Params, Query, Body>): Target;
  handle(call: Call<Params, Query, Body>): Promise<NoInfer<Answer>> | NoInfer<Answer>;
}

/** Gives a handler the types of its schemas. */
export function route<Params, Query, Body, Answer = void>(
  definition: Route<Params, Query, Body, Answer>,
): Route {
  return definition;
}
