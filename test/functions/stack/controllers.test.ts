import { existsSync, rmSync } from 'node:fs';
import { Redis } from 'ioredis';
import { ConfigMap, CustomResourceDefinition, Secret } from 'longshore';
import { afterAll, beforeAll, describe, onTestFinished, test } from 'vitest';
import { FINALIZER, Program, REQUEST_ANNOTATION, Stack } from '../../../functions/stack/resources.ts';
import { memberOf, SimpleFleet } from '../../../worker/fleet/members.ts';
import { plan } from '../../../worker/tools/plan.ts';
import { type Harness, startHarness } from '../../support/harness.ts';
import { type PulumiFixture, pulumiFixture } from '../../support/pulumi.ts';
import { until } from '../../support/until.ts';
import { messageOf, stacksIn } from './stacks.ts';

const WITHOUT_PULUMI = { LONGSHORE_STACK_RUNNER: 'local', LONGSHORE_PULUMI: '/nonexistent' };
const READY = 'ProcessingCompleted';
const LONG_AGO = '2020-01-01T00:00:00Z';

let harness: Harness;
let pulumi: PulumiFixture;
let redis: Redis;
beforeAll(async () => {
  [harness, pulumi] = await Promise.all([startHarness(), pulumiFixture()]);
  redis = new Redis(harness.redis.url);
  for (const kind of [Stack, Program]) await harness.admin.apply(kind.crd());
});
afterAll(async () => {
  redis.disconnect();
  await harness.stop();
  await pulumi.close();
});

/** The status of a Stack that the Pulumi operator deployed at generation 1. */
function deployed(
  commit: string,
  lastUpdate: object = { generation: 1, type: 'up', name: 'by-the-operator' },
) {
  const ready = { type: 'Ready', status: 'True', reason: READY, message: 'up to date' };
  const commits = { lastAttemptedCommit: commit, lastSuccessfulCommit: commit };
  return {
    observedGeneration: 1,
    conditions: [{ ...ready, lastTransitionTime: LONG_AGO }],
    outputs: { kept: true },
    lastUpdate: { state: 'succeeded', lastResyncTime: LONG_AGO, ...commits, ...lastUpdate },
  };
}

