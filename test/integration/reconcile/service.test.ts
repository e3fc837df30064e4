// `ctx.service` through a real API server, under the generated permissions, to servers behind the sandbox's node.
import { createServer, type RequestListener } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import {
  ConfigMap,
  type Context,
  defineController,
  issueCertificate,
  matching,
  Node,
  Pod,
  Service,
  ServiceAccount,
  servicePermissions,
} from 'longshore';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { PodConnection } from '../../../infra/kube/service-connection.ts';
import { renderDiff } from '../../../worker/cli/commands/plan.ts';
import { memberOf, SimpleFleet } from '../../../worker/fleet/members.ts';
import { serviceClients } from '../../../worker/reconcile/service.ts';
import { connectAdmin } from '../../../worker/testing/admin.ts';
import { SandboxNode } from '../../../worker/testing/node.ts';
import { runOnce } from '../../../worker/testing/run-once.ts';
import { plan } from '../../../worker/tools/plan.ts';
import { startConnectProxy } from '../../support/agents.ts';
import { dumpRedis } from '../../support/dump-redis.ts';
import { type Harness, type Installation, startHarness } from '../../support/harness.ts';
import { listen, testClient, unique } from '../../support/kube-harness.ts';

const namespace = 'default';
const labels = { job: 'true' };
const jobs = new Map<string, (ctx: Context) => unknown>();
const caller = defineController({
  name: 'caller',
  for: matching(ConfigMap, { selector: { matchLabels: labels } }),
  permissions: servicePermissions(),
  backoff: { initial: 600_000, max: 600_000 },
  async reconcile({ metadata }, ctx) {
    await jobs.get(metadata.name)?.(ctx);
  },
});

let harness: Harness;
let app: Installation;
let node: SandboxNode;
beforeAll(async () => {
  harness = await startHarness();
  const stopped = new AbortController();
  const { admin, client } = await connectAdmin(harness.plane);
  node = new SandboxNode(admin, client, stopped.signal);
  await admin.apply(ServiceAccount.of({ metadata: { name: 'default' } }));
  app = await harness.install([caller], { namespaces: [namespace] });
  await app.start();
  return () => (stopped.abort(), client.close());
});
afterAll(() => harness.stop());

/** What `job` gives in a run of the pool. */
function inRun<T>(job: (ctx: Context) => Promise<T>): Promise<T> {
  const name = unique('job');
  return new Promise((resolve, reject) => {
    jobs.set(name, (ctx) => {
      jobs.delete(name);
      const result = job(ctx);
      result.then(resolve, reject);
      return result;
    });
    harness.admin.apply(ConfigMap.of({ metadata: { name, namespace, labels } })).catch(reject);
  });
}

const failure = ({ name, reason, message }) => `${name} ${reason}: ${message}`;

/** A server that notes its requests. By default it echoes their bodies. */
async function server(answer?: RequestListener, pair?: object) {
  const seen = { requests: [] as string[], headers: {} as any, opened: 0, closed: 0 };
  const listener: RequestListener = (request, response) => {
    seen.requests.push(`${request.method} ${request.url}`);
    seen.headers = request.headers;
    if (answer) answer(request, response);
    else request.pipe(response.setHeader('content-length', request.headers['content-length'] ?? 0));
  };
  const http = pair ? createTlsServer(pair, listener) : createServer(listener);
  http.on('connection', (socket) => (seen.opened++, socket.on('close', () => seen.closed++)));
  return Object.assign(seen, { port: await listen(http) });
}

/**
 * A Service with a Pod for each local port, which are tried in that order: the first alone is ready, and there is a
 * second only with `publishNotReadyAddresses`. Nothing listens in a Pod without a port.
 */
