// `npm run bench:agent`: what an agent adds to a change on loopback, and the agent's memory.
//
// One member is registered twice, each time for a namespace of its own: directly, and through an agent. Changes to the two
// take turns, and each is timed from its request to the event of the child that the function writes.
import assert from 'node:assert/strict';
import { setTimeout as delay } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { connectCluster } from '../../../infra/kube/connect.ts';
import { settlesWithin } from '../../../infra/primitives/waiting.ts';
import { freePort } from '../../../infra/sandbox/process.ts';
import { ConfigMap } from '../../../worker/sdk/builtin.ts';
import { addBehindAgent, connected } from '../../support/agents.ts';
import { startFleetRig } from '../../support/fleet.ts';
import note, { Note } from '../../support/note-function.ts';
import { memoryOf } from '../usage.ts';

const TARGETS = { addedMs: 3, megabytes: 80 };
const FUNCTIONS = `--functions=${fileURLToPath(new URL('../../support/note-function.ts', import.meta.url))}`;
const { values } = parseArgs({
  options: { changes: { type: 'string', default: '500' }, burst: { type: 'string', default: '1000' } },
});
const [changes, burst] = [Number(values.changes), Number(values.burst)];
const LOST_MS = 20_000;
const BURST_TEXT = 'x'.repeat(10_000);

const rig = await startFleetRig({ auditPolicy: undefined });
const member = rig.members[0]!;
const client = await connectCluster({ kubeconfig: member.plane.kubeconfig });
const relay = `127.0.0.1:${await freePort()}`;
const app = await rig.install([note], {
  fleet: { hub: true, allowedServers: '127.0.0.1', agentRelays: relay },
});
await app
  .spawn(['serve', FUNCTIONS, `--agent-url=https://127.0.0.1:${await freePort()}`, `--relay-listen=${relay}`])
  .ready();
await rig.register(member, { tenant: 'shop', name: 'direct', definitions: [note], namespaces: ['direct'] });
await member.admin.createNamespace('agent');
const edge = await addBehindAgent(rig.plane, member, app.name, 'shop/agent', {
  definitions: [note],
  namespaces: ['agent'],
});
const agent = edge.spawn();
try {
  await connected(agent, 1);
  const roles = ['watch', 'work'].map((role) => app.spawn([role, FUNCTIONS]));
  await Promise.all(roles.map((role) => role.ready()));
  process.stderr.write('Timing changes\n');

  const waiting = new Map<string, () => void>();
  const { resourceVersion } = (await member.admin.request('GET', '/api/v1/configmaps')).metadata;
  void (async () => {
    for await (const events of client.watch({ type: ConfigMap }, resourceVersion))
      for (const { object } of events as any[]) waiting.get(object.data?.text?.split(' ')[0])?.();
  })().catch(() => {});
  let counter = 0;
  async function change(namespace: string, name: string, padding = ''): Promise<number> {
    const id = String(++counter);
    const seen = new Promise<void>((resolve) => waiting.set(id, resolve));
    const body = Note.of({ metadata: { namespace, name }, spec: { text: `${id} ${padding}` } });
    const startedAt = performance.now();
    const query = { fieldManager: 'bench' };
    await Promise.all([
      settlesWithin(seen, LOST_MS).then((isSeen) => {
        assert.ok(
          isSeen,
          `A change in ${namespace} was lost:\n${roles.map(({ stderr }) => stderr).join('')}`,
        );
      }),
      client.request({ method: 'PATCH', patchType: 'apply', type: Note, namespace, name, query, body }),
    ]);
    return performance.now() - startedAt;
  }

  const times: Record<string, number[]> = { direct: [], agent: [] };
  // The first half warms the processes up. The notes take turns, since a key that keeps writing is backed off.
  for (let round = -changes; round < changes; round++) {
    for (const [namespace, list] of Object.entries(times)) {
      const ms = await change(namespace, `note-${Math.abs(round) % 50}`);
      if (round >= 0) list.push(ms);
      await delay(10);
    }
  }
  const steady = memoryOf(agent.pid).now;
  process.stderr.write('Sending a burst\n');
  let left = burst;
  await Promise.all(
    Array.from({ length: 16 }, async () => {
      while (left > 0) await change('agent', `burst-${left--}`, BURST_TEXT);
    }),
  );
  const { peak } = memoryOf(agent.pid);

  const at = (list: number[], share: number) =>
    list.toSorted((a, b) => a - b)[Math.floor(list.length * share)]!;
  const added = at(times.agent!, 0.5) - at(times.direct!, 0.5);
  const lines = [
    ...Object.entries(times).map(
      ([name, list]) => `${name}: median ${at(list, 0.5).toFixed(2)} ms, p99 ${at(list, 0.99).toFixed(2)} ms`,
    ),
    `added to the median of ${changes} changes: ${added.toFixed(2)} ms (target ${TARGETS.addedMs})`,
    `agent's memory: ${steady.toFixed(0)} MB after those, at most ${peak.toFixed(0)} MB with ${burst} more of 10 kB, 16 at once (target ${TARGETS.megabytes})`,
  ];
  process.stdout.write(`${lines.join('\n')}\n`);
  process.exitCode = added <= TARGETS.addedMs && peak < TARGETS.megabytes ? 0 : 1;
} finally {
  await Promise.all([edge.stop(), client.close()]);
  await rig.stop();
}
