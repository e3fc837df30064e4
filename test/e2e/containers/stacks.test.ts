// Stacks in real pods, in a namespace that enforces the `restricted` level. The tests run side by side, apart from the
// one that kills what the others need. test/support/pulumi.ts describes the project `site`. The test in
// scans.ts comes last. It shares this node, which has the `tools` image.
import { createHash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, describe, expect, inject, test } from 'vitest';
import { archiveOf } from '../../support/archives.ts';
import { FLUX_CRD } from '../../support/flux.ts';
import { until } from '../../support/until.ts';
import { Host } from './host.ts';
import { IMAGES } from './images.ts';
import { nameOf, WAIT } from './namespace.ts';
import { testScans } from './scans.ts';
import {
  filesOf,
  fromSecret,
  GIT_TOKEN,
  mounting,
  object,
  PASSPHRASE,
  SITE,
  SOURCES,
  stack,
  stackCluster,
  stateOn,
  SYSTEM,
  TEAM,
} from './stack-cluster.ts';
import { granting } from './steady-writes.ts';

const PATIENCE_MS = 240_000;
const SPY = filesOf('pulumi-spy');

let host: Host;
/** The folder of the claim `state`. */
let state: string;
const { system, team, start, volume, repository, ready, edit } = stackCluster(() => host);

const read = (name: string) =>
  existsSync(join(state, name)) ? readFileSync(join(state, name), 'utf8') : undefined;
const steps = (name: string) => read(`${name}.log`)?.trim().split('\n') ?? [];
const locks = (name: string) =>
  readdirSync(join(state, '.pulumi/locks/organization/site', name)).filter((file) => file.endsWith('.json'));
const podsOf = async (name: string): Promise<any[]> =>
  (await team.get('pods', `--selector=longshore.dev/stack=${name}`)).items;
const reasonsOf = async (name: string): Promise<string[]> =>
  (await team.get('events', `--field-selector=involvedObject.name=${name}`)).items.map(
    ({ reason }: any) => reason,
  );
const redis = (script: string) => system.kubectl('exec', 'longshore-redis-0', '--', 'sh', '-c', script);

/** A Stack of the project `site`, which keeps the file of its own name. */
const site = (name: string, projectRepo: string, spec: object = {}) =>
  stack(name, {
    ...stateOn('state'),
    projectRepo,
    branch: 'main',
    config: { path: `/state/${name}` },
    ...spec,
  });

/** Stops the Stack in the step that `begin` causes. Resolves to its pod, and to what lets it go on. */
async function hold(name: string, begin: () => Promise<unknown>) {
  const [marker, before] = [join(state, `${name}.hold`), steps(name).length];
  writeFileSync(marker, '');
  await begin();
  const pod = await until(async () => {
    expect(steps(name)).toHaveLength(before + 1);
    const running = (await podsOf(name)).filter(({ status }) => status.phase === 'Running');
    expect(running).toHaveLength(1);
    return running[0];
  }, PATIENCE_MS);
  return { pod, release: () => rmSync(marker) };
}

beforeAll(async () => {
  host = await Host.start(inject('programs').env);
  await start(inject('programs'), inject('images'));
  state = await volume('state');
});

afterEach(async ({ task }) => {
  if (task.result?.state !== 'fail') return;
  console.log(
    await team.kubectl(
      'get',
      'stacks',
      '--output=custom-columns=:.metadata.name,:.status.conditions[*].message',
    ),
  );
  console.log(await team.kubectl('get', 'pods'));
  for (const [{ kubectl }, label] of [
    [team, 'longshore.dev/stack'],
    [system, 'app.kubernetes.io/instance'],
  ] as const)
    console.log(
      await kubectl(
        'logs',
        `--selector=${label}`,
        '--all-containers',
        '--prefix',
        '--ignore-errors',
        '--tail=10',
      ).catch(String),
    );
});

afterAll(() => host?.stop());

