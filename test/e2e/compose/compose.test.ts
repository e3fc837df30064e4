// Proves that the services of docker-compose.yml work together, with its commands, variables and health checks. They
// run as local processes, so the images themselves are not built.
import { execFile } from 'node:child_process';
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import { parse } from 'yaml';
import { createScratchDirectory } from '../../../infra/os/scratch-directory.ts';
import { findPrograms } from '../../../infra/sandbox/programs.ts';
import { composeModel, ROOT } from '../../support/compose-file.ts';
import { LocalCompose, sparePort } from './local-compose.ts';

const VIEWERS = join(ROOT, 'test/e2e/compose/viewers.yaml');

describe("docker-compose.yml's services, as local processes", () => {
  let scratch: Awaited<ReturnType<typeof createScratchDirectory>>;
  let model: any;
  let compose: LocalCompose;
  let consoleUrl: string;
  let token: string;
  /** False once a test has stopped services, so that the next one starts them again. */
  let isUp = false;

  const inScratch = (name: string) => join(scratch.path, name);

  /** Runs kubectl on the host, with the kubeconfig that was copied out after the first start. */
  async function kubectl(...args: string[]) {
    const flags = [`--kubeconfig=${inScratch('kubeconfig')}`, `--cache-dir=${inScratch('cache')}`];
    const { kubectl: program } = await findPrograms(['kubectl']);
    return (await promisify(execFile)(program, [...flags, ...args])).stdout.trim();
  }

  function api(path: string) {
    return fetch(`${consoleUrl}/api/v1${path}`, { headers: { authorization: `Bearer ${token}` } });
  }

  const redis = async (...args: string[]) =>
    (await compose.exec('redis', ['sh', '-c', `redis-cli -p 6379 ${args.join(' ')}`])).output;

  beforeAll(async () => {
    scratch = await createScratchDirectory(join(tmpdir(), 'compose-test-'));
    // The functions lie outside the checkout, and have no node_modules.
    cpSync(join(ROOT, 'worker/tools/init/template'), inScratch('my functions'), { recursive: true });
    const consolePort = await sparePort();
    consoleUrl = `http://127.0.0.1:${consolePort}`;
    const dotenv = [
      `API_SERVER_PORT=${await sparePort()}`,
      `CONSOLE_PORT=${consolePort}`,
      'FUNCTIONS_DIR=./my functions',
      'LONGSHORE_FUNCTIONS=rbac,./controller.ts',
      "REDIS_PASSWORD='p@ss/word #1'",
    ];
    model = await composeModel(scratch.path, dotenv.join('\r\n'));
    compose = new LocalCompose(model, scratch.path);
  });

  beforeEach(async () => {
    if (isUp) return;
    // Each replica costs seconds of CPU.
    await compose.up(undefined, { watcher: 1, worker: 1 });
    isUp = true;
    // These are read only once, so that a later `up` which changed them would fail the tests.
    if (token) return;
    writeFileSync(inScratch('kubeconfig'), compose.read('control-plane', '/state/kubeconfig'));
    token = compose.read('gateway', '/access/api-token').trim();
  });

  afterEach(function expectNoSecretLogged() {
    const { users } = parse(compose.read('worker', '/access/kubeconfig'));
    const admin = parse(compose.read('control-plane', '/state/kubeconfig')).users[0].user.token;
    const logs = [...compose.replicas.values()]
      .flat()
      .map(({ output }) => output)
      .join('');
    expect(logs).toContain('Ready');
    for (const secret of [token, users[0].user.token, admin, 'p@ss/word']) expect(logs).not.toContain(secret);
  });

  afterAll(async () => {
    await compose?.down();
    await scratch.remove();
  });

  it('converges an RBACDefinition, and an object of a mounted function', async () => {
    await kubectl('apply', '-f', VIEWERS, '-f', inScratch('my functions/examples.yaml'));
    await kubectl('wait', '--for=condition=Ready', '--timeout=60s', 'rbacdefinition/viewers', 'page/home');
    const objects = ['clusterrolebinding/viewers-auditors-view', 'configmap/home'];
    const [binding, page] = JSON.parse(await kubectl('get', ...objects, '-o=json')).items;
    expect(binding.subjects).toMatchObject([{ kind: 'Group', name: 'auditors' }]);
    expect(page.data).toEqual({ 'index.html': 'Hello' });
  });

  it("answers the API server's webhook calls", async () => {
    const file = inScratch('no-role.yaml');
    writeFileSync(
      file,
      readFileSync(VIEWERS, 'utf8').replace(
        /clusterRoleBindings.*/,
        'roleBindings: [{ namespace: default }]',
      ),
    );
    await expect
      .poll(() => kubectl('apply', '--dry-run=server', '-f', file).catch(String), { interval: 1000 })
      .toContain('roleBindings[0]: needs a clusterRole or a role');
  });

  it('runs the roles under the generated permissions, through a name that the certificate has', async () => {
    const [alias] = model.services['control-plane'].networks.default.aliases;
    const asWorker = (...args: string[]) =>
      compose.exec('worker', ['kubectl', `--tls-server-name=${alias}`, ...args]);
    expect(await asWorker('get', 'pages')).toMatchObject({ code: 0 });
    expect((await asWorker('get', 'nodes')).output).toContain(
      'User "system:serviceaccount:longshore-system:longshore" cannot list',
    );
  });

  it('serves the console on the published port, and the API only with the token', async () => {
    const page = await (await fetch(consoleUrl)).text();
    expect(page).toContain('<title>Longshore</title>');
    const [, script] = page.match(/<script[^>]* src="(.+?)"/)!;
    expect((await fetch(new URL(script!, consoleUrl))).headers.get('content-type')).toContain('javascript');
    expect((await fetch(`${consoleUrl}/api/v1/summary`)).status).toBe(401);
    expect((await api('/summary')).status).toBe(200);
    const status = () => compose.exec('gateway', ['longshore', 'status'], { LONGSHORE_SERVER: consoleUrl });
    await expect
      .poll(status, { interval: 1000 })
      .toMatchObject({ code: 0, output: expect.stringContaining('1 of 1 cluster healthy') });
  });

  it('names a function that cannot be loaded, and leaves the running installation as it was', async () => {
    const before = compose.read('worker', '/access/kubeconfig');
    const { code, output } = await compose.exec('setup', model.services.setup.command, {
      LONGSHORE_FUNCTIONS: './typo.ts',
    });
    expect(code).toBe(1);
    expect(output).toContain('cannot load "./typo.ts": there is no module at');
    expect(compose.read('worker', '/access/kubeconfig')).toBe(before);
  });

  it('gives Redis a password and no eviction', async () => {
    expect(await redis('config get maxmemory-policy')).toContain('noeviction');
    const stranger = await compose.exec('redis', ['sh', '-c', 'unset REDISCLI_AUTH; redis-cli -p 6379 ping']);
    expect(stranger.output).toContain('NOAUTH');
  });

  it('scales, is unhealthy without Redis, ends cleanly on SIGTERM, and keeps its state for the next `up`', async () => {
    isUp = false;
    await kubectl('create', 'configmap', 'kept');
    await redis('set kept yes');

    const counts = async () => (await api('/summary')).json();
    await expect.poll(counts).toMatchObject({ watchers: 1, workers: 1 });
    await compose.up(['worker'], { worker: 2 });
    await expect.poll(counts).toMatchObject({ watchers: 1, workers: 2 });

    await compose.stop('redis');
    expect((await compose.checkHealth('redis')).code).not.toBe(0);
    await expect
      .poll(() => compose.checkHealth('worker'), { interval: 500 })
      .toMatchObject({ code: 1, output: expect.stringContaining('Redis') });
    await compose.up(['redis']);
    const codes = await Promise.all(['worker', 'watcher', 'gateway'].map((name) => compose.stop(name)));
    expect(codes).toEqual([[0, 0], [0], [0]]);

    await compose.down();
    expect((await compose.checkHealth('control-plane')).code).not.toBe(0);
    await compose.up(['redis', 'setup']);
    expect(await kubectl('get', 'configmap/kept', '-o=name')).toBe('configmap/kept');
    expect(await redis('get kept')).toBe('yes');
    expect(compose.read('gateway', '/access/api-token').trim()).toBe(token);
  });
});
