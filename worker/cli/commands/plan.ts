// `plan`: prints what the functions would change, as a diff or as JSON. No value of a Secret is printed.
import { type Given, readSettings } from '../../manager/settings/setting.ts';
import { print } from '../../tools/output.ts';
import { makePlan } from '../../tools/plan.ts';
import { renderDiff, renderPlanJson } from '../plan-output.ts';
import { PLAN } from '../settings.ts';

/** Exits like `kubectl diff`: 0 for no change, 1 for changes, 2 for an error. */
export async function plan(given: Given): Promise<number> {
  const settings = readSettings(PLAN, given, process.env);
  const result = await makePlan(settings);
  const inColour = process.stdout.isTTY && !process.env.NO_COLOR;
  await print(settings.output === 'json' ? renderPlanJson(result) : renderDiff(result, inColour));
  if (result.failures.length > 0) return 2;
  return result.changes.length > 0 ? 1 : 0;
}
