// Sums the activity of some clusters into the points of a chart. The points of each set of clusters are cached, so a
// later read fetches only the steps that are new.

import { LRUCache } from 'lru-cache';
import { digest } from '../../../infra/primitives/digest.ts';
import { settlesWithin } from '../../../infra/primitives/waiting.ts';
import type { Member } from '../../model/cluster.ts';
import { KEPT_STEPS, STEP_MS } from '../../store/constants.ts';
import { type Activity, quantileOf } from '../../store/history/history.ts';
import { FEW_CLUSTERS } from './digests.ts';
import type { FleetData } from './fleet-data.ts';
import { isoTime } from './schemas/common.ts';
import type { Series } from './schemas/overview.ts';

const KEPT_MS = 300_000;
const MOST_SCOPES = 250;
/** An hour of one cluster is up to 40 kB, and other requests wait on the same connection. */
const CLUSTERS_AT_ONCE = 10;
/** How long a request waits for the first read of many clusters. */
const WAIT_MS = 500;
const stepSeconds = STEP_MS / 1000;

type SeriesPoint = Series['points'][number];

/** A set of clusters, and its points before the step `current`. */
interface Scope {
  id: string;
  current: number;
  points: Map<number, SeriesPoint>;
}

export class SeriesReader {
  private readonly scopes = new LRUCache<string, Scope>({ max: MOST_SCOPES, ttl: KEPT_MS });

  constructor(private readonly data: FleetData) {}

  async read(members: Member[]): Promise<Series> {
    const id = digest(members.map((member) => member.id));
    const scope = this.scopes.get(id) ?? { id, current: 0, points: new Map() };
    this.scopes.set(id, scope);
    const extend = (): Promise<Series> => this.data.withRedis(() => this.extend(scope, members));
    if (members.length <= FEW_CLUSTERS) return this.data.digests.fresh(scope, 'series', extend);
    // The first read takes seconds, and would hold up the health that the same view is waiting for.
    const before = scope.current === 0 ? this.data.healthOfEach(members) : [];
    const reading = Promise.allSettled(before).then(() => this.data.digests.kept(scope, 'series', extend));
    return (await settlesWithin(reading, WAIT_MS)) ? reading : { stepSeconds, complete: false, points: [] };
  }

  private async extend(scope: Scope, members: Member[]): Promise<Series> {
    const since = scope.current;
    const sums = new Map<number, Activity>();
    // The step under way is the lowest that any read saw, so a step that ended during the reads is read again.
    let current = members.length > 0 ? Number.POSITIVE_INFINITY : Math.floor(Date.now() / STEP_MS);
    for (let from = 0; from < members.length; from += CLUSTERS_AT_ONCE) {
      const batch = members.slice(from, from + CLUSTERS_AT_ONCE);
      for (const read of await Promise.all(
        batch.map((member) => this.data.dataOf(member).history.activity(since)),
      )) {
        current = Math.min(current, read.current);
        for (const activity of read.steps) add(sums, activity);
      }
    }

    const points = new Map<number, SeriesPoint>();
    for (let step = current - KEPT_STEPS + 1; step < current; step++) {
      const known = step < since ? scope.points.get(step) : undefined;
      points.set(step, known ?? pointOf(step, sums.get(step)));
    }
    Object.assign(scope, { current, points });
    return { stepSeconds, complete: true, points: [...points.values()] };
  }
}

function add(sums: Map<number, Activity>, activity: Activity): void {
  const sum = sums.get(activity.step);
  if (!sum) return void sums.set(activity.step, activity);
  for (const name of ['depth', 'runs', 'failures'] as const) sum[name] += activity[name];
  for (const name of ['waited', 'took'] as const) {
    for (const [bin, runs] of activity[name].entries()) sum[name][bin]! += runs;
  }
}

function pointOf(step: number, sum: Activity | undefined): SeriesPoint {
  const { depth = 0, runs = 0, failures = 0, waited = [], took = [] } = sum ?? {};
  return {
    time: isoTime(step * STEP_MS),
    due: depth,
    runs,
    failures,
    waitP50Ms: percentile(waited, 0.5),
    waitP99Ms: percentile(waited, 0.99),
    runP50Ms: percentile(took, 0.5),
    runP99Ms: percentile(took, 0.99),
  };
}

function percentile(bins: number[], quantile: number): number | null {
  const ms = quantileOf(bins, quantile);
  return ms === undefined ? null : Math.round(ms * 10) / 10;
}
