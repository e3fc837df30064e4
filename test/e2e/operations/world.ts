import { Redis } from 'ioredis';
import { type FleetRig, startFleetRig } from '../../support/fleet.ts';

export let harness: FleetRig;
export let redis: Redis;

export async function startWorld() {
  harness = await startFleetRig({ members: 0 });
  redis = new Redis(harness.redis.url);
}

export async function stopWorld() {
  redis.disconnect();
  await harness.stop();
}