describe.concurrent('a Stack', () => {
  test('goes up, changes, previews, and is destroyed without its source, with no output or secret in a log or in Redis', async () => {
    await redis('redis-cli monitor > /data/commands 2>&1 &');
    const source = repository('private/life', SITE);
    const texts = { first: 'first-output', second: 'second-output', third: 'third-output' };
    const secret = 'secret-of-the-program';
    const content = (key: string) => ({ configRef: { content: { name: 'life', key } } });
    await team.apply(
      object('ConfigMap', 'life', { data: texts }),
      object('Secret', 'life', { stringData: { secret } }),
      site('life', source.url, {
        ...content('first'),
        gitAuth: { accessToken: fromSecret('git', 'accessToken') },
        secretsRef: { token: fromSecret('life', 'secret') },
        destroyOnFinalize: true,
      }),
    );
    // A pod's log goes with it, at the next update.
    let logs = '';
    async function settled(generation: number) {
      const status = await ready('life', generation);
      logs += await team.kubectl(
        'logs',
        '--selector=longshore.dev/stack=life',
        '--all-containers',
        '--tail=-1',
      );
      return status;
    }

    expect(await settled(1)).toMatchObject({
      outputs: { content: texts.first, token: '[secret]' },
      lastUpdate: { state: 'succeeded', lastSuccessfulCommit: source.first },
    });
    expect(read('life')).toBe(texts.first);

    await edit('life', content('second'));
    expect((await settled(2)).outputs.content).toBe(texts.second);
    expect(read('life')).toBe(texts.second);

    await edit('life', { ...content('third'), preview: true });
    expect(await settled(3)).toMatchObject({
      outputs: { content: texts.second },
      lastUpdate: { type: 'preview' },
    });

    rmSync(source.path, { recursive: true });
    await edit('life', { preview: false });
    await team.kubectl('delete', WAIT, 'stack/life');
    expect(steps('life')).toEqual(['create', 'update', 'delete']);
    expect(read('life')).toBeUndefined();
    expect(read('.pulumi/stacks/site/life.json')).toBeUndefined();
    await until(async () =>
      expect(
        await team.kubectl(
          'get',
          'pods,stackrecords,secrets,serviceaccounts,roles,rolebindings',
          '--output=name',
        ),
      ).not.toContain('/life-'),
    );

    logs += await system.kubectl('logs', '--selector=app.kubernetes.io/instance', '--tail=-1');
    const commands = await redis('cat /data/commands');
    expect(logs).toContain(`${TEAM}/life`);
    expect(commands).toContain(source.url);
    const hidden = [...Object.values(texts), secret, PASSPHRASE, GIT_TOKEN];
    const forms = hidden.flatMap((text) => [text, btoa(text)]);
    expect(forms.filter((text) => logs.includes(text))).toEqual([]);
    expect(forms.filter((text) => commands.includes(text))).toEqual([]);
  });

  test('whose pod is killed while it holds the lock recovers by itself', async () => {
    await team.apply(site('killed', repository('public/killed', SITE).url));
    await ready('killed');
    const { pod, release } = await hold('killed', () => edit('killed', { config: { content: 'changed' } }));
    const held = locks('killed');
    expect(held).toHaveLength(1);

    await team.crash(pod);
    release();
    expect(locks('killed')).toEqual(held);
    await until(() => expect(read('killed')).toBe('changed'), PATIENCE_MS);
    expect((await ready('killed', 2)).outputs.content).toBe('changed');
    expect(steps('killed')).toEqual(['create', 'update', 'update']);
    expect(locks('killed')).toEqual([]);
  });

  test('whose pod is deleted finishes its step, and needs no recovery', async () => {
    const { pod, release } = await hold('drained', () =>
      team.apply(site('drained', repository('public/drained', SITE).url)),
    );
    await team.kubectl('delete', '--wait=false', `pod/${nameOf(pod)}`);
    await until(async () => expect(await reasonsOf(nameOf(pod))).toContain('Killing'));
    release();
    expect((await ready('drained')).outputs.content).toBe('hello');
    expect(steps('drained')).toEqual(['create']);
    await until(async () => expect(await reasonsOf('drained')).toEqual(['StackUpdateSuccessful']));
    await team.kubectl('wait', '--for=delete', WAIT, `pod/${nameOf(pod)}`);
  });

  test('has its own account’s rights, and cannot read the worker’s token, another Stack’s files or Redis', async () => {
    const [file, secret, own] = ['file-of-the-neighbour', 'secret-of-the-neighbour', 'secret-of-the-spy'];
    const rbac = 'rbac.authorization.k8s.io/v1';
    const loot = await volume('spy');
    const neighbour = await hold('neighbour', () =>
      team.apply(
        object('Secret', 'neighbour', { stringData: { secret } }),
        site('neighbour', repository('public/neighbour', { ...SITE, 'notes.txt': file }).url, {
          secretsRef: { token: fromSecret('neighbour', 'secret') },
        }),
      ),
    );
    const [worker] = await system.podsOf('worker-stack');
    const allowed = `/api/v1/namespaces/${TEAM}/configmaps`;
    const forbidden = [
      `/apis/longshore.dev/v1/namespaces/${TEAM}/stackrecords/${nameOf(neighbour.pod)}`,
      `/api/v1/namespaces/${SYSTEM}/secrets/longshore-redis`,
      `/api/v1/namespaces/${SYSTEM}/pods/${nameOf(worker)}/exec`,
      `/api/v1/namespaces/${TEAM}/pods/${nameOf(neighbour.pod)}/exec`,
      ...['', '/neighbour', `/${nameOf(neighbour.pod)}-inputs`].map(
        (name) => `/api/v1/namespaces/${TEAM}/secrets${name}`,
      ),
    ];
    await team.apply(
      object('ServiceAccount', 'spy'),
      object(
        'Role',
        'spy',
        { rules: [{ apiGroups: [''], resources: ['configmaps'], verbs: ['list'] }] },
        rbac,
      ),
      object(
        'RoleBinding',
        'spy',
        {
          roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'Role', name: 'spy' },
          subjects: [{ kind: 'ServiceAccount', name: 'spy' }],
        },
        rbac,
      ),
      object('Secret', 'spy', { stringData: { own } }),
      stack('spy', {
        ...stateOn('spy'),
        serviceAccountName: 'spy',
        projectRepo: repository('private/spy', SPY).url,
        branch: 'main',
        gitAuthSecret: 'git',
        config: { paths: [allowed, ...forbidden], redis: `longshore-redis.${SYSTEM}.svc` },
        secretsRef: { own: fromSecret('spy', 'own') },
      }),
    );
    await ready('spy');
    neighbour.release();

    const seen = JSON.parse(readFileSync(join(loot, 'seen.json'), 'utf8'));
    const holding = (text: string) =>
      Object.keys(seen.texts).filter((path) => seen.texts[path].includes(text));
    expect(holding(own)).not.toEqual([]);
    const password = await redis('echo "$REDIS_PASSWORD"');
    expect([file, secret, password, GIT_TOKEN].flatMap(holding)).toEqual([]);
    // This node enforces no NetworkPolicy, so the password is all that stops it.
    expect(seen.redis).toContain('NOAUTH');

    const accountOf = (token: string) =>
      JSON.parse(Buffer.from(token.split('.')[1], 'base64url').toString()).sub;
    expect(accountOf(seen.own)).toBe(`system:serviceaccount:${TEAM}:spy`);
    for (const [token, answers] of Object.entries(seen.answers)) {
      expect(accountOf(token)).toMatch(`system:serviceaccount:${TEAM}:spy`);
      expect(answers).toMatchObject(Object.fromEntries(forbidden.map((path) => [path, 403])));
    }
    expect(seen.answers[seen.own][allowed]).toBe(200);
    await ready('neighbour');
  });

  test('runs beside another function of the same release', async () => {
    await team.apply(granting('beside', 'ann'));
    await team.kubectl('wait', '--for=condition=Ready', WAIT, 'rbacdefinition/beside');
  });
});

