// The chart in real pods, in namespaces that enforce the `restricted` level.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, expect, inject, test } from 'vitest';
import { parse } from 'yaml';
import { runCli } from '../../support/cli-process.ts';
import { Host } from './host.ts';
import { IMAGES } from './images.ts';
import { imageValue, nameOf, namespaceOn, WAIT } from './namespace.ts';
import { startNode } from './node.ts';
import { granting, INVALID, REFUSAL, startSteadyWrites } from './steady-writes.ts';

const NOTES = join(import.meta.dirname, '../../support/note-function.ts');

const [programs, images] = [inject('programs'), inject('images')];
let host: Host;
/** Each test has its own. */
let namespace: string;

const { kubectl, helm, get, apply, create, deploy, podsOf, crash } = namespaceOn(() => ({ host, namespace }));

function useNamespace(name: string): Promise<unknown> {
  namespace = name;
  return create();
}

async function expectGrant(name: string): Promise<void> {
  await apply(granting(name, 'ann'));
  await kubectl('wait', '--for=condition=Ready', WAIT, `rbacdefinition/${name}`);
  expect((await get(`clusterrolebinding/${name}-all-view`)).subjects).toMatchObject([{ name: 'ann' }]);
}

const writeNote = (name: string, spec: object = {}) =>
  apply({
    apiVersion: 'test.longshore.dev/v1',
    kind: 'Note',
    metadata: { name },
    spec: { text: name, ...spec },
  });
const awaitCopy = (name: string) => kubectl('wait', '--for=create', WAIT, `configmap/${name}`);

/** `doctor` exits with 0. */
const expectSound = (deployment: string) =>
  kubectl('exec', `deployment/${deployment}`, '--', 'longshore', 'doctor');

async function expectWorkSurvivesCrash(): Promise<void> {
  const workers = await podsOf('worker-note');
  await writeNote('slow', { wait: 10_000 });
  const logs = () => Promise.all(workers.map((pod) => kubectl('logs', nameOf(pod))));
  await expect.poll(async () => (await logs()).join()).toContain('Waiting');
  const holder = workers[(await logs()).findIndex((log) => log.includes('Waiting'))];
  await crash(holder);
  expect(await kubectl('get', 'configmap/slow', '--ignore-not-found')).toBe('');
  await awaitCopy('slow');
  await kubectl(
    'wait',
    '--for=jsonpath={.status.containerStatuses[0].lastState.terminated.exitCode}=137',
    WAIT,
    `pod/${nameOf(holder)}`,
  );

  await Promise.all((await podsOf('watcher')).map(crash));
  await expectGrant('after-watcher');
}

async function expectChangeSurvivesRedis(): Promise<void> {
  await kubectl('delete', 'pod/longshore-redis-0');
  await writeNote('without-redis');
  await awaitCopy('without-redis');
}

async function expectJobDrains(values: object): Promise<void> {
  // The test starts the Job, so that the key is seen to wait for it.
  await deploy({ ...values, worker: { mode: 'cron', drain: { schedule: '0 0 29 2 *' } } });
  await expect.poll(() => podsOf('worker')).toEqual([]);
  await writeNote('by-job');
  const due = `/api/v1/namespaces/${namespace}/services/longshore-watcher:8080/proxy/due?controllers=note`;
  await expect.poll(async () => JSON.parse(await kubectl('get', `--raw=${due}`)).due).toBeGreaterThan(0);
  await kubectl('create', 'job', 'drain', '--from=cronjob/longshore-worker-note');
  await kubectl('wait', '--for=condition=Complete', WAIT, 'job/drain');
  expect((await get('configmap/by-job')).data).toEqual({ text: 'by-job' });
}

async function expectCleanUninstall(release = 'longshore'): Promise<void> {
  await helm('uninstall', release, '--wait', WAIT);
  await expect.poll(() => kubectl('get', 'pods,services,jobs,roles,rolebindings', '--output=name')).toBe('');
  const shared = await kubectl(
    'get',
    'clusterroles,clusterrolebindings,validatingwebhookconfigurations',
    '--output=name',
  );
  expect(shared).not.toContain(release);
}

