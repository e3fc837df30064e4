import { expect } from 'vitest';
import { z } from 'zod';

export const ADMIN_TOKEN = 'an-administrators-token-for-tests';

export interface Reply {
  status: number;
  headers: Headers;
  body: any;
}

/** Calls the API, and holds every answer to the OpenAPI document that it serves: no field missing, and none extra. */
export class ApiProbe {
  /** The operations that have answered with success. */
  readonly exercised = new Set<string>();

  private constructor(
    readonly url: string,
    readonly document: any,
  ) {}

  static async open(url: string): Promise<ApiProbe> {
    const headers = { authorization: `Bearer ${ADMIN_TOKEN}` };
    return new ApiProbe(url, await (await fetch(`${url}/api/v1/openapi.json`, { headers })).json());
  }

  get operations(): { method: string; path: string; operation: any }[] {
    return Object.entries<any>(this.document.paths).flatMap(([path, methods]) =>
      Object.entries(methods).map(([method, operation]) => ({
        method: method.toUpperCase(),
        path: path.slice('/api/v1'.length),
        operation,
      })),
    );
  }

  /** `line` is such as `GET /clusters`. A string body is sent as it is. */
  as(token: string | undefined): (line: string, body?: unknown) => Promise<Reply> {
    return async (line, body) => {
      const [method, path] = line.split(' ');
      const response = await fetch(`${this.url}/api/v1${path}`, {
        method,
        headers: token ? { authorization: `Bearer ${token}` } : {},
        body: typeof body === 'string' ? body : JSON.stringify(body),
      });
      const text = await response.text();
      const reply = { status: response.status, headers: response.headers, body: text && JSON.parse(text) };
      this.check(method, path.split('?')[0], reply);
      return reply;
    };
  }

  private check(method: string, path: string, { status, body }: Reply): void {
    const { operation } =
      this.operations.find(
        (each) =>
          each.method === method && new RegExp(`^${each.path.replace(/\{\w+\}/g, '[^/]+')}$`).test(path),
      ) ?? {};
    if (status < 300) this.exercised.add(operation.operationId);
    const schema =
      status < 300
        ? operation.responses[status].content?.['application/json'].schema
        : { $ref: '#/components/schemas/Problem' };
    if (!schema) return expect(body).toBe('');
    const text = JSON.stringify({ ...schema, $defs: this.document.components.schemas });
    const closed = JSON.parse(text.replaceAll('#/components/schemas/', '#/$defs/'), (_key, value) =>
      value?.type === 'object' && value.properties ? { additionalProperties: false, ...value } : value,
    );
    expect(z.fromJSONSchema(closed).safeParse(body).error?.issues, `${method} ${path}`).toBeUndefined();
  }
}
