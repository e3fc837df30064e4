// Proves that a watcher's streams pass to another as soon as its connections close, or by heartbeats alone where it has
// no inbox, and that a watcher which was wrongly taken for dead gets them back at no cost.
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { SimpleFleet } from '../../../worker/fleet/members.ts';
import { type Harness, startHarness } from '../../support/harness.ts';
import note from '../../support/note-function.ts';
import { NOTE_FUNCTION, notesIn } from '../../support/notes.ts';
import { CHANNELS_ACL, RESTRICTED_ACL, startRestricted } from '../../support/redis-topologies.ts';

let harness: Harness;
beforeAll(async () => void (harness = await startHarness()));
afterEach(() => harness.reset());
afterAll(() => harness.stop());

/** A worker, and a watcher in a process of its own that holds every stream. */
async function setUp(namespaces: string[], rules: string) {
  const { env, node, stop } = await startRestricted(rules);
  onTestFinished(stop);
  const app = await harness.install([note], { namespaces, redis: env });
  const first = app.spawn(['watch', '--functions', NOTE_FUNCTION]);
  await app.startPool();
  await app.settled();
  const fleet = `${app.name}:{fleet}:`;
  const processes: string[] = await node.call('ZRANGE', `${fleet}processes`, 0, -1);
  const id = processes.find((each) => each.startsWith('watcher'))!.split(' ')[1];
  return {
    app,
    node,
    first,
    notes: notesIn(harness.admin, namespaces[0]!),
    /** Keeps the first watcher's last heartbeat from running out, so that only its inbox can give it away. */
    async prolongHeartbeat() {
      await node.call('ZADD', `${fleet}processes`, Date.now() + 3_600_000, `watcher ${id}`);
      expect(await node.call('SISMEMBER', `${fleet}subscribers`, id!)).toBe(1);
    },
  };
}

test('a killed watcher is replaced before its heartbeat runs out', async () => {
  const { app, first, notes, prolongHeartbeat } = await setUp(
    ['killed'],
    `${RESTRICTED_ACL} ${CHANNELS_ACL}`,
  );
  await first.stop('SIGKILL');
  await prolongHeartbeat();
  await app.startWatcher();
  await expect.poll(() => app.metric('longshore_streams', { state: 'watching' })).toBe(2);
  await notes.converge('a', 'served');
  expect(await app.metric('longshore_relists_total')).toBe(0);
});

test('under an ACL without channels, a killed watcher is replaced when its heartbeat runs out', async () => {
  const { app, first, notes } = await setUp(['unheard'], RESTRICTED_ACL);
  await app.startWatcher();
  await first.stop('SIGKILL');
  await expect.poll(() => app.metric('longshore_streams', { state: 'watching' })).toBe(2);
  await notes.converge('a', 'served');
  expect(await app.metric('longshore_relists_total')).toBe(0);
});

test('a watcher whose inbox reconnects gets its share back, and keeps the streams that only it has', async () => {
  const shared = Array.from({ length: 12 }, (_, i) => `shared-${i}`);
  const rules = `${RESTRICTED_ACL} ${CHANNELS_ACL}`;
  const { app, node, first, notes, prolongHeartbeat } = await setUp(['its-own', ...shared], rules);
  const watching = () => app.metric('longshore_streams', { state: 'watching' });
  const relists = async () => (await (await first.fetch('/metrics')).text()).match(/^longshore_relists.*/gm);
  const { fleet } = app.runtime;
  const before = await relists();
  await app.startWatcher(
    {},
    { fleet: new SimpleFleet(fleet.home, [{ ...fleet.members()[0]!, namespaces: shared }]) },
  );
  await expect.poll(watching).toBeGreaterThan(0);

  first.signal('SIGSTOP');
  await prolongHeartbeat();
  await node.call('CLIENT', 'KILL', 'TYPE', 'pubsub');
  await expect.poll(watching).toBe(24);
  const [ownStream] = await node.call('KEYS', '*:stream:notes*@its-own');
  expect(await node.call('HEXISTS', ownStream, 'synced')).toBe(1);

  first.signal('SIGCONT');
  await expect.poll(watching).toBeLessThan(24);
  await notes.converge('a', 'served');
  expect([await relists(), await app.metric('longshore_relists_total')]).toEqual([before, 0]);
});
