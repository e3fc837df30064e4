import configAudit from '../../../functions/config-audit/index.ts';
import fleetRbac from '../../../functions/rbac/fleet/index.ts';
import rbac from '../../../functions/rbac/index.ts';
import { stackControllers } from '../../../functions/stack/controllers.ts';
import { readSettings } from '../../../functions/stack/settings.ts';
import { startGatewayFront } from '../../support/agents.ts';
import { startHarness } from '../../support/harness.ts';
import { TOKEN } from './fleet.ts';

/** No Stack here gets as far as a pod. */
const STACK = { LONGSHORE_STACK_RUNNER_IMAGE: 'longshore:tools' };

/** A hub named `prod` that runs the bundled functions which need no other program, and takes agents. */
export async function startBundled() {
  const [harness, front] = await Promise.all([startHarness(), startGatewayFront(1)]);
  const stop = () => Promise.all([harness.stop(), front.stop()]);
  try {
    const app = await harness.install(
      [...rbac, ...fleetRbac, ...configAudit, ...stackControllers(readSettings(STACK))],
      {
        fleet: { hub: true, agentRelays: front.relays },
      },
    );
    await Promise.all(['web', 'api'].map((name) => harness.admin.createNamespace(name)));
    const gateway = app.spawn(
      ['run', '--functions', 'rbac,fleet-rbac,config-audit,stack', ...front.flagsOf(0)],
      {
        ...STACK,
        LONGSHORE_API_TOKEN: TOKEN,
        LONGSHORE_CLUSTER_NAME: 'prod',
        // The built-in ClusterRoles would be most of the work.
        LONGSHORE_ENABLE: 'config-audit-cluster:never; config-audit-compliance:never',
      },
    );
    await gateway.ready();
    return {
      admin: harness.admin,
      url: gateway.logs.find(({ msg }) => msg === 'Listening')!.url as string,
      stop,
    };
  } catch (error) {
    await stop();
    throw error;
  }
}