beforeAll(async () => {
  host = await Host.start(programs.env);
  await startNode(host, programs, images.archive);
});

afterEach(async ({ task }) => {
  if (task.result?.state === 'fail') {
    console.log(await kubectl('get', 'pods,events'));
    console.log(
      await kubectl(
        'logs',
        '--selector=app.kubernetes.io/instance',
        '--prefix',
        '--ignore-errors',
        '--tail=15',
      ).catch(String),
    );
    await helm('uninstall', 'longshore', 'pages', '--ignore-not-found');
  }
  // Helm keeps them, and the next test's release could not take them over.
  await kubectl('delete', 'crds', '--all');
});

afterAll(() => host?.stop());

test('a release installs, serves its webhook, survives crashes and the loss of Redis, runs Jobs, and uninstalls', async () => {
  await useNamespace('fresh');
  const data = { 'note.ts': await readFile(NOTES, 'utf8') };
  await apply({ apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: 'code' }, data });
  const definitions = parse((await runCli(['manifests', 'values', '--functions', NOTES])).stdout);
  const values = {
    ...definitions,
    functions: ['rbac', 'note'],
    pools: { rbac: { replicas: 1 } },
    volumes: [{ name: 'code', configMap: { name: 'code' } }],
    volumeMounts: [{ name: 'code', mountPath: NOTES, subPath: 'note.ts' }],
  };
  await deploy(values);
  await expectGrant('first');
  await expect(apply(INVALID)).rejects.toThrow(REFUSAL);
  expect(await kubectl('get', 'leases', '--output=name')).toBe('');
  for (const name of ['watcher', 'worker-note', 'gateway']) await expectSound(`longshore-${name}`);
  await expectWorkSurvivesCrash();
  await expectChangeSurvivesRedis();
  await expectJobDrains(values);
  await expectCleanUninstall();
  expect(
    await kubectl('get', 'rbacdefinition/first', 'clusterrolebinding/first-all-view', '--output=name'),
  ).toContain('first-all-view');
});

test('an upgrade from the last release, under steady writes, loses no change and fails no review', async () => {
  await useNamespace('upgraded');
  await deploy({}, { chart: join(images.released, 'infra/deploy/chart'), image: IMAGES.released });
  await expectGrant('before');
  const passwords = async () =>
    (await get('secrets', 'longshore-redis', 'longshore-api-token')).items.map(({ data }: any) => data);
  const before = await passwords();

  const stopWrites = await startSteadyWrites(host);
  await deploy({});
  await expect
    .poll(() => kubectl('get', 'pods', '--output=jsonpath={..image}'))
    .not.toContain(IMAGES.released);
  const { failures, wanted } = await stopWrites();

  expect(failures).toEqual([]);
  async function granted() {
    const { items } = await get('clusterrolebindings', '--selector=rbac-manager');
    return Object.fromEntries(items.map((binding: any) => [nameOf(binding), binding.subjects[0].name]));
  }
  await expect.poll(granted).toMatchObject(wanted);
  expect(await passwords()).toEqual(before);
  console.log(`${Object.keys(wanted).length} definitions were written during the upgrade`);
  await expectCleanUninstall();
});

test('the commands that `longshore build` prints run a new operator in two pods', async () => {
  await useNamespace('pages-system');
  const [install] = /helm upgrade .*/.exec(await readFile(join(images.operator, 'commands.txt'), 'utf8'))!;
  const { repository, tag } = imageValue(IMAGES.redis);
  const standIn = `--set-string redis.image.repository=${repository},redis.image.tag=${tag}`;
  await host.run(['sh', '-c', `${install} ${standIn}`], { cwd: images.operator });
  await kubectl('apply', `--filename=${join(images.operator, 'examples.yaml')}`);
  await kubectl('wait', '--for=condition=Ready', WAIT, 'page/home');
  expect((await get('configmap/home')).data).toEqual({ 'index.html': 'Hello' });
  await expect
    .poll(async () => (await get('pods', '--field-selector=status.phase=Running')).items)
    .toHaveLength(2);
  await expectSound('pages-longshore');
  await expectCleanUninstall('pages');
});
