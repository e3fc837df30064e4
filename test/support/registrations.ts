import { readFileSync } from 'node:fs';
import { onTestFinished } from 'vitest';
import type { ControlPlane } from '../../infra/sandbox/control-plane.ts';
import { whenKnown } from '../../worker/fleet/members.ts';
import { openFleet } from '../../worker/manager/runtime.ts';
import { FLEET } from '../../worker/manager/settings/fleet.ts';
import { CLUSTER, FUNCTIONS, readSettings } from '../../worker/manager/settings/settings.ts';
import type { Fleet } from '../../worker/model/cluster.ts';
import { capturedLog } from './captured-log.ts';
import type { Installation } from './harness.ts';

export const base64 = (text: string) => Buffer.from(text).toString('base64');

/** A kubeconfig of one context, as JSON. */
export function kubeconfigText(cluster: object, user: object): string {
  return JSON.stringify({
    'current-context': 'x',
    clusters: [{ name: 'c', cluster }],
    users: [{ name: 'u', user }],
    contexts: [{ name: 'x', context: { cluster: 'c', user: 'u' } }],
  });
}

export function clusterOf(plane: ControlPlane, server = plane.server) {
  return { server, 'certificate-authority-data': readFileSync(plane.caFile, 'base64') };
}

export function adminKubeconfig(plane: ControlPlane, server?: string): string {
  return kubeconfigText(clusterOf(plane, server), { token: plane.adminToken });
}

/** The fleet as another process of the installation would see it. It is closed when the test ends: a concurrent test passes its own hook. */
export async function anotherProcess(
  app: Installation,
  given: Record<string, unknown> = {},
  whenFinished = onTestFinished,
): Promise<Fleet> {
  const settings = readSettings({ ...FUNCTIONS, ...CLUSTER, ...FLEET }, given, app.env);
  const { controllers, redis } = app.runtime;
  const fleet = await openFleet(settings, { controllers, redis, log: capturedLog([]) });
  whenFinished(() => fleet.close());
  await whenKnown(fleet, 120_000);
  return fleet;
}

/** `ref` is `TENANT/NAME`. */
export function registrationIn(fleet: Fleet, ref: string) {
  return fleet.registrations().find((each) => `${each.ref.tenant}/${each.ref.name}` === ref);
}
