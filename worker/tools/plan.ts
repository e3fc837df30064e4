// Runs the functions once against the clusters and collects their writes, without Redis and without changing
// anything.
import { memberOf, SimpleFleet } from '../fleet/members.ts';
import { logUnhandledRejections } from '../manager/lifetime.ts';
import { loadFunctions } from '../manager/loader.ts';
import { openLog } from '../manager/log.ts';
import { awaitFleet, openFleet } from '../manager/runtime.ts';
import { type ClusterSettings, isFleet } from '../manager/settings/fleet.ts';
import type { FUNCTIONS, LOG, SettingValues } from '../manager/settings/settings.ts';
import { type Plan, planCluster, type PlanOptions } from '../reconcile/plan.ts';

export async function makePlan(
  settings: SettingValues<typeof FUNCTIONS & typeof LOG> & ClusterSettings,
): Promise<Plan> {
  const log = await openLog(settings);
  logUnhandledRejections(log);
  const loaded = await loadFunctions(settings);
  const controllers = loaded.controllers.map(({ controller }) => controller);
  const fleet = await openFleet(settings, { ...loaded, log, isBrief: true });
  try {
    await awaitFleet(fleet);
    return await plan({ controllers, cluster: fleet.home, log, ...(isFleet(settings) && { fleet }) });
  } finally {
    await fleet.close();
  }
}

/** Without a fleet, it plans for `cluster` alone. */
export function plan(options: PlanOptions): Promise<Plan> {
  const { cluster, fleet = new SimpleFleet(cluster) } = options;
  const member = fleet.members().find(({ client }) => client === cluster.client) ?? memberOf(cluster);
  return planCluster({ ...options, cluster: member, fleet }, options.fleet !== undefined);
}
