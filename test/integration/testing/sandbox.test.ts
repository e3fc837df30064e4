import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { promisify } from 'node:util';
import {
  ConfigMap,
  defineController,
  defineKind,
  defineResource,
  Namespace,
  on,
  onSchedule,
  Secret,
  TerminalError,
  z,
} from 'longshore';
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import type { KubeObject } from '../../../infra/kube/types.ts';
import { type Sandbox, startSandbox } from '../../../worker/testing/index.ts';
import { descendantsOf, survivorsOf } from '../../support/process-tree.ts';

const Task = defineResource({
  group: 'test.longshore.dev',
  version: 'v1',
  kind: 'Task',
  spec: z.object({ text: z.string() }),
  status: z.object({ seen: z.string() }),
});

const Vendor = defineResource({
  group: 'vendor.example.org',
  version: 'v1',
  kind: 'Database',
  spec: z.object({ size: z.int32() }),
  status: z.object({ host: z.string() }),
});
/** The same kind, to a controller that does not own its CRD. */
const Database = defineKind<KubeObject & { spec: { size: number }; status?: { host?: string } }>(Vendor);

let release = () => {};
const ran: string[] = [];
const MISUSES: Record<string, (ctx: any) => unknown> = {
  read: (ctx) => ctx.get(Secret, 'any'),
  write: (ctx) => ctx.apply(Secret.of({ metadata: { name: 'any' } })),
  bare: (ctx) => ctx.apply({ metadata: { name: 'any' } }),
  terminal: () => Promise.reject(new TerminalError('No use trying')),
  hang: () => new Promise<void>((resolve) => (release = resolve)),
};

const task = defineController({
  name: 'task',
  for: Task,
  owns: [ConfigMap],
  async reconcile({ metadata: { name }, spec: { text } }, ctx) {
    ran.push(name);
    await MISUSES[text]?.(ctx);
    await ctx.apply(ConfigMap.of({ metadata: { name }, data: { text } }));
    return { status: { seen: text }, requeueAfter: 3_600_000 };
  },
});

/** The second link of a chain, behind a mapper that takes its time. */
const echo = defineController({
  name: 'echo',
  watches: [
    on(ConfigMap, {
      async map({ metadata }) {
        if (metadata.name !== 'chain') return [];
        await delay(30);
        return [metadata];
      },
    }),
  ],
  writes: [ConfigMap],
  async reconcile({ name }, ctx) {
    await ctx.apply(
      ConfigMap.of({ metadata: { name: `${name}-echo` }, data: (await ctx.get(ConfigMap, name))?.data }),
    );
  },
});

const address = defineController({
  name: 'address',
  for: Database,
  owns: [ConfigMap],
  async reconcile({ metadata: { name }, status }, ctx) {
    await ctx.apply(ConfigMap.of({ metadata: { name }, data: { host: status?.host ?? 'none' } }));
  },
});

const ticks: number[] = [];
const tick = defineController({
  name: 'tick',
  triggers: [onSchedule('@every 1s', { map: (time) => [{ name: `${time.getTime()}` }] })],
  reconcile: ({ name }) => void ticks.push(Number(name)),
});
const tock = defineController({ ...tick, name: 'tock' });

const taskOf = (name: string, text: string) => Task.of({ metadata: { name }, spec: { text } });

