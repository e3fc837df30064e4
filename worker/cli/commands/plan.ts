import { logUnhandledRejections } from '../../manager/lifetime.ts';
import { loadFunctions } from '../../manager/loader/load-functions.ts';
import { awaitFleet, openFleet, openLog } from '../../manager/open-runtime.ts';
import { isFleet } from '../../manager/settings/fleet.ts';
import { type Given, readSettings } from '../../manager/settings/setting.ts';
import { plan as makePlan } from '../../reconcile/plan.ts';
import { print } from '../../tools/output.ts';
import { PLAN } from '../command-settings.ts';
import { renderDiff, renderPlanJson } from '../plan-output.ts';

/** Exits like `kubectl diff`: 0 for no change, 1 for changes, 2 for an error. */
export async function plan(given: Given): Promise<number> {
  const settings = readSettings(PLAN, given, process.env);
  const log = await openLog(settings);
  logUnhandledRejections(log);
  const loaded = await loadFunctions(settings);
  const controllers = loaded.controllers.map(({ controller }) => controller);
  const fleet = await openFleet(settings, { ...loaded, log, isBrief: true });
  const result = await awaitFleet(fleet)
    .then(() => makePlan({ controllers, cluster: fleet.home, log, ...(isFleet(settings) && { fleet }) }))
    .finally(() => fleet.close());

  const inColour = process.stdout.isTTY && !process.env.NO_COLOR;
  await print(settings.output === 'json' ? renderPlanJson(result) : renderDiff(result, inColour));
  if (result.failures.length > 0) return 2;
  return result.changes.length > 0 ? 1 : 0;
}
