import { setTimeout as delay } from 'node:timers/promises';
import {
  checkHistory,
  checkSilence,
  countLateWrites,
  type Finding,
  peaks,
  STORM_WINDOW_MS,
} from './checker/rules.ts';
import { differences, readState } from './checker/state.ts';
import { callMasters } from './redis.ts';
import type { Rig } from './rig.ts';
import { play, type Step } from './schedule.ts';

/** Long enough for the backoff that a round can build up, on a busy machine. */
const CONVERGE_MS = 150_000;
/** It fails from the first round to the last, and must not hold up the others. */
const FAILING = 'always-failing';

/** What keeps the cluster and Longshore's own report from being at rest. */
async function unrest(rig: Rig): Promise<string[]> {
  const { model } = rig.workload;
  const different = differences(await readState(rig.api), model, String(rig.build.release));
  if (different.length > 0) return different;
  try {
    await Promise.all(rig.replicas.map(({ current }) => current.get('/readyz')));
    const work = await rig.work();
    const failing = work.controllers.reduce((sum, lane) => sum + lane.failing, 0);
    const shouldFail = Object.values(model.inputs.tallies).filter(({ mishap }) => mishap === 'throw').length;
    if (work.settled && failing === shouldFail) return [];
    return [`/due should be settled with ${shouldFail} failing: ${JSON.stringify(work)}`];
  } catch (error) {
    return [String(error)];
  }
}

/** Waits until the cluster is as the model says, and has stayed so for a moment without a write. */
export async function converge(
  rig: Rig,
  { signal, quietMs = 1000 }: { signal?: AbortSignal; quietMs?: number },
): Promise<Finding[]> {
  const deadline = performance.now() + CONVERGE_MS;
  for (;;) {
    const since = Date.now();
    let findings = (await unrest(rig)).map((detail): Finding => ({ rule: 'state', detail }));
    await delay(findings.length > 0 ? 400 : quietMs);
    if (findings.length === 0) findings = checkSilence(rig.audit.read(), since);
    if (signal?.aborted) return [];
    if (findings.length === 0 || performance.now() > deadline) return findings;
  }
}

/** With the cluster converged, a rebuild runs every key and must write nothing. */
async function rebuildInSilence(rig: Rig, signal: AbortSignal): Promise<Finding[]> {
  const since = Date.now();
  await callMasters(rig.redis, 'FLUSHALL');
  return [...(await converge(rig, { signal })), ...checkSilence(rig.audit.read(), since)];
}

/** Plays the rounds, and stops at the first sign of a broken guarantee. */
export async function runChaos(rig: Rig, rounds: Step[][], say: (line: string) => void): Promise<Finding[]> {
  const { workload, connections } = rig;
  const startedAt = performance.now();
  const elapsed = () => `${Math.round((performance.now() - startedAt) / 1000)} s`;
  const broken = new AbortController();
  let steadySince = Infinity;
  let injected = 0;

  const history = () => [
    ...checkHistory({ requests: rig.audit.read(), connections, model: workload.model, steadySince }),
    ...rig.findings,
  ];

  async function playRounds(): Promise<Finding[]> {
    rig.replicas.forEach((replica) => replica.start());
    await workload.populate();
    await workload.putTally(FAILING, { mishap: 'throw' });
    let findings = await converge(rig, broken);
    steadySince = Date.now();
    for (const [index, steps] of rounds.entries()) {
      if (findings.length > 0 || broken.signal.aborted) return findings;
      const mended = new AbortController();
      const [played] = await Promise.all([
        play(rig, steps, broken.signal).finally(() => mended.abort()),
        workload.churn(mended.signal),
      ]);
      injected += played;
      rig.note(`round ${index + 1} is mended`);
      findings = await converge(rig, broken);
      say(
        `Round ${index + 1} of ${rounds.length}: ${injected} faults, ${workload.changes} changes, ${elapsed()}`,
      );
    }
    if (findings.length > 0 || broken.signal.aborted) return findings;
    await workload.putTally(FAILING);
    findings = await converge(rig, broken);
    return findings.length > 0 ? findings : rebuildInSilence(rig, broken.signal);
  }

  const checking = setInterval(() => history().length > 0 && broken.abort(), 2000);
  const findings = await playRounds().finally(() => clearInterval(checking));

  const requests = rig.audit.read();
  const runs = new Set(requests.flatMap(({ stamp }) => stamp?.run ?? [])).size;
  const throttled = requests.filter(({ code }) => code === 429).length;
  const busiest = peaks(requests, connections).map(({ count, what }) => `${count} ${what}`);
  say(`${injected} faults and ${workload.changes} changes in ${elapsed()}`);
  say(`${requests.length} requests, ${throttled} of them answered with 429`);
  say(`${runs} stamped runs, ${countLateWrites(requests)} with a write that landed after the next had begun`);
  say(`Most in ${STORM_WINDOW_MS / 1000} s: ${busiest.join(', ')}`);
  return [...history(), ...findings];
}