describe.concurrent('with Pulumi', { timeout: 600_000 }, () => {
  test('a Stack is deployed, changed during its update, left alone, and destroyed', async ({ expect }) => {
    const stacks = await stacksIn(harness, pulumi, 'life');
    const { app } = stacks;
    const startWorker = () => app.spawn(['work', '--functions', 'stack'], stacks.env);
    app.spawn(['watch', '--functions', 'stack'], WITHOUT_PULUMI);
    const worker = startWorker();
    const specWith = (content: string) => ({
      config: { ...pulumi.config('life'), content },
      secretsRef: { token: { type: 'Literal', literal: { value: 'hunter2-token' } } },
      destroyOnFinalize: true,
    });

    const creation = pulumi.hold('life');
    await stacks.put('site', specWith('first'));
    await creation.reached();
    await stacks.reach('site', 'StackProcessing', { currentUpdate: { generation: 1, commit: stacks.head } });
    await stacks.put('site', specWith('overtaken'));
    await stacks.put('site', specWith('last'));
    creation.release();
    const { status, metadata } = await stacks.reach('site', READY);
    expect([pulumi.read('life'), pulumi.steps('life')]).toEqual(['last', ['create', 'update']]);
    expect(metadata.finalizers).toEqual([FINALIZER]);
    expect(status).toEqual({
      observedGeneration: 3,
      conditions: [expect.objectContaining({ type: 'Ready', status: 'True' })],
      outputs: { ...pulumi.config('life'), content: 'last', token: '[secret]' },
      projectInfo: { name: 'site', runtime: 'python' },
      deployments: [{ id: expect.any(String), stack: 'life-site', project: status.projectInfo }],
      lastUpdate: expect.objectContaining({ type: 'up', generation: 3, lastSuccessfulCommit: stacks.head }),
    });

    await app.settled();
    // One for the first spec and one for the last: neither its own writes nor the spec between ran it.
    expect(await stacks.events()).toEqual(['site StackUpdateSuccessful', 'site StackUpdateSuccessful']);
    const keys = await redis.keys(`${app.name}:*`);
    const hashes = await Promise.all(keys.map((key) => redis.hgetall(key).catch(() => '')));
    const exposed = JSON.stringify([hashes, worker.stderr]);
    expect(exposed).toContain(status.lastUpdate.name);
    for (const secret of ['hunter2-token', pulumi.passphrase]) expect(exposed).not.toContain(secret);

    // Each look at a Stack begins with a read of it.
    const looks = async () =>
      (await app.requests()).filter(({ verb, name }) => verb === 'get' && name === 'site');
    const [writes, looked] = [await app.writes(), await looks()];
    expect(await worker.stop()).toBe(0);
    await redis.del(await redis.keys(`${app.name}:*`));
    startWorker();
    await until(async () => expect((await looks()).length).toBeGreaterThan(looked.length));
    await app.settled();
    expect(await app.writes()).toEqual(writes);

    const mend = pulumi.fail('life', 'the file is in use');
    await stacks.delete('site');
    const failed = { lastUpdate: { type: 'destroy', state: 'failed' } };
    const kept = await stacks.reach('site', 'RetryingAfterFailure', failed);
    expect(messageOf(kept)).toContain('the file is in use');
    expect([kept.metadata.finalizers, pulumi.read('life')]).toEqual([[FINALIZER], 'last']);
    mend();
    await stacks.gone('site');
    expect([pulumi.read('life'), pulumi.hasStack('life-site')]).toEqual([undefined, false]);
    expect(await stacks.events()).toEqual(
      expect.arrayContaining(['site StackUpdateSuccessful', 'site StackUpdateFailure']),
    );
    await app.stop();
  });

  test('two clusters take turns at one backend stack, which is destroyed without its source', async ({
    expect,
  }) => {
    const stacks = await stacksIn(harness, pulumi, 'east', 'west');
    const { app } = stacks;
    const { home } = app.runtime.fleet;
    const { client } = app.runtime.fleet.members()[0]!;
    const members = ['east', 'west'].map((name) => memberOf({ name, client, namespaces: [name] }));
    app.runtime.fleet = new SimpleFleet(home, members);
    await Promise.all([app.start(), app.startPool()]);
    const text = ConfigMap.of({ metadata: { name: 'text', namespace: 'west' }, data: { text: 'west' } });
    await harness.admin.apply(text);

    const creation = pulumi.hold('shared');
    await stacks.put('east/site', { config: pulumi.config('shared') });
    await creation.reached();
    await stacks.put('west/site', {
      stack: 'organization/site/east-site',
      backend: `${pulumi.backend}/`,
      config: pulumi.config('shared'),
      configRef: { content: { name: 'text', key: 'text' } },
      destroyOnFinalize: true,
    });
    expect(messageOf(await stacks.reach('west/site', 'StackProcessing'))).toContain(
      'Waiting for another update',
    );
    creation.release();
    await Promise.all([stacks.reach('east/site', READY), stacks.reach('west/site', READY)]);
    expect([pulumi.read('shared'), pulumi.steps('shared')]).toEqual(['west', ['create', 'update']]);

    await stacks.delete('east/site');
    await stacks.gone('east/site');
    expect(pulumi.read('shared')).toBe('west');

    rmSync(stacks.repository, { recursive: true });
    await harness.admin.delete(ConfigMap, 'west/text');
    await harness.admin.delete(Secret, 'west/pulumi');
    await stacks.delete('west/site');
    expect(messageOf(await stacks.reach('west/site', 'SpecInvalid'))).toContain('PULUMI_CONFIG_PASSPHRASE');
    const stringData = { passphrase: pulumi.passphrase };
    await harness.admin.apply(Secret.of({ metadata: { name: 'pulumi', namespace: 'west' }, stringData }));
    await stacks.gone('west/site');
    expect([pulumi.read('shared'), pulumi.hasStack('east-site')]).toEqual([undefined, false]);
    await app.stop();
  });

  test('a preview changes nothing, and first has an expired prerequisite run again', async ({ expect }) => {
    const stacks = await stacksIn(harness, pulumi, 'order');
    await stacks.put('base');
    await stacks.patch('base', { status: deployed(stacks.head) });
    await stacks.app.start();
    const prerequisites = [{ name: 'base', requirement: { succeededWithinDuration: '1h' } }];
    await stacks.put('site', {
      prerequisites,
      preview: true,
      destroyOnFinalize: true,
      config: pulumi.config('seen'),
    });
    expect(messageOf(await stacks.reach('site', 'PrerequisiteNotSatisfied'))).toMatch(/^base has/);

    const { status } = await stacks.reach('site', READY, { lastUpdate: { type: 'preview' } });
    expect(status.lastUpdate.message).toContain('to create');
    expect(status.outputs).toBeUndefined();
    const base = (await stacks.get('base')).status;
    expect(base.lastUpdate).toMatchObject({
      state: 'succeeded',
      reconcileRequest: expect.stringMatching(/^after-by-the-operator-for-/),
    });
    expect(base.outputs).toEqual({ content: 'hello' });
    await stacks.delete('site');
    await stacks.gone('site');
    expect([pulumi.steps('seen'), pulumi.hasStack('order-site')]).toEqual([[], true]);
    await stacks.app.stop();
  });

  test('three failures stall a Stack until its branch moves, and both projects are destroyed', async ({
    expect,
  }) => {
    const stacks = await stacksIn(harness, pulumi, 'broken');
    const bad = stacks.commit({ '__main__.py': 'raise Exception("not today")' });
    await harness.admin.apply(
      ConfigMap.of({ metadata: { name: 'text', namespace: 'broken' }, data: { a: 'b' } }),
    );
    await stacks.put('site', {
      retryMaxBackoffDurationSeconds: 1,
      resyncFrequencySeconds: 900,
      configRef: { needed: { name: 'text', key: 'a' } },
      destroyOnFinalize: true,
    });
    await Promise.all([stacks.app.startWatcher(), stacks.app.startPool()]);
    const lastUpdate = { failures: 3, lastAttemptedCommit: bad };
    expect(messageOf(await stacks.reach('site', 'UpdateFailed', { lastUpdate }))).toContain('not today');
    await stacks.app.settled();
    const [delayed] = await redis.keys(`${stacks.app.name}:*:lane:stack:delayed`);
    const nextPoll = Number(await redis.zscore(delayed!, 'broken/site'));
    expect((nextPoll - Date.now()) / 1000).toBeCloseTo(900, -2);

    // Another project, whose required value will be gone at the destroy.
    const project = 'name: next\nruntime: python\nconfig: { needed: { type: string } }\n';
    const good = stacks.commit({ ...pulumi.files, 'Pulumi.yaml': project });
    // Any annotation brings the next poll forward.
    await stacks.patch('site', { metadata: { annotations: { note: 'mended' } } });
    const { status } = await stacks.reach('site', READY, { lastUpdate: { lastSuccessfulCommit: good } });
    expect([status.lastUpdate.failures, status.conditions.length]).toEqual([undefined, 1]);
    expect(status.deployments.map(({ project }) => project.name)).toEqual(['site', 'next']);

    await harness.admin.delete(ConfigMap, 'broken/text');
    await stacks.delete('site');
    await stacks.gone('site');
    const hasNext = existsSync(new URL(`${pulumi.backend}/.pulumi/stacks/next/broken-site.json`));
    expect([hasNext, pulumi.hasStack('broken-site')]).toEqual([false, false]);
    await stacks.app.stop();
  });

  test('what cannot run says why, and can be deleted', async ({ expect }) => {
    const stacks = await stacksIn(harness, pulumi, 'stalls');
    const foreign = {
      A: { type: 'Secret', secret: { namespace: 'life', name: 'pulumi', key: 'passphrase' } },
    };
    const cases: [string, object, string, string][] = [
      ['pod', { serviceAccountName: 'pulumi' }, 'SpecInvalid', 'spec.serviceAccountName'],
      ['typo', { destroyOnFinalise: true }, 'SpecInvalid', 'spec.destroyOnFinalise'],
      ['foreign', { envRefs: foreign }, 'CrossNamespaceRefForbidden', 'spec.envRefs.A'],
      ['branch', { branch: 'nowhere' }, 'SourceUnavailable', 'nowhere'],
      ['backend', { backend: `file://${pulumi.world}` }, 'SpecInvalid', 'backend must be inside'],
      ['a', { prerequisites: [{ name: 'b' }] }, 'PrerequisiteCycle', 'a -> b -> c -> a'],
      ['b', { prerequisites: [{ name: 'c' }] }, 'PrerequisiteCycle', 'b -> c -> a -> b'],
      ['c', { prerequisites: [{ name: 'a' }] }, 'PrerequisiteCycle', 'c -> a -> b -> c'],
    ];
    await stacks.app.start();
    for (const [name, spec] of cases) {
      await stacks.put(name, { ...spec, destroyOnFinalize: name.length > 1 });
      await stacks.app.settled();
    }
    for (const [name, , reason, text] of cases)
      expect(messageOf(await stacks.reach(name, reason))).toContain(text);

    await stacks.patch('pod', { metadata: { finalizers: [] } });
    await until(async () => expect((await stacks.get('pod')).metadata.finalizers).toEqual([FINALIZER]));

    await stacks.put('c', { prerequisites: [{ name: 'missing' }] });
    for (const name of ['a', 'b', 'c']) await stacks.reach(name, 'PrerequisiteNotSatisfied');
    for (const [name] of cases) await stacks.delete(name);
    await stacks.app.settled();
    for (const [name, , reason] of cases.filter(([name]) => name.length > 1)) {
      expect((await stacks.reach(name, reason)).metadata.finalizers).toEqual([FINALIZER]);
      await stacks.patch(name, { spec: { destroyOnFinalize: false } });
    }
    for (const [name] of cases) await stacks.gone(name);
    await expect(stacks.put('x'.repeat(43))).rejects.toThrow('at most 42 characters');
    await stacks.app.stop();
  });

  test('a destroy that may have looked in the wrong backend keeps the finalizer', async ({ expect }) => {
    const stacks = await stacksIn(harness, pulumi, 'lost');
    const { app } = stacks;
    const status = { ...deployed(stacks.head), projectInfo: { name: 'renamed', runtime: 'python' } };
    for (const [name, spec] of Object.entries({
      unsure: { backend: undefined },
      program: { runProgram: true },
    })) {
      await stacks.put(name, { ...spec, destroyOnFinalize: true }, { finalizers: [FINALIZER] });
      await stacks.patch(name, { status });
      await stacks.delete(name);
    }
    const fallback = { PULUMI_BACKEND_URL: pulumi.backend, LONGSHORE_STACK_PASS_ENV: 'PULUMI_BACKEND_URL' };
    app.spawn(['run', '--functions', 'stack'], { ...stacks.env, ...fallback });
    expect(messageOf(await stacks.reach('unsure', 'RetryingAfterFailure'))).toContain('spec.backend');
    expect(messageOf(await stacks.reach('program', 'SourceUnavailable'))).toContain('the project renamed');

    await stacks.patch('unsure', { spec: { backend: pulumi.backend } });
    const absent = await stacks.reach('unsure', 'RetryingAfterFailure', { lastUpdate: { generation: 3 } });
    expect(messageOf(absent)).toMatch(/though this Stack deployed it.*destroyOnFinalize to false/);
    await stacks.patch('unsure', { spec: { destroyOnFinalize: false } });
    await stacks.patch('program', { spec: { destroyOnFinalize: false } });
    await Promise.all([stacks.gone('unsure'), stacks.gone('program')]);
    await app.stop();
  });

  test('a plan says what would run, and runs nothing', async ({ expect }) => {
    const stacks = await stacksIn(harness, pulumi, 'planned');
    await stacks.put('new');
    await stacks.put('old', { destroyOnFinalize: true }, { finalizers: [FINALIZER] });
    await stacks.delete('old');
    const { fleet, log } = stacks.app.runtime;
    const planned = await until(async () => {
      const result = await plan({ controllers: stacks.controllers, cluster: fleet.members()[0]!, log });
      expect(result.failures).toEqual([]);
      return JSON.stringify(result.warnings);
    });
    expect(planned).toContain('Would run pulumi up, because the Stack is new');
    expect(planned).toContain('Would run pulumi destroy');
    expect([pulumi.hasStack('planned-new'), (await stacks.get('new')).status]).toEqual([false, undefined]);
    await stacks.app.stop();
  });

  test('a worker refuses every namespace, other functions, and a missing CLI', async ({ expect }) => {
    const { app, env } = await stacksIn(harness, pulumi, 'refused');
    const everywhere = app.spawn(['work', '--functions', 'stack'], { ...env, WATCH_NAMESPACE: '' });
    const mixed = app.spawn(['work', '--functions', 'stack,rbac'], env);
    const bare = app.spawn(['work', '--functions', 'stack'], { ...env, ...WITHOUT_PULUMI });
    expect(await Promise.all([everywhere.exited, mixed.exited, bare.exited])).toEqual([1, 1, 1]);
    expect(bare.stderr).toContain('set LONGSHORE_PULUMI');
    expect(everywhere.stderr).toContain('INSECURE_NO_NAMESPACE_ISOLATION');
    expect(mixed.stderr).toContain('of its own');
    await app.stop();
  });
});

