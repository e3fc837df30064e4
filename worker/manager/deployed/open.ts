// Decides whether a process takes deployed functions, and starts following them. The rest of this folder is imported
// only when it is needed.
import type { Logger } from '../../../infra/telemetry/log.ts';
import type { Deployments } from '../../model/functions.ts';
import type { Runtime } from '../../model/runtime.ts';
import type { LoadedFunctions } from '../loader.ts';
import { type ClusterSettings, FLEET, isFleet } from '../settings/fleet.ts';
import { DEPLOYED, IDENTITY, nameOf, type SettingValues } from '../settings/settings.ts';
import type { Bundles } from './bundles.ts';

export type DeployedSettings = ClusterSettings & Partial<SettingValues<typeof DEPLOYED>>;

type OpenDeployments = (
  runtime: Pick<Runtime, 'fleet'> & Pick<LoadedFunctions, 'controllers' | 'definitions'>,
) => Promise<Deployments | undefined>;

/** A gateway has no `role`. The bundles stay loaded from one call of the result to the next, as a handler needs. */
export function deploymentsOpener(
  settings: DeployedSettings,
  role: 'watcher' | 'worker' | undefined,
  log: Logger,
): OpenDeployments {
  const { deployedFunctions, poolCredentials, namespaces, enable } = settings;
  const { systemNamespace = IDENTITY.systemNamespace.default } = settings;
  const { serviceAccount = IDENTITY.serviceAccount.default } = settings;
  const setup = role && { works: role === 'worker', namespaces, fleet: isFleet(settings) };
  let bundles: Promise<Bundles> | undefined;
  const openBundles = (): Promise<Bundles> =>
    (bundles ??= import('./bundles.ts').then(({ Bundles }) => new Bundles(setup, log)));

  return async ({ fleet, controllers, definitions }) => {
    const dedicated =
      role === 'worker' ? controllers.find(({ controller }) => controller.dedicated) : undefined;
    if (deployedFunctions && (dedicated || poolCredentials)) {
      const cause = dedicated
        ? `the dedicated controller "${dedicated.controller.name}"`
        : nameOf(FLEET.poolCredentials);
      throw new Error(`${nameOf(DEPLOYED.deployedFunctions)} cannot be on in a worker with ${cause}`);
    }
    if (deployedFunctions === false || dedicated || poolCredentials) return undefined;
    const { LiveDeployments } = await import('./deployments.ts');
    const identity = { systemNamespace, serviceAccount };
    return new LiveDeployments({ ...identity, fleet, controllers, definitions, log, enable, openBundles });
  };
}
