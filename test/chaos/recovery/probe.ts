import assert from 'node:assert/strict';
import { setTimeout as delay } from 'node:timers/promises';
import { until } from '../../support/until.ts';
import type { Rig } from '../rig.ts';

export const PROBE_MS = 40;
const KEYS = 40;
const WARM_UP_MS = 500;

/** Times in milliseconds since the epoch. */
export interface Change {
  madeAt: number;
  /** When the API server received the first write that reflects it, or a later change to its object. */
  servedAt: number;
}

export interface Observation {
  changes: Change[];
  /** When the fault began, and when it had been mended. */
  struckAt: number;
  mendedAt: number;
}

const serialOf = (text: string) => Number(text.split('-').at(-1));

export async function createProbes({ hub: { workload } }: Rig): Promise<void> {
  for (let i = 0; i < KEYS; i++) await workload.putTally(`probe-${i}`, { namespace: 'west', steps: 1 });
}

/** Changes one-write Tallies in turn, from before a fault until `afterMs` past its end, and waits until all are served. */
export async function observe(
  rig: Rig,
  fault: () => Promise<unknown>,
  afterMs: number,
): Promise<Observation> {
  const { workload, audit } = rig.hub;
  const made: { id: string; serial: number; madeAt: number }[] = [];
  const alreadyLogged = audit.read().length;
  const done = new AbortController();

  async function probe(): Promise<void> {
    for (let i = 0; !done.signal.aborted; i++) {
      const [name, text] = [`probe-${i % KEYS}`, workload.newName('text')];
      const paced = delay(PROBE_MS);
      await workload.exclusively(() => workload.putTally(name, { text, steps: 1 }));
      made.push({ id: `configmaps/west/${name}`, serial: serialOf(text), madeAt: Date.now() });
      await paced;
    }
  }

  async function strike(): Promise<Omit<Observation, 'changes'>> {
    await delay(WARM_UP_MS);
    const struckAt = Date.now();
    await fault();
    const mendedAt = Date.now();
    // Counted in changes, so that a slow machine too changes every object again after an etcd restore.
    const last = made.length + afterMs / PROBE_MS;
    await until(() => assert.ok(made.length >= last), 150_000);
    return { struckAt, mendedAt };
  }

  const [times] = await Promise.all([strike().finally(() => done.abort()), probe()]);
  const changes = await until(() => {
    // A write that its worker aborted is logged as 504, and has as a rule landed.
    const writes = audit
      .read()
      .slice(alreadyLogged)
      .filter(({ stamp, code }) => stamp && (code < 300 || code === 504));
    return made.map(({ id, serial, madeAt }) => {
      const write = writes.find((one) => one.id === id && serialOf(one.stamp!.text) >= serial);
      assert.ok(write, `a change to ${id} was never served`);
      return { madeAt, servedAt: write.receivedAt };
    });
  }, 150_000);
  return { changes, ...times };
}

/** The longest that any change waited, not counting the time before `from`. */
export function longestWait({ changes }: Observation, from = 0): number {
  return Math.max(0, ...changes.map(({ madeAt, servedAt }) => servedAt - Math.max(madeAt, from)));
}

/** The longest time in which changes kept coming and none was served. */
export function longestGap({ changes }: Observation): number {
  const end = changes.at(-1)!.madeAt;
  const times = changes.map(({ servedAt }) => Math.min(servedAt, end)).sort((a, b) => a - b);
  return Math.max(...times.slice(1).map((time, i) => time - times[i]!));
}