describe("with the operator's CRDs", () => {
  /** Takes fields out of a kind's status until the test ends. `probe` is a status that has them. */
  async function prune(kind: any, key: string, probe: object, edit: (properties: any) => void) {
    const status = `/apis/pulumi.com/v1/namespaces/${key.replace('/', `/${kind.plural}/`)}/status`;
    const path = `${status}?dryRun=All&fieldValidation=Strict`;
    const write = () =>
      harness.admin.request('PATCH', path, { status: probe }, 'application/merge-patch+json');
    onTestFinished(async () => {
      await harness.admin.apply(kind.crd());
      await until(write);
    });
    const crd = await harness.admin.get(CustomResourceDefinition, kind.crd().metadata.name);
    for (const { schema } of crd.spec.versions) edit(schema.openAPIV3Schema.properties.status.properties);
    await harness.admin.patch(crd, crd.metadata.name, { spec: { versions: crd.spec.versions } });
    await until(async () => {
      const refusal = await write().then(() => '', String);
      if (!refusal.includes('unknown field')) throw new Error(`Not pruned yet: ${refusal}`);
    });
  }

  test('what it deployed is not run again, and an old CRD stalls a Stack before Pulumi runs', async ({
    expect,
  }) => {
    const { admin } = harness;
    const stacks = await stacksIn(harness, pulumi, 'moved');
    const { app } = stacks;
    const page = Program.of({
      metadata: { name: 'page', namespace: 'moved' },
      program: { outputs: { a: 1 } },
    });
    await admin.apply(page);
    await prune(Program, 'moved/page', { conditions: [] }, (status) => delete status.conditions);
    const lastResyncTime = new Date().toISOString();
    // That backend is refused, which shows that the Stack was due without a YAML host.
    const fromProgram = {
      projectRepo: undefined,
      branch: undefined,
      programRef: { name: 'page' },
      backend: `file://${pulumi.world}`,
    };
    const asked = { annotations: { [REQUEST_ANNOTATION]: 'once' } };
    const cases: [string, object, object, object?][] = [
      ['v2', {}, deployed(stacks.head)],
      ['v1', {}, { ...deployed(stacks.head, {}), observedReconcileRequest: 'once' }, asked],
      ['v2-program', fromProgram, deployed('1', { generation: 1, lastResyncTime })],
      ['v1-program', fromProgram, deployed('page/1', { lastResyncTime })],
    ];
    for (const [name, spec, status, metadata] of cases) {
      await stacks.put(name, { ...spec, destroyOnFinalize: true }, { ...metadata, finalizers: [FINALIZER] });
      await stacks.patch(name, { status });
    }
    const { watcher, pool } = await app.start();
    for (const [name] of cases) {
      const lastUpdate = { generation: 1, state: 'succeeded' };
      const conditions = [{ message: 'The stack is up to date', lastTransitionTime: LONG_AGO }];
      await stacks.reach(name, READY, { lastUpdate, conditions, outputs: { kept: true } });
    }
    expect((await admin.get(Program, 'moved/page')).status).toEqual({ observedGeneration: 1 });
    expect(await stacks.events()).toEqual([]);

    const writes = await app.writes();
    await Promise.all([watcher.stop(), pool.stop()]);
    await redis.del(await redis.keys(`${app.name}:*`));
    await app.start();
    expect(await app.metric('longshore_reconciles_total', { controller: 'stack-program' })).toBe(2);
    expect(await app.writes()).toEqual(writes);

    await admin.apply({ ...page, program: { outputs: { a: 2 } } });
    expect(messageOf(await stacks.reach('v2-program', 'SpecInvalid'))).toContain('backend');

    await prune(Stack, 'moved/v1', { currentUpdate: {} }, (status) => delete status.currentUpdate);
    await stacks.put('v1', { config: pulumi.config('moved') });
    await stacks.reach('v1', 'CrdOutdated');
    expect(pulumi.hasStack('moved-v1')).toBe(false);
    await app.stop();
  });
});
