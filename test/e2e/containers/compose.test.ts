// docker-compose.yml and the images on a real Docker engine. The tests share one `up`, and leave it running.
import { cp, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, expect, inject, test } from 'vitest';
import { parse } from 'yaml';
import { ROOT } from '../../support/compose-file.ts';
import { startDocker } from './docker.ts';
import { Host } from './host.ts';
import { IMAGES } from './images.ts';
import { INVALID, REFUSAL } from './steady-writes.ts';

const VIEWERS = join(import.meta.dirname, 'viewers.yaml');
const CONSOLE = 'http://127.0.0.1:8080';
const PASSWORD = 'p@ss/word #1';
const UP = ['up', '--wait', '--wait-timeout=300', '--pull=never'];

let host: Host;
let token: string;

const compose = (...args: string[]) =>
  host.run(['docker-compose', `--env-file=${host.path('.env')}`, ...args], { cwd: ROOT });
const exec = (service: string, ...command: string[]) => compose('exec', '-T', service, ...command);
const kubectl = (...args: string[]) =>
  host.run(['kubectl', `--kubeconfig=${host.path('kubeconfig')}`, ...args]);

/** Fetches from the host's side of the published port. */
async function fetchOnHost(path: string, headers = {}): Promise<{ status: number; text: string }> {
  const script = `const answer = await fetch(...${JSON.stringify([CONSOLE + path, { headers }])});
    console.log(JSON.stringify({ status: answer.status, text: await answer.text() }));`;
  return JSON.parse(await host.run([process.execPath, '--input-type=module'], { input: script }));
}

const summary = async () =>
  JSON.parse((await fetchOnHost('/api/v1/summary', { authorization: `Bearer ${token}` })).text);

beforeAll(async () => {
  host = await Host.start(inject('programs').env);
  await startDocker(host, inject('images').store);
  // The functions lie outside the checkout, and have no node_modules.
  await cp(join(ROOT, 'worker/tools/init/template'), host.path('my functions'), { recursive: true });
  const dotenv = [
    `FUNCTIONS_DIR=${host.path('my functions')}`,
    'LONGSHORE_FUNCTIONS=rbac,./controller.ts',
    `REDIS_PASSWORD='${PASSWORD}'`,
  ];
  await host.write('.env', dotenv.join('\r\n'));
  await compose(...UP, '--build').catch(async (error: Error) => {
    throw new Error(`${error.message}\n${await compose('logs', '--tail=20')}`);
  });
  // These are read only once, so that a later `up` which changed them would fail the tests.
  await compose('cp', 'control-plane:/state/kubeconfig', host.path('kubeconfig'));
  token = await exec('gateway', 'cat', '/access/api-token');
});

afterEach(async ({ task }) => {
  if (task.result?.state === 'fail') console.log(await compose('logs', '--tail=20'));
});

afterAll(async () => {
  await compose('down', '--volumes', '--timeout=0').finally(() => host.stop());
});

test('an RBACDefinition and an object of a mounted function converge, and the webhook is called', async () => {
  await kubectl('apply', '-f', VIEWERS, '-f', host.path('my functions/examples.yaml'));
  await kubectl('wait', '--for=condition=Ready', '--timeout=2m', 'rbacdefinition/viewers', 'page/home');
  const objects = ['clusterrolebinding/viewers-auditors-view', 'configmap/home'];
  const [binding, page] = JSON.parse(await kubectl('get', ...objects, '--output=json')).items;
  expect(binding.subjects).toMatchObject([{ kind: 'Group', name: 'auditors' }]);
  expect(page.data).toEqual({ 'index.html': 'Hello' });
  await expect(kubectl('apply', '-f', await host.write('invalid.json', INVALID))).rejects.toThrow(REFUSAL);
});

test('the roles have only the generated permissions, and log no secret', async () => {
  const tokenIn = (kubeconfig: string) => parse(kubeconfig).users[0].user.token;
  const own = tokenIn(await exec('worker', 'cat', '/access/kubeconfig'));
  await expect(kubectl(`--token=${own}`, 'get', 'persistentvolumes')).rejects.toThrow(
    'User "system:serviceaccount:longshore-system:longshore" cannot list',
  );
  const logs = await compose('logs');
  expect(logs).toContain('Ready');
  const admin = tokenIn(await readFile(host.path('kubeconfig'), 'utf8'));
  for (const secret of [token, own, admin, PASSWORD]) expect(logs).not.toContain(secret);
});

test('the console is served on the published port, and the API only with the token', async () => {
  const { text: page } = await fetchOnHost('/');
  expect(page).toContain('<title>Longshore</title>');
  const [, script] = /<script[^>]* src="(.+?)"/.exec(page)!;
  expect((await fetchOnHost(new URL(script!, CONSOLE).pathname)).status).toBe(200);
  expect((await fetchOnHost('/api/v1/summary')).status).toBe(401);
  await expect.poll(() => exec('gateway', 'longshore', 'status')).toContain('1 of 1 cluster healthy');
});

test('a function that cannot be loaded is named, and the running installation stays as it was', async () => {
  const before = await exec('worker', 'cat', '/access/kubeconfig');
  await expect(
    compose('run', '--rm', '--no-deps', '--env=LONGSHORE_FUNCTIONS=./typo.ts', 'setup'),
  ).rejects.toThrow('cannot load "./typo.ts": there is no module at');
  expect(await exec('worker', 'cat', '/access/kubeconfig')).toBe(before);
});

test('Redis has a password and no eviction', async () => {
  expect(await exec('redis', 'redis-cli', 'config', 'get', 'maxmemory-policy')).toContain('noeviction');
  expect(await exec('redis', 'env', '-u', 'REDISCLI_AUTH', 'redis-cli', 'ping')).toContain('NOAUTH');
});

test('workers scale, are unhealthy without Redis and end cleanly, and the state is kept for the next `up`', async () => {
  await kubectl('create', 'configmap', 'kept');
  await exec('redis', 'redis-cli', 'set', 'kept', 'yes');
  await compose(...UP, '--scale', 'worker=3');
  await expect.poll(summary).toMatchObject({ watchers: 2, workers: 3 });

  await compose('stop', 'redis');
  const checks = () =>
    host.run(['docker', 'inspect', '--format={{json .State.Health.Log}}', 'longshore-worker-1']);
  await expect.poll(checks).toMatch(/"ExitCode":1,"Output":"[^"]*Redis/);
  await compose('start', 'redis');
  await compose('stop', 'worker', 'watcher', 'gateway');
  const codes = await compose('ps', '--all', '--format={{.ExitCode}}', 'worker', 'watcher', 'gateway');
  expect(codes.split('\n')).toEqual(Array(6).fill('0'));

  await compose('down');
  await compose(...UP);
  expect(await kubectl('get', 'configmap/kept', '--output=name')).toBe('configmap/kept');
  expect(await exec('redis', 'redis-cli', 'get', 'kept')).toBe('yes');
  expect(await summary()).toMatchObject({ watchers: 2 });
});

test('each program of the `tools` image runs, confined as the chart confines it', async () => {
  const confined = [
    '--rm',
    '--read-only',
    '--tmpfs=/tmp',
    '--env=HOME=/tmp',
    '--cap-drop=ALL',
    '--network=none',
  ];
  const script = `export PULUMI_SKIP_UPDATE_CHECK=true
    longshore --version; trivy --version; pulumi version; git --version; ssh -V; id -u`;
  const output = await host.run([
    'docker',
    'run',
    ...confined,
    '--entrypoint=sh',
    IMAGES.tools,
    '-ec',
    script,
  ]);
  expect(output).toMatch(/\n1000$/);
});