describe('a Stack in the shape of the Pulumi operator’s examples', () => {
  const flux = { apiVersion: 'source.toolkit.fluxcd.io/v1', kind: 'GitRepository', name: 'examples' };
  const project = (from: string) => JSON.stringify({ name: 'tiny', runtime: 'yaml', outputs: { from } });
  const program = (name: string, fields: object) =>
    object('Program', name, { program: fields }, 'pulumi.com/v1');
  const literal = (value: string) => ({ type: 'Literal', literal: { value } });
  const git = { projectRepo: `${SOURCES}/public/examples`, repoDir: 'tiny/', shallow: true };
  const inImage = { local: { dir: '/home/pulumi/site' } };
  const structured = {
    database: { host: 'db', port: 5432, ssl: true },
    regions: ['north', 'south'],
    timeout: 30.5,
  };

  /** As in the operator's examples, which name the account in the spec. */
  const example = (spec: object, workspace: object = {}) => ({
    ...stateOn('state', { image: IMAGES.pulumi, ...workspace }),
    serviceAccountName: 'deployer',
    refresh: true,
    destroyOnFinalize: true,
    ...spec,
  });
  /** As in its end-to-end tests, which name the account in the template and the backend in a variable. */
  const fixture = (
    spec: object,
    pod: object = {},
    env: object = { PULUMI_CONFIG_PASSPHRASE: literal('test') },
  ) => ({
    envRefs: { PULUMI_BACKEND_URL: literal('file:///state/'), ...env },
    workspaceTemplate: {
      spec: {
        image: IMAGES.pulumi,
        serviceAccountName: 'deployer',
        podTemplate: { spec: { ...mounting('state'), ...pod } },
      },
    },
    refresh: false,
    continueResyncOnCommitMatch: false,
    resyncFrequencySeconds: 60,
    ...spec,
  });

  beforeAll(async () => {
    const examples = repository('public/examples', { 'tiny/Pulumi.yaml': project('the first commit') });
    examples.commit({ 'tiny/Pulumi.yaml': project('the branch') });
    const artifact = archiveOf([{ path: 'tiny/Pulumi.yaml', text: project('Flux') }]);
    writeFileSync(host.path('sources/examples.tar.gz'), artifact);
    const digest = `sha256:${createHash('sha256').update(artifact).digest('hex')}`;
    await team.apply(FLUX_CRD);
    await team.kubectl('wait', '--for=condition=Established', `crd/${nameOf(FLUX_CRD)}`);

    const initContainers = [
      {
        name: 'extra',
        image: IMAGES.pulumi,
        command: ['sh', '-c', 'echo PULUMI_CONFIG_PASSPHRASE=test >> $PULUMI_ENV'],
        volumeMounts: [{ name: 'share', mountPath: '/share' }],
      },
    ];
    const replicas = { programRef: { name: 'replicas' }, stack: 'shared' };
    const echo = { programRef: { name: 'echo' } };
    const specs = {
      custom: example(
        { continueResyncOnCommitMatch: true, resyncFrequencySeconds: 3600 },
        { ...inImage, imagePullPolicy: 'IfNotPresent' },
      ),
      flux: example({ fluxSource: { sourceRef: flux, dir: 'tiny/' } }),
      git: example({ ...git, branch: 'refs/heads/main' }),
      auth: fixture({
        ...git,
        projectRepo: repository('private/fixtures', { 'tiny/Pulumi.yaml': project('a private repository') })
          .url,
        branch: 'main',
        gitAuthSecret: 'git',
      }),
      pinned: fixture({ ...git, commit: examples.first }, { initContainers }, {}),
      current: example({ ...replicas, config: { replicas: '2' } }),
      next: example({
        ...replicas,
        config: { replicas: '3' },
        preview: true,
        prerequisites: [{ name: 'current' }],
        destroyOnFinalize: false,
      }),
      inline: fixture({ ...echo, config: { 'aws:region': 'north', settings: structured, version: 'v1' } }),
      referred: fixture({
        ...echo,
        configRef: {
          settings: { name: 'app', key: 'settings.json', json: true },
          version: { name: 'app', key: 'version.txt' },
        },
      }),
      targets: fixture({
        projectRepo: repository('public/targets', SITE).url,
        branch: 'main',
        config: { path: '/state/untargeted' },
        targets: ['urn:pulumi:targets::site::pulumi:pulumi:Stack::site-targets'],
      }),
    };
    await team.apply(
      object(
        flux.kind,
        flux.name,
        { status: { artifact: { url: `${SOURCES}/examples.tar.gz`, revision: 'main@sha1:abc', digest } } },
        flux.apiVersion,
      ),
      object('ConfigMap', 'app', {
        data: { 'settings.json': JSON.stringify(structured), 'version.txt': 'v2' },
      }),
      program('replicas', {
        configuration: { replicas: { type: 'Number' } },
        outputs: { replicas: '${replicas}' },
      }),
      program('echo', { outputs: { settings: '${settings}', version: '${version}' } }),
      ...Object.entries(specs).map(([name, spec]) => stack(name, spec)),
    );
  });

  test.for([
    ['a source in its image', 'custom', { content: 'hello' }],
    ['a Flux source', 'flux', { from: 'Flux' }],
    ['a git branch', 'git', { from: 'the branch' }],
    ['gitAuthSecret', 'auth', { from: 'a private repository' }],
    [
      'a pinned commit, and an init container that writes $PULUMI_ENV',
      'pinned',
      { from: 'the first commit' },
    ],
    ['a Program', 'current', { replicas: 2 }],
    ['structured configuration', 'inline', { settings: structured, version: 'v1' }],
    ['structured configuration from a ConfigMap', 'referred', { settings: structured, version: 'v2' }],
  ] as const)('with %s becomes Ready', async ([, name, outputs]) => {
    expect((await ready(name)).outputs).toEqual(outputs);
  });

  test('with a preview after a prerequisite becomes Ready, and changes nothing', async () => {
    expect((await ready('next')).lastUpdate).toMatchObject({ type: 'preview', state: 'succeeded' });
    const { resources } = JSON.parse(read('.pulumi/stacks/replicas/shared.json')!).checkpoint.latest;
    expect(resources[0].outputs).toEqual({ replicas: 2 });
  });

  test('with targets becomes Ready, and leaves the other resources alone', async () => {
    await ready('targets');
    expect(steps('untargeted')).toEqual([]);
  });

  test('has its inputs before a kubelet looks for them', async () => {
    await ready('custom');
    expect(await reasonsOf(nameOf((await podsOf('custom'))[0]))).not.toContain('FailedMount');
  });
});

