import { Gauge, type Registry } from 'prom-client';
import { readMemory } from '../../infra/redis/check.ts';
import { refText } from '../fleet/entry.ts';
import type { Fleet } from '../model/cluster.ts';
import type { Store } from '../store/store.ts';

// These gauges are set at each scrape, and exist only in a process that is scraped.

function gauge(registry: Registry, name: string, help: string, ...labelNames: string[]): Gauge {
  return new Gauge({ name: `longshore_${name}`, help, labelNames, registers: [registry] });
}

/** Returns a function that sets the gauges of what the process knows by itself. */
export function processVitals(registry: Registry, fleet: Fleet, isReady: () => boolean): () => void {
  const ready = gauge(registry, 'ready', 'Whether /readyz answers 200');
  const clusters = gauge(registry, 'clusters', 'Registrations by mode, or refused', 'state');
  const problems = gauge(registry, 'registration_problem', '1 while a registration has one', 'cluster');
  const expiries = gauge(registry, 'token_expiry_timestamp_seconds', 'When a token expires', 'cluster');

  return () => {
    ready.set(Number(isReady()));
    for (const each of [clusters, problems, expiries]) each.reset();
    if (fleet.unready()) return;
    for (const state of ['active', 'observe', 'paused', 'refused']) clusters.set({ state }, 0);
    for (const { ref, member, mode, problem, tokenExpiresAt } of fleet.registrations()) {
      const cluster = member?.name ?? refText(ref);
      clusters.inc({ state: member ? mode : 'refused' });
      if (problem) problems.set({ cluster }, 1);
      if (member && tokenExpiresAt) expiries.set({ cluster }, tokenExpiresAt / 1000);
    }
  };
}

/** Returns a function that sets the gauges of Redis, given whether it yields every cluster's data. It never throws. */
export function redisVitals(registry: Registry, store: Store): (hasData: Promise<boolean>) => Promise<void> {
  const up = gauge(registry, 'redis_up', 'Whether this scrape could read all that it needs from Redis');
  const processes = gauge(registry, 'processes', 'Live processes on the board', 'role');
  const used = gauge(registry, 'redis_memory_bytes', "A master's used_memory", 'server');
  const limit = gauge(registry, 'redis_memory_limit_bytes', "A master's maxmemory, if it has one", 'server');

  return async (hasData) => {
    await store.whenConnected(500);
    const [live, masters] = await Promise.all([
      store.membership.live().catch(() => undefined),
      readMemory(store.redis),
    ]);
    up.set(Number((await hasData) && live !== undefined));
    for (const each of [processes, used, limit]) each.reset();
    if (live) {
      processes.set({ role: 'watcher' }, live.watchers.length);
      processes.set({ role: 'worker' }, live.workers.length);
    }
    for (const { server, usedBytes, limitBytes } of masters) {
      used.set({ server }, usedBytes);
      if (limitBytes > 0) limit.set({ server }, limitBytes);
    }
  };
}