describe('a running sandbox', () => {
  let sandbox: Sandbox;
  beforeAll(async () => {
    sandbox = await startSandbox({ controllers: [task, echo, address, tick, tock], logLevel: 'silent' });
  });
  afterAll(() => sandbox.stop());
  const dataOf = async (name: string) => (await sandbox.get(ConfigMap, name))?.data;

  it('settles only after garbage has been collected', async () => {
    await sandbox.apply(taskOf('brief', 'soon gone'));
    await sandbox.settled();
    expect(await dataOf('brief')).toEqual({ text: 'soon gone' });
    await sandbox.delete(Task, 'brief');
    await sandbox.settled();
    expect(await dataOf('brief')).toBeUndefined();
  });

  it('never settles before a change has passed through every controller', async () => {
    for (let round = 0; round < 8; round++) {
      const text = `round ${round}`;
      await sandbox.apply(taskOf('chain', text));
      await sandbox.settled();
      expect(await dataOf('chain-echo')).toEqual({ text });
      expect((await sandbox.get(Task, 'chain'))?.status?.seen).toBe(text);
      await sandbox.delete(ConfigMap, 'chain');
      await sandbox.settled();
      expect(await dataOf('chain')).toEqual({ text });
    }
  });

  it('fires a schedule only when it is asked to, for one time after another', async () => {
    const before = ticks.length;
    for (let round = 0; round < 2; round++) await sandbox.fireTimers({ controller: 'tick' });
    await sandbox.settled();
    await sandbox.fireTimers({ controller: 'tock' });
    await sandbox.settled();
    expect(ticks.slice(before)).toEqual([ticks[before], ticks[before] + 1000, ticks[before]]);
  });

  it('fires the pending timers that it is asked to, and refuses to fire none', async () => {
    for (const name of ['early', 'late']) await sandbox.apply(taskOf(name, 'text'));
    await sandbox.settled();
    async function fired(filter?: object) {
      ran.length = 0;
      await sandbox.fireTimers(filter);
      await sandbox.settled();
      return ran;
    }
    expect(await fired({ controller: 'task', key: 'early' })).toEqual(['early']);
    expect(await fired()).toEqual(expect.arrayContaining(['early', 'late']));
    await expect(fired({ controller: 'echo' })).rejects.toThrow(/No such timer .* task default\/late/s);
    await expect(fired({ key: { name: 'late', namespace: 'other' } })).rejects.toThrow('No such timer');
    await expect(fired({ keys: [] })).rejects.toThrow('Did you mean "key"?');
  });

  it('names the keys that fail or hang, and misuse says how to mend it', async () => {
    for (const name of Object.keys(MISUSES)) await sandbox.apply(taskOf(name, name));
    await expect.poll(async () => (await sandbox.failures()).length).toBe(4);
    const { message } = await sandbox.settled({ timeout: 200 }).catch((error) => error);
    expect(message).toMatch(/^Not settled after 0.2 s:\n/);
    expect(message).toMatch(
      /task default\/read failed .*: task reads Secret .* add it to `reads` or `readsLive`/,
    );
    expect(message).toMatch(
      /task default\/write failed .*: task writes Secret .* add it to `owns` or `writes`/,
    );
    expect(message).toMatch(/task default\/bare failed .* build it with Kind.of\(\)/);
    expect(message).toContain('task default/hang is running');
    expect(message).not.toContain('No use trying');

    await sandbox.patch(Task, 'hang', { spec: { text: 'free' } });
    release();
    await sandbox.settled({ allowRetries: true });
    for (const name of ['read', 'write', 'bare']) await sandbox.delete(Task, name);
    await sandbox.settled();
    expect(await sandbox.failures()).toEqual([
      {
        controller: 'task',
        key: 'default/terminal',
        message: 'No use trying',
        count: expect.any(Number),
        retrying: false,
      },
    ]);
  });

  it("runs a controller of someone else's kind once that CRD is applied", async () => {
    const database = Database.of({ metadata: { name: 'orders' }, spec: { size: 1 } });
    await expect(sandbox.apply(database)).rejects.toThrow(/does not serve Database .* apply its CRD/);
    await sandbox.apply(Vendor.crd());
    await sandbox.apply(database);
    await sandbox.patch(Database, 'orders', { status: { host: 'db-1' } }, { subresource: 'status' });
    await sandbox.settled();
    expect(await dataOf('orders')).toEqual({ host: 'db-1' });
    await sandbox.delete(Database, 'orders');
    await sandbox.settled({ timeout: 15_000 });
    expect(await dataOf('orders')).toBeUndefined();
  });

  it('reads and writes in any namespace, and throws refusals', async () => {
    const { apply, get, list, patch } = sandbox;
    await apply(Namespace.of({ metadata: { name: 'other' } }));
    const key = { name: 'note', namespace: 'other' };
    const stored = await apply(Secret.of({ metadata: { ...key, labels: { a: 'b' } } }));
    await patch(Secret, key, { metadata: { annotations: { moved: 'on' } } });
    await apply({ ...stored, data: { x: 'eQ==' } });
    await apply({ ...stored, data: { x: 'eg==' } }, { dryRun: true });
    expect(await list(Secret, { selector: { matchLabels: { a: 'b' } } })).toMatchObject([
      { data: { x: 'eQ==' } },
    ]);
    expect(await list(Secret, { namespace: 'default' })).toEqual([]);
    expect(await get(Secret, 'note')).toBeUndefined();
    await apply(taskOf('strict', 'text'));
    await expect(patch(Task, 'strict', { spec: { txet: 'x' } } as never)).rejects.toThrow(
      'unknown field "spec.txet"',
    );
    await expect(sandbox.delete(Task, 'absent')).rejects.toMatchObject({ status: 404 });
    await expect(apply({} as never)).rejects.toThrow('needs apiVersion, kind and metadata.name');
  });

  it('gives the controllers the least permissions', async () => {
    const as = '--as=system:serviceaccount:longshore-system:longshore';
    const env = { HOME: dirname(sandbox.kubeconfig) };
    const args = ['--kubeconfig', sandbox.kubeconfig, as, 'get', 'secrets'];
    await expect(promisify(execFile)(sandbox.kubectl, args, { env })).rejects.toThrow('Forbidden');
  });
});

