import type { Setup } from 'longshore';
import { checkPulumi } from './pulumi/index.ts';
import { NO_ISOLATION, type Settings } from './settings.ts';
import { checkSourceSettings } from './sources/settings.ts';

/** Throws unless the Stacks that share these workers are of one namespace, or the operator has accepted the risk. */
export function checkIsolation({ namespaces, fleet }: Omit<Setup, 'works'>, { noIsolation }: Settings): void {
  if (noIsolation || (!fleet && namespaces?.length === 1)) return;
  const reach = fleet ? 'several clusters' : namespaces?.length ? 'several namespaces' : 'every namespace';
  throw new Error(
    `The function stack would run the programs of ${reach} in the same workers, where each can reach the others' ` +
      `secrets. Name one namespace of one cluster with --namespaces (WATCH_NAMESPACE), or set ${NO_ISOLATION}=true`,
  );
}

export async function checkSetup(setup: Setup, settings: Settings): Promise<void> {
  checkIsolation(setup, settings);
  if (setup.works) await Promise.all([checkSourceSettings(settings.sources), checkPulumi(settings.pulumi)]);
}