async function serviceOf(ports: (number | undefined)[], spec = {}, name = unique('api')) {
  const selector = { app: name };
  const served = [{ name: 'http', port: 80, targetPort: 'web' }];
  const all = { selector, ports: served, publishNotReadyAddresses: ports.length > 1, ...spec };
  await harness.admin.apply(Service.of({ metadata: { name, namespace }, spec: all }));
  for (const [index, port] of ports.entries()) {
    const metadata = { name: `${name}-${index}`, namespace, labels: selector };
    const containers = [{ name: 'main', image: 'none', ports: [{ name: 'web', containerPort: 8080 }] }];
    await harness.admin.apply(Pod.of({ metadata, spec: { containers } }));
    await node.runPod(metadata.name, port ? { 8080: port } : {});
    if (index > 0) await setUnready(metadata.name);
  }
  return { name, port: 80 };
}

const setUnready = (pod: string) =>
  harness.admin.patch(
    Pod,
    `${namespace}/${pod}`,
    { status: { conditions: [{ type: 'Ready', status: 'False' }] } },
    'status',
  );

async function secured(name: string) {
  const ca = await issueCertificate({ commonName: 'CA', uses: ['ca'], validity: 3_600_000 });
  const hosts = [`${name}.${namespace}.svc`];
  return {
    ca: ca.cert,
    pair: await issueCertificate({ commonName: name, hosts, issuer: ca, validity: 3_600_000 }),
  };
}

test.for(['plain', 'tls'])(
  'a run sends %s requests over one connection, which ends with it',
  async (name) => {
    const { ca, pair } = await secured(name);
    const pod = await server(undefined, name === 'tls' ? pair : undefined);
    const options = { ...(await serviceOf([pod.port], {}, name)), ...(name === 'tls' && { tls: { ca } }) };
    const large = 'é'.repeat(1_500_000);
    const answers = await inRun((ctx) =>
      Promise.all([
        ctx.service(options).request('GET', '/a?b=c'),
        ctx.service(options).request('POST', '/large', { body: large }),
        ctx.service(options).request('HEAD', '/'),
        ctx
          .service({ ...options, headers: { Authorization: 'Basic abc' } })
          .request('PUT', '/json', { body: { a: 1 } }),
      ]),
    );
    expect(answers.map(({ status, text }) => [status, text === large ? 'large' : text])).toEqual([
      [200, ''],
      [200, 'large'],
      [200, ''],
      [200, '{"a":1}'],
    ]);
    expect(pod.requests).toEqual(['GET /a?b=c', 'POST /large', 'HEAD /', 'PUT /json']);
    expect(pod.headers).toEqual({
      host: `${name}.default.svc${name === 'tls' ? ':80' : ''}`,
      authorization: 'Basic abc',
      connection: 'keep-alive',
      'content-type': 'application/json',
      'content-length': '7',
    });
    await expect.poll(() => pod).toMatchObject({ opened: 1, closed: 1 });
  },
);

