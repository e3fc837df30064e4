import type { LoadedController } from '../model/runtime.ts';
import { type FleetSettings, isFleet } from './settings/fleet.ts';

/** Throws unless every controller accepts this process. A sandbox has nothing to protect, so it may mix them. */
export async function checkSetup(
  loaded: LoadedController[],
  settings: FleetSettings & { namespaces?: string[] | undefined },
  role: 'watcher' | 'worker' | 'sandbox',
): Promise<void> {
  const controllers = loaded.map(({ controller }) => controller);
  const works = role !== 'watcher';
  const dedicated = controllers.find((controller) => controller.dedicated);
  const other = controllers.find((controller) => !controller.dedicated);
  if (role === 'worker' && dedicated && other) {
    throw new Error(
      `The controller "${dedicated.name}" needs workers of its own, and cannot run beside "${other.name}". ` +
        'Give both to `longshore watch`, and each to a `longshore work` of its own',
    );
  }
  for (const controller of controllers) {
    await controller.checkSetup?.({ works, namespaces: settings.namespaces, fleet: isFleet(settings) });
  }
}
