// Loads functions for a sandbox, be it a test's or that of `longshore dev`.
import { type LoadedFunctions, loadFunctions } from '../manager/loader.ts';
import { checkSetup } from '../manager/runtime.ts';
import type { FUNCTIONS, SettingValues } from '../manager/settings/settings.ts';

/** Throws unless every controller accepts the sandbox. */
export async function loadSandboxFunctions(
  settings: SettingValues<typeof FUNCTIONS>,
  hasMembers: boolean,
): Promise<LoadedFunctions> {
  // A sandbox has no nodes, so a Stack's pod would never start.
  process.env.LONGSHORE_STACK_RUNNER ||= 'local';
  const loaded = await loadFunctions(settings);
  await checkSetup(loaded.controllers, { namespaces: settings.namespaces, hub: hasMembers }, 'sandbox');
  return loaded;
}