test('a Pod that cannot prove its name gets nothing', async () => {
  const [{ ca, pair }, other] = await Promise.all([secured('proven'), secured('proven')]);
  const pod = await server(undefined, pair);
  const options = await serviceOf([pod.port], {}, 'proven');
  const tried = [{ ca: other.ca }, { ca, servername: 'other.example' }, { ca: other.ca, servername: false }];
  const errors = await inRun((ctx) =>
    Promise.all(
      tried.map((tls) =>
        ctx
          .service({ ...options, tls })
          .request('PUT', '/')
          .catch(failure),
      ),
    ),
  );
  expect(errors).toEqual([
    expect.stringMatching(/^ServiceUnavailableError Unreachable: .* Pod proven-0: .*issuer certificate/),
    expect.stringMatching(/Unreachable: .*other\.example.* is not in the cert's altnames/),
    expect.stringMatching(/Unreachable: .*issuer certificate/),
  ]);
  expect(pod.requests).toEqual([]);

  const elsewhere = await serviceOf([pod.port], {}, 'not-named');
  await inRun((ctx) => ctx.service({ ...elsewhere, tls: { ca, servername: false } }).request('PUT', '/'));
  expect(pod.requests).toEqual(['PUT /']);
});

test('it says why a Service has no endpoint, and finds ports by name and by number', async () => {
  const { port } = await server();
  const numeric = await serviceOf([port], { ports: [{ name: 'http', port: 80, targetPort: 8080 }] });
  const [unready, deleted] = [await serviceOf([port]), await serviceOf([port])];
  await setUnready(`${unready.name}-0`);
  await harness.admin.patch(Pod, `${namespace}/${deleted.name}-0`, { metadata: { finalizers: ['a.b/c'] } });
  await harness.admin.delete(Pod, `${namespace}/${deleted.name}-0`);
  const cases = [
    [{ ...numeric, port: 'http' }, /^200$/],
    [{ ...numeric, port: 8080 }, /NoEndpoints: .* has no TCP port 8080$/],
    [{ name: 'missing', port: 80 }, /NoEndpoints: The Service default\/missing does not exist$/],
    [unready, /NoEndpoints: .* has no ready Pod$/],
    [deleted, /NoEndpoints: .* has no ready Pod$/],
    [await serviceOf([], { selector: undefined }), /NoEndpoints: .* selects no Pods$/],
    [await serviceOf([port], { ports: [{ port: 80, targetPort: 'x' }] }), /Pod with a port named x$/],
    [await serviceOf([undefined]), /Unreachable: .*-0: nothing listens on its port$/],
    [{ ...numeric, namespace: 'kube-system' }, /outside the namespaces in WATCH_NAMESPACE/],
  ] as const;
  const results = await inRun((ctx) => {
    const ask = async (options) => String((await ctx.service(options).request('PUT', '/')).status);
    return Promise.all(cases.map(([options]) => ask(options).catch(failure)));
  });
  expect(results).toEqual(cases.map(([, pattern]) => expect.stringMatching(pattern)));
});

test('a write goes to another Pod only if the first cannot have got it, and a read in any case', async () => {
  const [good, cutting] = [await server(), await server((request) => request.socket.destroy())];
  const [deaf, cut] = [await serviceOf([undefined, good.port]), await serviceOf([cutting.port, good.port])];
  // The kubelet of this Pod's node is gone.
  const lost = await serviceOf([good.port], { publishNotReadyAddresses: true });
  await setUnready(`${lost.name}-0`);
  const closed = createServer();
  const kubeletEndpoint = { Port: await listen(closed) };
  closed.close();
  const status = {
    addresses: [{ type: 'InternalIP', address: '127.0.0.1' }],
    daemonEndpoints: { kubeletEndpoint },
  };
  await harness.admin.create(Node.of({ metadata: { name: 'gone' }, status }));
  const spec = {
    nodeName: 'gone',
    containers: [{ name: 'main', image: 'none', ports: [{ name: 'web', containerPort: 1 }] }],
  };
  await harness.admin.apply(
    Pod.of({ metadata: { name: 'lost', namespace, labels: { app: lost.name } }, spec }),
  );
  const running = { phase: 'Running', conditions: [{ type: 'Ready', status: 'True' }] };
  await harness.admin.patch(Pod, `${namespace}/lost`, { status: running }, 'status');

  const error = await inRun(async (ctx) => {
    await ctx.service(deaf).request('POST', '/deaf', { body: 'x' });
    await ctx.service(lost).request('POST', '/lost');
    const error = await ctx.service(cut).request('POST', '/once').catch(failure);
    await ctx.service(cut).request('GET', '/twice');
    return error;
  });
  expect(error).toMatch(/^ServiceUnavailableError NoAnswer: .* no usable answer to a POST/);
  expect(cutting.requests).toEqual(['POST /once', 'GET /twice']);
  expect(good.requests).toEqual(['POST /deaf', 'POST /lost', 'GET /twice']);
});

test('an answer is bounded in time and size, and the next request connects anew', async () => {
  const pod = await server(({ url }, response) => {
    if (url === '/close') response.writeHead(503, { connection: 'close' }).end('bye');
    else if (url !== '/hang') response.writeHead(Number(url!.slice(1))).end('12345');
  });
  const options = await serviceOf([pod.port]);
  const results = await inRun(async (ctx) => {
    const { request } = ctx.service(options);
    return [
      await request('GET', '/200', { maxBytes: 5 }),
      await request('PUT', '/hang', { timeout: 200 }).catch(failure),
      await request('GET', '/200', { maxBytes: 4 }).catch(failure),
      await request('GET', '/404', { maxBytes: 4 }).catch(failure),
      await request('PUT', '/close'),
      await request('PUT', '/401'),
    ];
  });
  expect(results).toEqual([
    { status: 200, text: '12345' },
    expect.stringMatching(/NoAnswer: .*timed out after 0.2 s$/),
    expect.stringMatching(/NoAnswer: .*longer than maxBytes, 4$/),
    expect.stringMatching(/NoAnswer: .*longer than maxBytes, 4$/),
    { status: 503, text: 'bye' },
    { status: 401, text: '12345' },
  ]);
  expect(await app.metric('longshore_breaker_trips_total')).toBe(0);
});

test.for(['plain', 'tls'])(
  'a %s Pod that breaks HTTP fails only its request, and is hung up on',
  async (sort) => {
    const name = `broken-${sort}`;
    const { ca, pair } = await secured(name);
    const ok = 'HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok';
    const answers = [
      'no HTTP at all',
      'HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nshort',
      `HTTP/1.1 200 OK\r\nlong: ${'a'.repeat(100_000)}`,
      'HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: other\r\n\r\n',
      ok + ok,
    ];
    const pod = await server(
      ({ url, socket }) => socket.on('error', () => {}).end(answers[Number(url!.slice(1))]!),
      sort === 'tls' ? pair : undefined,
    );
    const options = { ...(await serviceOf([pod.port], {}, name)), ...(sort === 'tls' && { tls: { ca } }) };
    const results = await inRun((ctx) =>
      Promise.all(answers.map((_, index) => ctx.service(options).request('PUT', `/${index}`).catch(failure))),
    );
    const broke = expect.stringMatching(/^ServiceUnavailableError NoAnswer: .*: Pod broken-/);
    expect(results).toEqual([broke, broke, broke, broke, { status: 200, text: 'ok' }]);
    await expect.poll(() => pod).toMatchObject({ opened: 5, closed: 5 });
  },
);

test('the timeout holds while the API server is being dialled for the tunnel', async () => {
  const target = { ...(await serviceOf([undefined])), namespace };
  const route = { client: (await testClient(harness.plane)).client, forward: () => new Promise(() => {}) };
  const call = { method: 'GET', path: '/', headers: {}, body: undefined, timeout: 500, maxBytes: 1 };
  const connection = new PodConnection(route, target, new AbortController().signal);
  expect(await connection.request(call).catch(failure)).toMatch(/Unreachable: .*timed out after 0.5 s$/);
});

test('the end of a run ends its requests, and no later one is sent', async () => {
  const pod = await server(() => {});
  const options = await serviceOf([pod.port]);
  const { request, pending } = await inRun(async (ctx) => {
    const { request } = ctx.service(options);
    const pending = ['/first', '/queued'].map((path) => request('PUT', path).catch(failure));
    while (pod.requests.length === 0) await new Promise((resolve) => setTimeout(resolve, 10));
    return { request, pending };
  });
  const ended = expect.stringContaining('The reconcile has ended');
  expect(await Promise.all(pending)).toEqual([ended, ended]);
  expect(await request('PUT', '/late').catch(failure)).toEqual(ended);
  await expect.poll(() => pod).toMatchObject({ requests: ['PUT /first'], closed: 1 });
});

test.for(['plain', 'tls'])('the fence is checked as the bytes of a %s write leave', async (sort) => {
  const name = `fenced-${sort}`;
  const { ca, pair } = await secured(name);
  const pod = await server(undefined, sort === 'tls' ? pair : undefined);
  const target = {
    ...(await serviceOf([pod.port], {}, name)),
    namespace,
    ...(sort === 'tls' && { tls: { ca } }),
  };
  const { client } = await testClient(harness.plane);
  const connection = await client.connectService(target, new AbortController().signal);
  const call = { method: 'PUT', headers: {}, body: undefined, timeout: 60_000, maxBytes: 1 };
  // The lock is lost just after the first check, before TLS or the tunnel has passed the request on.
  let checks = 0;
  function beforeSend() {
    if (++checks > 1) throw new Error('The lock is lost');
  }
  await expect(connection.request({ ...call, path: '/late', beforeSend })).rejects.toThrow(
    /^The lock is lost$/,
  );
  await connection.request({ ...call, path: '/held', beforeSend() {} });
  expect(pod.requests).toEqual(['PUT /held']);
});

test('the history has the method and path of a write, and Redis nothing else of it', async () => {
  const pod = await server(({ headers }, response) => response.end(headers.authorization));
  const options = { ...(await serviceOf([pod.port])), headers: { authorization: 'Basic private-login' } };
  await inRun(async (ctx) => {
    await ctx.service(options).request('GET', '/private-read');
    const { text } = await ctx
      .service(options)
      .request('PUT', '/users/ann?private-query', { body: 'private-body' });
    throw new Error(`It said ${text}`);
  }).catch(() => {});
  const dump = () => dumpRedis(harness.redis.url, app.name);
  await expect.poll(dump).toContain('It said Basic ***');
  await expect.poll(dump).toContain('PUT /users/ann');
  expect((await dump()) + JSON.stringify(app.logs)).not.toContain('private-');
});

test('a plan and an observing cluster read from a Service, and only show its writes', async () => {
  const pod = await server();
  const options = await serviceOf([pod.port]);
  const answers: unknown[] = [];
  const controller = defineController({
    name: 'dry',
    for: matching(ConfigMap, { selector: { matchLabels: { dry: 'true' } } }),
    permissions: servicePermissions(),
    async reconcile(_, ctx) {
      await ctx.service(options).request('GET', '/read');
      answers.push(await ctx.service(options).request('DELETE', '/all?now'));
    },
  });
  await harness.admin.apply(ConfigMap.of({ metadata: { name: 'dry', namespace, labels: { dry: 'true' } } }));
  const dry = await harness.install([controller], { namespaces: [namespace] });
  onTestFinished(() => dry.stop());
  const { fleet, log } = dry.runtime;
  expect(renderDiff(await plan({ controllers: [controller], cluster: fleet.home, log }))).toBe(
    `# call Service default/${options.name} (dry)\n+DELETE /all\n\nPlan: 0 to create, 0 to update, 0 to delete, 1 to call.\n`,
  );
  const observing = { fleet: new SimpleFleet(fleet.home, [{ ...fleet.members()[0], mode: 'observe' }]) };
  await Promise.all([dry.startWatcher(), dry.startPool({}, observing)]);
  await expect
    .poll(() => dry.logs.find(({ msg }) => msg === `would call Service default/${options.name}`))
    .toMatchObject({ request: 'DELETE /all' });
  await expect.poll(() => answers.slice(0, 2)).toEqual(Array(2).fill({ status: 200, text: '{}' }));
  expect(new Set(pod.requests)).toEqual(new Set(['GET /read']));
});

test("the tunnel takes the kubeconfig's proxy, and ends with the cluster's client", async () => {
  const pod = await server();
  const target = { ...(await serviceOf([pod.port])), namespace };
  const proxy = await startConnectProxy('cluster.invalid:443', Number(new URL(harness.plane.server).port));
  onTestFinished(() => proxy.stop());
  const { client } = await testClient(harness.plane, {
    cluster: {
      server: 'https://cluster.invalid',
      'tls-server-name': 'kubernetes',
      'proxy-url': `http://127.0.0.1:${proxy.port}`,
    },
  });
  const connection = await client.connectService(target, new AbortController().signal);
  const call = { method: 'GET', path: '/', headers: {}, body: undefined, timeout: 60_000, maxBytes: 1 };
  expect(await connection.request(call)).toEqual({ status: 200, text: '' });
  // The cluster's token is for the API server alone.
  expect(Object.keys(pod.headers)).toEqual(['host', 'connection']);
  await client.close();
  await expect.poll(() => pod.closed).toBe(1);
});

test('a missing permission and an API server that is down are not blamed on the Service', async () => {
  const target = { ...(await serviceOf([(await server()).port])), namespace };
  const call = { method: 'GET', path: '/', headers: {}, body: undefined, timeout: 60_000, maxBytes: 1 };
  const ask = async (client) =>
    (await client.connectService(target, new AbortController().signal)).request(call);
  const lacking = defineController({ ...caller, permissions: servicePermissions().slice(0, 2) });
  const { runtime } = await harness.install([lacking], { namespaces: [namespace] });
  await expect
    .poll(() => ask(runtime.fleet.home.client).catch(failure))
    .toMatch(/^ApiError Forbidden: .*"pods\/portforward".* needs servicePermissions\(\)$/);

  const closed = createServer();
  const cluster = { server: `https://127.0.0.1:${await listen(closed)}` };
  closed.close();
  await expect(ask((await testClient(harness.plane, { cluster })).client)).rejects.toMatchObject({
    name: 'ConnectionError',
  });
});

test('runOnce answers from stand-ins, lists the writes, and refuses bad input without quoting it', async () => {
  const api = { name: 'api', port: 80 };
  function run(job: (ctx: Context) => unknown) {
    jobs.set('once', job);
    const services = {
      api: ({ method, path, body }) => ({ status: 201, text: `${method} ${path} ${body}` }),
    };
    return runOnce(caller, ConfigMap.of({ metadata: { name: 'once', labels } }), { services });
  }
  const { writes } = await run(async (ctx) => {
    await ctx.service(api).request('GET', '/');
    expect(await ctx.service(api).request('PUT', '/a?b', { body: [1] })).toEqual({
      status: 201,
      text: 'PUT /a?b [1]',
    });
  });
  expect(writes).toMatchObject([
    { action: 'call', request: 'PUT /a', object: { metadata: { name: 'api' } } },
  ]);

  const cases: [object, unknown[], string][] = [
    [{ name: 'other' }, ['GET', '/'], "not in runOnce's services"],
    [{ port: undefined }, [], "port must be a port's number or name"],
    [{ name: 'a/b' }, [], "name must be a Service's name"],
    [{ tls: {} }, [], 'ca must be certificates as PEM'],
    [{ tls: { insecure: true } }, [], 'unknown option "insecure"'],
    [{ headers: { a: 'b\r\nc: d' } }, [], 'Invalid character in header content ["a"]'],
    [{ headers: { 'Content-Length': '1' } }, [], 'cannot set Content-Length'],
    [{}, ['get', '/'], 'the method must be one of'],
    [{}, ['GET', '/a b'], 'the path must start with /'],
    [{}, ['PUT', '/', { body: new ArrayBuffer(1) }], 'body must be text, a Uint8Array or a JSON value'],
    [{}, ['PUT', '/', { body: new Map([['a', 1]]) }], 'body must be text'],
    [{}, ['GET', '/', { timeout: '1s' }], 'timeout must be milliseconds'],
  ];
  for (const [options, args, message] of cases) {
    await expect(run((ctx) => ctx.service({ ...api, ...options }).request(...args))).rejects.toThrow(message);
  }
});

test('behind an agent it fails for good, before any request', async () => {
  const { createClient } = await import('../../../infra/kube/client.ts');
  const relay = () => Promise.reject(new Error('It dialled'));
  const client = await createClient({
    name: 'far',
    server: 'https://far.invalid',
    relay,
    login: { type: 'none' },
  });
  onTestFinished(() => client.close());
  const service = serviceClients({ cluster: memberOf({ name: 'far', client }), defaultNamespace: namespace });
  expect(() => service({ name: 'api', port: 80 })).toThrow(
    expect.objectContaining({ name: 'TerminalError', reason: 'BehindAgent' }),
  );
});

test("the sandbox's node ends a Pod that is deleted", async () => {
  const key = `${namespace}/${(await serviceOf([undefined])).name}-0`;
  await harness.admin.delete(Pod, key);
  await expect.poll(() => harness.admin.get(Pod, key)).toBeUndefined();
});