it('starts with no controller', async () => {
  const sandbox = await startSandbox({ crds: [Vendor.crd()] });
  onTestFinished(sandbox.stop);
  await sandbox.apply(Database.of({ metadata: { name: 'orders' }, spec: { size: 1 } }));
  await sandbox.settled();
  expect(await sandbox.list(Database)).toMatchObject([{ spec: { size: 1 } }]);
  await expect(sandbox.fireTimers()).rejects.toThrow('No timer is pending');
});

const spread = defineController({
  name: 'spread',
  for: ConfigMap,
  hubOnly: true,
  remote: { writes: [ConfigMap] },
  async reconcile({ metadata: { namespace, name }, data }, ctx) {
    for (const cluster of ctx.clusters()) {
      const copy = { ...data, env: cluster.labels.env! };
      await cluster.apply(ConfigMap.of({ metadata: { namespace, name }, data: copy }));
    }
  },
});

const seal = defineController({
  name: 'seal',
  for: ConfigMap,
  owns: [Secret],
  async reconcile({ metadata: { name }, data }, ctx) {
    if (data?.env && !data.text) throw new Error('no text');
    if (data?.env) await ctx.apply(Secret.of({ metadata: { name }, stringData: data }));
  },
});

it('settles a change across clusters, names the cluster of a failure, and leaves nothing behind when stopped', async () => {
  // This worker may still have a child from an earlier file, such as esbuild's service.
  const earlier = (await descendantsOf(process.pid)).map(({ pid }) => pid);
  const clusters = { east: { labels: { env: 'prod' } } };
  const sandbox = await startSandbox({
    controllers: [spread, seal, task],
    namespaces: ['default'],
    clusters,
    logLevel: 'silent',
  });
  onTestFinished(sandbox.stop);
  await sandbox.apply(ConfigMap.of({ metadata: { name: 'motd' }, data: { text: 'hello' } }));
  await sandbox.settled();
  expect((await sandbox.clusters.east.get(Secret, 'motd'))?.data).toEqual({
    text: btoa('hello'),
    env: btoa('prod'),
  });
  expect(await sandbox.get(Secret, 'motd')).toBeUndefined();

  await sandbox.apply(ConfigMap.of({ metadata: { name: 'empty' } }));
  await sandbox.settled({ allowRetries: true });
  expect(await sandbox.failures()).toMatchObject([
    { cluster: 'east', controller: 'seal', key: 'default/empty' },
  ]);

  const processes = (await descendantsOf(process.pid)).filter(({ pid }) => !earlier.includes(pid));
  expect(processes.map(({ command }) => command).join()).toContain('kube-controller-manager');
  await sandbox.apply(taskOf('last', 'hang'));
  const waiting = expect(sandbox.settled()).rejects.toThrow('The sandbox was stopped');
  await sandbox.stop();
  await waiting;
  await expect.poll(() => survivorsOf(processes)).toEqual([]);
  expect(existsSync(sandbox.kubeconfig)).toBe(false);
});
