import { setTimeout as delay } from 'node:timers/promises';
import { statusDifferences } from './checker/rollout.ts';
import {
  checkHistory,
  checkNoRelist,
  checkSilence,
  countLateWrites,
  type Finding,
  peaks,
  STORM_WINDOW_MS,
} from './checker/rules.ts';
import { differences, readState } from './checker/state.ts';
import type { Cluster } from './cluster.ts';
import { FUNCTION_ID } from './deployer.ts';
import { callMasters } from './redis.ts';
import type { Rig } from './rig.ts';
import { isCalmRound, play, type Step } from './schedule.ts';

/** Long enough for the backoff that a round can build up, on a busy machine. */
const CONVERGE_MS = 150_000;
/** It fails from the first round to the last, and must not hold up the others. */
const FAILING = 'always-failing';
/** While faults strike, only this many of the latest requests are checked, since a check holds up the proxies. */
const RECENT = 10_000;

const within = (rig: Rig, { name }: Cluster, detail: string) =>
  rig.clusters.length > 1 ? `in ${name}, ${detail}` : detail;

function inEachCluster(rig: Rig, check: (cluster: Cluster) => Finding[]): Finding[] {
  return rig.clusters.flatMap((cluster) =>
    check(cluster).map(({ rule, detail }) => ({ rule, detail: within(rig, cluster, detail) })),
  );
}

const writesSince = (rig: Rig, since: number) =>
  inEachCluster(rig, ({ audit }) => checkSilence(audit.read(), since));

/** What keeps the clusters and Longshore's own reports from being at rest. */
async function unrest(rig: Rig): Promise<string[]> {
  const { clusters, hub, deployer } = rig;
  for (const cluster of clusters) {
    const different = differences(
      await readState(cluster.api),
      cluster.workload.model,
      rig.releaseIn(cluster),
    );
    if (different.length > 0) return different.map((detail) => within(rig, cluster, detail));
  }
  if (deployer) {
    const refs = clusters.map(({ ref }) => ref);
    const different = statusDifferences(await hub.api.get(FUNCTION_ID), deployer.rollout, refs);
    if (different.length > 0) return different;
  }
  try {
    await Promise.all([...rig.replicas, ...rig.gateways].map(({ current }) => current.get('/readyz')));
    const work = await rig.work();
    const failing = work.controllers
      .filter(({ controller }) => !controller.endsWith('.candidate'))
      .reduce((sum, lane) => sum + lane.failing, 0);
    const shouldFail = clusters
      .flatMap(({ workload }) => Object.values(workload.model.inputs.tallies))
      .filter(({ mishap }) => mishap === 'throw').length;
    if (work.settled && failing === shouldFail) return [];
    return [`/due should be settled with ${shouldFail} failing: ${JSON.stringify(work)}`];
  } catch (error) {
    return [String(error)];
  }
}

/** Waits until the clusters are as their models say, and have stayed so for a moment without a write. */
export async function converge(
  rig: Rig,
  { signal, quietMs = 1000 }: { signal?: AbortSignal; quietMs?: number },
): Promise<Finding[]> {
  const deadline = performance.now() + CONVERGE_MS;
  for (let noted = ''; ;) {
    const since = Date.now();
    let findings = (await unrest(rig)).map((detail): Finding => ({ rule: 'state', detail }));
    await delay(findings.length > 0 ? 400 : quietMs);
    if (findings.length === 0) findings = writesSince(rig, since);
    if (signal?.aborted) return [];
    if (findings.length === 0 || performance.now() > deadline) return findings;
    if (noted !== findings[0]!.detail) rig.note(`waiting: ${(noted = findings[0]!.detail)}`);
  }
}

/** With the clusters converged, a rebuild runs every key and must write nothing. */
async function rebuildInSilence(rig: Rig, signal: AbortSignal): Promise<Finding[]> {
  const since = Date.now();
  await callMasters(rig.redis, 'FLUSHALL');
  return [...(await converge(rig, { signal })), ...writesSince(rig, since)];
}

/** Plays the rounds, and stops at the first sign of a broken guarantee. */
export async function runChaos(rig: Rig, rounds: Step[][], say: (line: string) => void): Promise<Finding[]> {
  const workloads = rig.clusters.map(({ workload }) => workload);
  const startedAt = performance.now();
  const elapsed = () => `${Math.round((performance.now() - startedAt) / 1000)} s`;
  const changes = () => workloads.reduce((sum, workload) => sum + workload.changes, 0);
  const broken = new AbortController();
  let steadySince = Infinity;
  let injected = 0;

  const history = (last = Infinity) => [
    ...inEachCluster(rig, ({ audit, connections, workload: { model } }) =>
      checkHistory({
        requests: audit.read().slice(-last),
        connections: connections.slice(-last),
        model,
        steadySince,
      }),
    ),
    ...rig.findings,
  ];

  async function playRounds(): Promise<Finding[]> {
    rig.replicas.forEach((replica) => replica.start());
    for (const workload of workloads) {
      await workload.populate();
      await workload.putTally(FAILING, { mishap: 'throw' });
    }
    let findings = await converge(rig, broken);
    steadySince = Date.now();
    for (const [index, steps] of rounds.entries()) {
      if (findings.length > 0 || broken.signal.aborted) return findings;
      const since = Date.now();
      const mended = new AbortController();
      const [played] = await Promise.all([
        play(rig, steps, broken.signal).finally(() => mended.abort()),
        ...workloads.map((workload) => workload.churn(mended.signal)),
      ]);
      injected += played;
      rig.note(`round ${index + 1} is mended`);
      findings = await converge(rig, broken);
      if (isCalmRound(rig, steps))
        findings.push(...inEachCluster(rig, ({ audit }) => checkNoRelist(audit.read(), since)));
      say(`Round ${index + 1} of ${rounds.length}: ${injected} faults, ${changes()} changes, ${elapsed()}`);
    }
    if (findings.length > 0 || broken.signal.aborted) return findings;
    for (const workload of workloads) await workload.putTally(FAILING);
    findings = await converge(rig, broken);
    return findings.length > 0 ? findings : rebuildInSilence(rig, broken.signal);
  }

  const checking = setInterval(() => history(RECENT / workloads.length).length > 0 && broken.abort(), 2000);
  const findings = await playRounds().finally(() => clearInterval(checking));

  say(`${injected} faults and ${changes()} changes in ${elapsed()}`);
  for (const cluster of rig.clusters) for (const line of summaryOf(cluster)) say(within(rig, cluster, line));
  return [...history(), ...findings];
}

function summaryOf({ audit, connections }: Cluster): string[] {
  const requests = audit.read();
  const runs = new Set(requests.flatMap(({ stamp }) => stamp?.run ?? [])).size;
  const throttled = requests.filter(({ code }) => code === 429).length;
  const busiest = peaks(requests, connections).map(({ count, what }) => `${count} ${what}`);
  return [
    `${requests.length} requests, ${throttled} of them answered with 429`,
    `${runs} stamped runs, ${countLateWrites(requests)} with a write that landed after the next had begun`,
    `at most ${busiest.join(', ')} in ${STORM_WINDOW_MS / 1000} s`,
  ];
}
