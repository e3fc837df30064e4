// The control plane of a file that tests `rbac`, and the installation that its tests share. `startWorld` and
// `startRbac` set these variables.
import type { Controller } from '../../../worker/sdk/index.ts';
import type { Admin } from '../../support/admin.ts';
import { type Harness, type Installation, startHarness } from '../../support/harness.ts';
import { RbacCluster } from './cluster.ts';

export let harness: Harness;
export let admin: Admin;
export let cluster: RbacCluster;
export let app: Installation;
export let roles: Awaited<ReturnType<Installation['start']>>;

/** `namespaces` gives the labels of each namespace to create. */
export async function startWorld(namespaces: Record<string, Record<string, string>>) {
  harness = await startHarness();
  admin = harness.admin;
  cluster = new RbacCluster(admin);
  for (const [name, labels] of Object.entries(namespaces)) await admin.createNamespace(name, labels);
}

/** `whenInstalled` runs once the CRD is there, and before the roles start. */
export async function startRbac(controllers: Controller[], whenInstalled?: () => Promise<void>) {
  app = await harness.install(controllers);
  await whenInstalled?.();
  roles = await app.start();
}
