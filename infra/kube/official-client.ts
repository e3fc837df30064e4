// Runs the API classes of `@kubernetes/client-node` over a `KubeClient`. The library makes each request and reads each
// answer, and its own HTTP code is never used. It is large, so it is loaded by the first call.
import type * as Library from '@kubernetes/client-node/dist/gen/index.js';
import { decodeJson, encodeJson } from '../primitives/json.ts';
import type { Signal } from '../primitives/waiting.ts';
import { PATCH_TYPES } from './client.ts';
import { ApiError, isApiError } from './errors.ts';
import type { ApiRequest, KubeClient } from './types.ts';

type ApiName = Extract<keyof typeof Library, `${string}Api`>;
type InstanceOf<Class> = Class extends new (configuration: never) => infer Instance ? Instance : never;

/** An API class of the official client, or the name of one. */
export type Api = ApiName | (new (configuration: never) => object);

/** What `new` makes of an API class. */
export type ApiOf<A extends Api> = InstanceOf<A extends ApiName ? (typeof Library)[A] : A>;

/** Where the calls go. `send` gets those to resources, and resolves to the answer's JSON or text. */
export interface ApiBackend {
  client: Pick<KubeClient, 'discover' | 'read'>;
  signal: Signal;
  send(request: ApiRequest): Promise<unknown>;
}

const DISCOVERY_PATH = /^\/(?:version|api(?:\/v1)?|apis(?:\/\w[^/]*){0,2})\/?$/;
const RESOURCE_PATH =
  /^\/(?:api|apis\/(?<group>[^/]+))\/(?<version>[^/]+)(?:\/namespaces\/(?<namespace>[^/]+)(?!\/(?:status|finalize)$))?\/(?<plural>[^/]+)(?:\/(?<name>[^/]+)(?:\/(?<subresource>[^/]+))?)?$/;
/** A URL drops such a step, so deleting the Pod `..` would delete its namespace, and deleting `` every Pod. */
const VANISHING_STEP = /\/\.{0,2}(?:\/|$)/;
const STREAMS = ['attach', 'exec', 'portforward', 'proxy'];

/** An instance of the class, on which only methods can be called. */
export function officialApi<A extends Api>(api: A, backend: ApiBackend): ApiOf<A> {
  let instance: Promise<Record<string, unknown>> | undefined;
  const methodOf =
    (name: string | symbol) =>
    async (...args: unknown[]): Promise<unknown> => {
      const loaded = await (instance ??= instantiate(api, backend));
      const method = loaded[String(name)];
      if (typeof method !== 'function') throw new TypeError(`The API has no method ${String(name)}`);
      return Reflect.apply(method, loaded, args);
    };
  // With a `then`, it would pass for a promise.
  return new Proxy({}, { get: (_, name) => (name === 'then' ? undefined : methodOf(name)) }) as ApiOf<A>;
}

async function instantiate(api: Api, backend: ApiBackend): Promise<Record<string, unknown>> {
  const library = await import('@kubernetes/client-node/dist/gen/index.js');
  const ApiClass: unknown = typeof api === 'string' && api.endsWith('Api') ? library[api] : api;
  if (typeof ApiClass !== 'function')
    throw new TypeError(`${String(api)} is not an API class of @kubernetes/client-node`);
  const configuration = library.createConfiguration({
    baseServer: {
      makeRequestContext(path, method) {
        if (VANISHING_STEP.test(path) && !DISCOVERY_PATH.test(path))
          throw new TypeError(`${path} has a name or a namespace that is empty, "." or ".."`);
        return new library.RequestContext(`https://cluster.invalid${path}`, method);
      },
    },
    httpApi: library.wrapHttpLibrary({
      async send(call) {
        const answer = await answerOf(call, backend).catch(throwWithCode);
        const [type, text] =
          typeof answer === 'string' ? ['text/plain', answer] : ['application/json', encodeJson(answer)];
        const body = new library.SelfDecodingBody(Promise.resolve(Buffer.from(text)));
        return new library.ResponseContext(200, { 'content-type': type }, body);
      },
    }),
  });
  return Reflect.construct(ApiClass, [configuration]) as Record<string, unknown>;
}

/** Code that was written for the library looks for the `code` and the `body` of its `ApiException`. */
function throwWithCode(error: unknown): never {
  if (!isApiError(error)) throw error;
  const { status: code, reason, message } = error;
  throw Object.assign(error, { code, body: encodeJson({ kind: 'Status', code, reason, message }) });
}

async function answerOf(call: Library.RequestContext, backend: ApiBackend): Promise<unknown> {
  const { pathname, searchParams } = new URL(call.getUrl());
  const method = call.getHttpMethod() as ApiRequest['method'];
  if (method === 'GET' && DISCOVERY_PATH.test(pathname)) return backend.client.read(pathname, backend.signal);

  const steps = Object.entries(RESOURCE_PATH.exec(pathname)?.groups ?? {});
  const {
    group = '',
    version,
    namespace,
    plural,
    name,
    subresource,
  } = Object.fromEntries(
    steps.map(([part, text]: [string, string | undefined]) => [part, text && decodeURIComponent(text)]),
  );
  const query = Object.fromEntries(searchParams);
  const isStream = query.watch === 'true' || query.follow === 'true' || STREAMS.includes(subresource ?? '');
  if (!version || !plural || isStream) {
    throw new TypeError(
      `${method} ${pathname} cannot be sent: watches, streams, proxies and paths outside the API are not supported`,
    );
  }
  const type = await backend.client.discover({ group, version, plural });
  if (!type || (namespace !== undefined && !type.namespaced))
    throw new ApiError(404, 'NotFound', `The API server does not serve ${pathname}`);

  const [text, headers] = [call.getBody(), new Headers(call.getHeaders())];
  const body = typeof text === 'string' ? decodeJson(text) : undefined;
  const patchType = method === 'PATCH' ? patchTypeOf(headers.get('content-type')) : undefined;
  const asText = subresource === 'log';
  return backend.send({ method, type, namespace, name, subresource, query, body, patchType, asText });
}

/** The library keeps a header under each spelling that it was set with, and the last is the caller's own. */
function patchTypeOf(contentTypes: string | null): ApiRequest['patchType'] {
  const contentType = contentTypes?.split(', ').at(-1);
  const [patchType] = Object.entries(PATCH_TYPES).find(([, known]) => known === contentType) ?? [];
  if (!patchType) throw new TypeError(`${contentType} is not a type of patch`);
  return patchType as keyof typeof PATCH_TYPES;
}