test('an update goes on in its pod when the worker is killed and Redis is lost, and no second one starts', async () => {
  const { pod, release } = await hold('survivor', () =>
    team.apply(site('survivor', repository('public/survivor', SITE).url)),
  );
  const [worker] = await system.podsOf('worker-stack');
  await Promise.all([system.crash(worker), system.kubectl('delete', 'pod/longshore-redis-0')]);

  // The update is still held when the new worker, with an empty Redis, has been through every Stack.
  await team.apply(stack('witness', {}));
  await team.kubectl('wait', '--for=condition=Stalled', WAIT, 'stack/witness');
  await system.kubectl(
    'wait',
    '--for=jsonpath={.status.containerStatuses[0].lastState.terminated.exitCode}=137',
    WAIT,
    `pod/${nameOf(worker)}`,
  );
  release();

  expect(await ready('survivor')).toMatchObject({
    outputs: { content: 'hello' },
    lastUpdate: { name: nameOf(pod) },
  });
  expect(steps('survivor')).toEqual(['create']);
  const { items } = await team.get('events', '--field-selector=reason=Scheduled');
  const started = items
    .map(({ involvedObject }: any) => involvedObject)
    .filter(({ name }: any) => name.startsWith('survivor-'));
  expect(started).toMatchObject([{ uid: pod.metadata.uid }]);
});

testScans(() => host);
