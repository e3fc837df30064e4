// Decides whether a process takes deployed functions, and starts following them. The rest of this folder is imported
// only when it is needed.
import { readFile } from 'node:fs/promises';
import { findClusterConfig } from '../../../infra/kube/connect.ts';
import { fieldOf, parseJson } from '../../../infra/primitives/json.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import type { Deployments } from '../../model/functions.ts';
import type { Runtime } from '../../model/runtime.ts';
import type { LoadedFunctions } from '../loader.ts';
import { type ClusterSettings, FLEET, isFleet } from '../settings/fleet.ts';
import { DEPLOYED, type FUNCTIONS, IDENTITY, nameOf, type SettingValues } from '../settings/settings.ts';
import type { Bundles } from './bundles.ts';

export type DeployedSettings = ClusterSettings & Partial<SettingValues<typeof DEPLOYED & typeof FUNCTIONS>>;

type OpenDeployments = (
  runtime: Pick<Runtime, 'fleet'> & Pick<LoadedFunctions, 'controllers' | 'definitions'>,
) => Promise<Deployments | undefined>;

/** Whether the process logs in as a ServiceAccount of a namespace, by what its token says of itself. */
async function isAccountOf(namespace: string, settings: ClusterSettings): Promise<boolean> {
  const { login } = await findClusterConfig(settings);
  let token = login.type === 'token' ? login.token : '';
  if (login.type === 'tokenFile') token = await readFile(login.file, 'utf8').catch(() => '');
  const subject = fieldOf(parseJson(Buffer.from(token.split('.')[1] ?? '', 'base64url').toString()), 'sub');
  return typeof subject === 'string' && subject.startsWith(`system:serviceaccount:${namespace}:`);
}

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
    // A person's own process has their files and credentials, so it runs the cluster's code only if they ask.
    const isAsked = deployedFunctions ?? settings.functions?.includes('none');
    if (!isAsked && !(await isAccountOf(systemNamespace, settings))) return undefined;
    const { LiveDeployments } = await import('./deployments.ts');
    const identity = { systemNamespace, serviceAccount };
    return new LiveDeployments({ ...identity, fleet, controllers, definitions, log, enable, openBundles });
  };
}
