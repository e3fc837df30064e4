// `ctx.service`: checks what a function asks of a Service, and sends it as a read or a write of the run. The clients of
// one Service share a connection, which closes with the run's signal.
import { validateHeaderName, validateHeaderValue } from 'node:http';
import type { ServiceAnswer, ServiceCall, ServiceConnection } from '../../infra/kube/types.ts';
import { encodeJson, isMapping } from '../../infra/primitives/json.ts';
import type { Signal } from '../../infra/primitives/waiting.ts';
import { Service } from '../sdk/builtin.ts';
import type { Context } from '../sdk/context.ts';
import { TerminalError } from '../sdk/errors.ts';
import { isDnsLabel } from '../sdk/names.ts';
import type { ServiceOptions, ServiceRequestOptions } from '../sdk/service.ts';
import { checkValues, mustBe, type OptionCheck } from '../sdk/unknown-option.ts';
import { resolveNamespace } from './reader.ts';
import type { SendCall } from './sender.ts';
import type { WriteScope } from './writer.ts';

const READS = ['GET', 'HEAD'];
const METHODS = [...READS, 'POST', 'PUT', 'PATCH', 'DELETE'];
const DEFAULT_TIMEOUT_MS = 30_000;
const DEFAULT_ANSWER_BYTES = 16 * 2 ** 20;
const MAX_ANSWER_BYTES = 64 * 2 ** 20;
const MAX_SHOWN_PATH_LENGTH = 200;
/** They frame the request, which is the connection's business. */
const FRAMING_HEADER = /^(?:host|connection|content-length|transfer-encoding|upgrade|expect)$/i;
const CREDENTIAL_HEADER = /auth|cookie|key|password|secret|token/i;

const isUpTo = (most: number) => (value: unknown) =>
  Number.isInteger(value) && (value as number) > 0 && (value as number) <= most;

/** No message repeats a value, which may be a credential. */
const checkHeaders: OptionCheck = (headers, path) => {
  if (!isMapping(headers) || Symbol.iterator in headers) return `${path} must be a plain object.`;
  for (const [name, value] of Object.entries(headers)) {
    if (FRAMING_HEADER.test(name)) return `${path} cannot set ${name}.`;
    if (typeof value !== 'string') return `the header ${name} must be text.`;
    validateHeaderName(name);
    validateHeaderValue(name, value);
  }
  return undefined;
};

const SERVICE_CHECKS = {
  name: mustBe("a Service's name", isDnsLabel),
  namespace: mustBe("a namespace's name", isDnsLabel),
  port: mustBe("a port's number or name", (port) => isUpTo(65_535)(port) || isDnsLabel(port)),
  tls: mustBe('{ ca, servername }', isMapping),
  headers: checkHeaders,
} satisfies Record<keyof ServiceOptions, OptionCheck>;
const TLS_CHECKS = {
  ca: mustBe(
    'certificates as PEM',
    (ca) => typeof ca === 'string' && ca.includes('-----BEGIN CERTIFICATE-----'),
  ),
  servername: mustBe(
    'a host name or false',
    (name) => name === false || (typeof name === 'string' && name !== ''),
  ),
};
const REQUEST_CHECKS = {
  // A built-in object with a tag, such as an ArrayBuffer, a Map or a Promise, would go out as `{}`.
  body: mustBe(
    'text, a Uint8Array or a JSON value',
    (body) => body instanceof Uint8Array || !(Symbol.toStringTag in Object(body)),
  ),
  headers: checkHeaders,
  timeout: mustBe('milliseconds', (ms) => typeof ms === 'number' && ms > 0 && ms < 2 ** 31),
  maxBytes: mustBe(`a whole number from 1 to ${MAX_ANSWER_BYTES}`, isUpTo(MAX_ANSWER_BYTES)),
} satisfies Record<keyof ServiceRequestOptions, OptionCheck>;

export function serviceClients(scope: WriteScope, sendCall: SendCall, signal: Signal): Context['service'] {
  const { cluster, secrets } = scope;
  const connections = new Map<string, Promise<ServiceConnection>>();

  return (options) => {
    checkValues('ctx.service', options, SERVICE_CHECKS, ['name', 'port']);
    if (options.tls) checkValues('ctx.service tls', options.tls, TLS_CHECKS, ['ca']);
    const { name, port, tls } = options;
    const target = { namespace: resolveNamespace(scope, Service, options)!, name, port, tls };
    if (cluster.client.isRelayed) {
      throw new TerminalError(
        `Cannot call the Service ${target.namespace}/${name}: this cluster is reached through an agent, which carries no port-forward. Register it with a kubeconfig, or run Longshore in it`,
        { reason: 'BehindAgent' },
      );
    }
    const id = JSON.stringify(target);

    async function send(call: ServiceCall): Promise<ServiceAnswer> {
      if (!connections.has(id)) connections.set(id, cluster.client.connectService(target, signal));
      return (await connections.get(id)!).request(call);
    }

    return {
      async request(method, path, requestOptions = {}) {
        const call = callOf(method, path, options.headers, requestOptions);
        for (const [header, value] of Object.entries(call.headers)) {
          if (CREDENTIAL_HEADER.test(header)) secrets.noteText(value.replace(/^\w+ /, ''));
        }
        signal.throwIfAborted();
        if (READS.includes(method)) return send(call);
        const request = `${method} ${secrets.hide(path.split('?')[0]!).slice(0, MAX_SHOWN_PATH_LENGTH)}`;
        const write = {
          action: 'call',
          kind: Service.kind,
          namespace: target.namespace,
          name,
          request,
        } as const;
        return { ...(await sendCall(write, (beforeSend) => send({ ...call, beforeSend }), signal)) };
      },
    };
  };
}

function callOf(
  method: string,
  path: string,
  shared: ServiceOptions['headers'],
  options: ServiceRequestOptions,
): ServiceCall {
  if (!METHODS.includes(method))
    throw new TypeError(`request: the method must be one of ${METHODS.join(', ')}.`);
  if (typeof path !== 'string' || !/^\/[!-~]*$/.test(path)) {
    throw new TypeError(
      'request: the path must start with /, and have its spaces and non-ASCII text encoded.',
    );
  }
  checkValues('request', options, REQUEST_CHECKS);
  const { body: given, timeout = DEFAULT_TIMEOUT_MS, maxBytes = DEFAULT_ANSWER_BYTES } = options;
  const isJson = given !== undefined && typeof given !== 'string' && !(given instanceof Uint8Array);
  const body = given === undefined ? undefined : Buffer.from(isJson ? encodeJson(given) : (given as string));
  const headers: ServiceCall['headers'] = isJson ? { 'content-type': 'application/json' } : {};
  for (const [name, value] of [shared, options.headers].flatMap((each) => Object.entries(each ?? {}))) {
    headers[name.toLowerCase()] = value;
  }
  if (body || !READS.includes(method)) headers['content-length'] = String(body?.length ?? 0);
  return { method, path, headers, body, timeout, maxBytes };
}
