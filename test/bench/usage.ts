// What processes use, from Linux's /proc, Redis's INFO and Prometheus text.
import { readFileSync } from 'node:fs';
import { cpus } from 'node:os';

const MS_PER_TICK = 10;

export type Labels = Record<string, RegExp>;

/** Process ids by role. */
export type Roles = Record<string, number[]>;

/** Includes the children that have exited, which for this process are the load generator's runs. */
function cpuMs(pid: number): number {
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ').at(-1)!.split(' ');
  return sum(fields.slice(11, 15).map(Number)) * MS_PER_TICK;
}

export const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);

/** Returns a function that gives each role's CPU milliseconds since now. */
export function meterCpu(roles: Roles): () => Record<string, number> {
  const starts = Object.entries(roles).map(([role, pids]) => ({ role, pids, ms: sum(pids.map(cpuMs)) }));
  return () => Object.fromEntries(starts.map(({ role, pids, ms }) => [role, sum(pids.map(cpuMs)) - ms]));
}

/** Returns a function that gives the percentage of the machine's cores that has been in use since now. */
export function meterMachine(): () => number {
  const idleMs = () => sum(cpus().map(({ times }) => times.idle)) / cpus().length;
  const [before, startedAt] = [idleMs(), performance.now()];
  return () => 100 - (100 * (idleMs() - before)) / (performance.now() - startedAt);
}

/** Resident megabytes: now, and at most since the process started. */
export function memoryOf(pid: number): { now: number; peak: number } {
  const status = readFileSync(`/proc/${pid}/status`, 'utf8');
  const read = (field: string) => (Number(new RegExp(`${field}:\\s*(\\d+)`).exec(status)![1]) * 1024) / 1e6;
  return { now: read('VmRSS'), peak: read('VmHWM') };
}

/** The calls in the text of `INFO commandstats`, which counts those inside scripts too. */
export function commandsIn(info: string): number {
  return sum([...info.matchAll(/^cmdstat_\S+:calls=(\d+)/gm)].map(([, calls]) => Number(calls)));
}

/** The sum of a metric's series whose labels match. */
export function metricTotal(text: string, name: string, labels: Labels = {}): number {
  const series = [...text.matchAll(new RegExp(`^${name}(?:\\{(.*)\\})? (\\S+)$`, 'gm'))];
  const matches = (given = '') =>
    Object.entries(labels).every(([label, pattern]) =>
      pattern.test(new RegExp(`(?:^|,)${label}="([^"]*)"`).exec(given)?.[1] ?? ''),
    );
  return sum(series.filter(([, given]) => matches(given)).map(([, , value]) => Number(value)));
}
