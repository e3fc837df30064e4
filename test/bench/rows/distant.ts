// The two rows in which a proxy delays the network. The load generator reaches the servers directly.
import type { Experiment } from '../bench.ts';
import type { Sample } from '../cluster.ts';
import { startDelay } from '../delay.ts';
import { delayOf, LIGHT_LOAD, warmUp } from './latency.ts';

/** Milliseconds added to a round trip. */
const REDIS_MS = 2;
const API_SERVER_MS = 10;
const COUNTING_MS = 20;

/** One round whatever --rounds says, since no target rests on it. */
export const distant: Experiment = {
  rows: ['distant'],
  async run(bench) {
    const { cluster, longshore } = bench;
    const redis = await startDelay(cluster, longshore.redisUrl, REDIS_MS);
    const api = await startDelay(cluster, cluster.plane.server, API_SERVER_MS);
    longshore.redisUrl = redis.url;
    for (const { name } of bench.sides) await cluster.issueKubeconfig(name, api.url);

    const [first, count] = [bench.size(300), bench.size(1500)];
    // The first to meet a new API server would pay for growing its heap and caches.
    await cluster.drive('converge', { direct: 'apply', count: bench.size(1000) });
    for (const side of bench.sides) {
      await cluster.populate(1);
      await side.start(1);
      await cluster.drive('converge', { from: 1, count: first });
      await side.settled();
      const cpu = bench.meter(side, { ...cluster.roles, proxies: [redis.pid, api.pid] });
      const ms = await cluster.drive<number>('converge', { from: 1 + first, count });
      await side.settled();
      const costs = cpu(count);
      const load = { among: count, count: bench.size(150), interval: LIGHT_LOAD };
      const samples = await cluster.drive<Sample[]>('probe', load);
      const storedP50 = delayOf(samples, 0.5, 'stored');
      bench.note('distant', side.name, { rate: (count / ms) * 1000, storedP50, ...costs });
      await side.reset();
    }
    await Promise.all([redis.kill(), api.kill()]);
  },
};

/** One round, since it is a count. */
export const roundTrips: Experiment = {
  rows: ['round-trips'],
  async run(bench) {
    const { cluster, longshore } = bench;
    const [among, direct] = [bench.size(300), longshore.redisUrl];
    await cluster.populate(among);

    async function latencyWith(ms: number): Promise<number> {
      const proxy = await startDelay(cluster, direct, ms);
      longshore.redisUrl = proxy.url;
      await longshore.start(among);
      await warmUp(bench, longshore, among);
      // So far apart that no change waits for the one before it.
      const load = { among, count: bench.size(20), interval: '250ms' };
      const samples = await cluster.drive<Sample[]>('probe', load);
      await longshore.stop();
      await proxy.kill();
      return delayOf(samples, 0.5, 'stored');
    }
    const near = await latencyWith(0);
    const addedMs = (await latencyWith(COUNTING_MS)) - near;
    // A message that Redis pushes makes half a round trip, and nothing makes less.
    bench.note('round-trips', longshore.name, {
      addedMs,
      count: Math.round((2 * addedMs) / COUNTING_MS) / 2,
    });
  },
};
