// A worker process is hit while Pulumi creates a resource, and another worker takes over.
import { setTimeout as delay } from 'node:timers/promises';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { CLEAR_PENDING_ANNOTATION, UNLOCK_ANNOTATION } from '../../../functions/stack/pulumi/index.ts';
import { Program, Stack } from '../../../functions/stack/resources.ts';
import { STOP_ALLOWANCE_MS } from '../../../worker/manager/lifetime.ts';
import { crdsOf } from '../../../worker/manifests/crds.ts';
import { type Harness, startHarness } from '../../support/harness.ts';
import { descendantsOf, survivorsOf } from '../../support/process-tree.ts';
import { type PulumiFixture, pulumiFixture } from '../../support/pulumi.ts';
import { messageOf, stacksIn } from './stacks.ts';

let harness: Harness;
let pulumi: PulumiFixture;
beforeAll(async () => {
  [harness, pulumi] = await Promise.all([startHarness(), pulumiFixture()]);
  for (const crd of crdsOf([Stack, Program])) await harness.admin.apply(crd);
});
afterAll(() => Promise.all([harness.stop(), pulumi.close()]));

async function midCreate(name: string) {
  const stacks = await stacksIn(harness, pulumi, name);
  const step = pulumi.hold(name);
  await stacks.app.startWatcher();
  const worker = stacks.app.spawn(['work', '--functions', 'stack', '--shutdown-grace', '0s'], stacks.env);
  await stacks.put('a', { config: pulumi.config(name), retryMaxBackoffDurationSeconds: 2 });
  await step.reached();
  const children = await descendantsOf(worker.pid);
  const locks = () => pulumi.locks(`${name}-a`);
  const annotate = (annotations: object) => stacks.patch('a', { metadata: { annotations } });
  return { ...stacks, step, worker, children, locks, annotate };
}

describe.concurrent('a worker in the middle of an update', () => {
  test('waits after SIGTERM until Pulumi has saved its step', async ({ expect }) => {
    const { app, step, worker, children, locks, get, reach, events } = await midCreate('stopped');
    worker.signal('SIGTERM');
    // This wait is the fault itself: a step that outlasts what a stopping process otherwise gets.
    await delay(STOP_ALLOWANCE_MS + 500);
    expect([worker.running, locks().length]).toEqual([true, 1]);
    step.release();
    expect(await worker.exited).toBe(0);
    expect([await survivorsOf(children), locks()]).toEqual([[], []]);
    expect((await get('a')).status.lastUpdate).toBeUndefined();

    await app.startPool();
    const { status } = await reach('a', 'ProcessingCompleted');
    expect([pulumi.creations('stopped'), status.currentUpdate]).toEqual([1, undefined]);
    await expect.poll(events).toEqual(['a StackUpdateSuccessful']);
    await app.stop();
  });

  test('leaves after SIGKILL a lock that is released, and a step that needs consent', async ({ expect }) => {
    const { app, step, worker, children, locks, reach, events, annotate } = await midCreate('killed');
    expect(children.map(({ command }) => command).join()).toMatch(/pulumi-language-python.*pulumi\.dynamic/);
    await worker.stop('SIGKILL');
    await expect.poll(() => survivorsOf(children)).toEqual([]);
    expect(locks()).toHaveLength(1);
    step.release();

    await app.startPool();
    const message = messageOf(await reach('a', 'PendingOperations'));
    expect(message).toMatch(/creating urn:pulumi:killed-a::site::\S+::page/);
    await expect.poll(events).toContain('a LockReleased');
    expect(pulumi.creations('killed')).toBe(1);

    await annotate({ [CLEAR_PENDING_ANNOTATION]: message.split('=').at(-1) });
    await reach('a', 'ProcessingCompleted');
    expect([pulumi.creations('killed'), pulumi.read('killed'), locks()]).toEqual([2, 'hello', []]);
    await expect.poll(events).toContain('a PendingOperationsCleared');
    await app.stop();
  });

  test('keeps the backend locked while it is frozen, and interrupts Pulumi when it wakes', async ({
    expect,
  }) => {
    const { app, step, worker, locks, reach, events, annotate } = await midCreate('frozen');
    const held = locks();
    worker.signal('SIGSTOP');
    // Even a person's word does not count against a holder that is seen to run.
    await annotate({ [UNLOCK_ANNOTATION]: held.join() });
    await app.startPool();
    expect(messageOf(await reach('a', 'UpdateConflict'))).toContain('which still runs');
    expect(locks()).toEqual(expect.arrayContaining(held));

    worker.signal('SIGCONT');
    await worker.fetch('/healthz');
    step.release();
    await expect.poll(() => worker.stderr).toContain('reconcile interrupted');
    await reach('a', 'ProcessingCompleted');
    expect([pulumi.creations('frozen'), locks()]).toEqual([1, []]);
    const history = JSON.parse(await pulumi.cli(['stack', 'history', '--json', '--stack', 'frozen-a']));
    expect(history.map(({ result }) => result)).toEqual(['succeeded', 'failed']);
    expect(await events()).not.toContain('a LockReleased');
    await app.stop();
  });
});
