import { ConfigMap, defineController } from 'longshore';
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { listAll } from '../../../infra/kube/reads.ts';
import { recordOf, recordsOf } from '../../../worker/fleet/records.ts';
import { deploymentsOpener } from '../../../worker/manager/deployed/open.ts';
import { openFleet } from '../../../worker/manager/runtime.ts';
import { FLEET } from '../../../worker/manager/settings/fleet.ts';
import { CLUSTER, DEPLOYED, FUNCTIONS, readSettings } from '../../../worker/manager/settings/settings.ts';
import { DeployedFunction } from '../../../worker/model/deployed.ts';
import { deployedFrom } from '../../support/deployed.ts';
import { type FleetRig, startFleetRig } from '../../support/fleet.ts';
import { type Installation, SYSTEM_NAMESPACE } from '../../support/harness.ts';

// The program that tries a bundle exists only in dist/.
vi.mock(import('../../../worker/model/release.ts'), async (original) => {
  const release = await original();
  const fileOf = (path: string) => release.fileOf(path.endsWith('/trial.js') ? `dist/${path}` : path);
  return { ...release, fileOf };
});

const definitions = [defineController({ name: 'site', for: ConfigMap, reconcile() {} })];
let rig: FleetRig;
let app: Installation;

/** By default, under an administrator's kubeconfig. */
const settingsWith = (given: object) =>
  readSettings(
    { ...FUNCTIONS, ...DEPLOYED, ...CLUSTER, ...FLEET },
    { kubeconfig: rig.plane.kubeconfig, ...given },
    {},
  );

beforeAll(async () => {
  rig = await startFleetRig();
  await rig.admin.apply(DeployedFunction.crd());
  app = await rig.install(definitions);
});
afterAll(() => rig?.stop());

test("a person's own process takes deployed functions only if they ask", async () => {
  async function takes(given: object) {
    const open = deploymentsOpener(settingsWith(given), 'worker', app.runtime.log);
    const deployed = await open({ fleet: app.runtime.fleet, controllers: [], definitions: [] });
    deployed?.close();
    return deployed !== undefined;
  }
  expect(await takes({})).toBe(false);
  expect(await takes({ deployedFunctions: 'on' })).toBe(true);
  expect(await takes({ functions: 'none' })).toBe(true);
  expect(await takes({ kubeconfig: app.kubeconfig })).toBe(true);
  expect(await takes({ kubeconfig: app.kubeconfig, systemNamespace: 'other' })).toBe(false);
});

test("with no function in the image, a deployed one's kinds verify a claim", async () => {
  const { log } = app.runtime;
  const source = `
    import { ConfigMap, defineController } from 'longshore';
    export default defineController({ name: 'site', for: ConfigMap, reconcile() {} });`;
  const version = deployedFrom('site', source);
  for (const object of [version.configMap, version.function]) await rig.admin.apply(object);
  const settings = settingsWith({ hub: true, allowedServers: '127.0.0.1', functions: 'none' });
  const fleet = await openFleet(settings, { controllers: [], log });
  onTestFinished(() => fleet.close());

  // Both hear of the one load, as two overlapping calls of a handler must.
  const open = deploymentsOpener(settings, 'worker', log);
  const both = await Promise.all([0, 1].map(() => open({ fleet, controllers: [], definitions: [] })));
  onTestFinished(() => both.forEach((each) => each!.close()));
  await expect
    .poll(() => both.map((each) => each!.all[0]?.main?.digest))
    .toEqual([version.digest, version.digest]);

  await rig.register(rig.members[0], { tenant: 'shop', name: 'east', definitions });
  async function verifiedSince() {
    const records = await listAll(fleet.home.client, recordsOf(SYSTEM_NAMESPACE, 'longshore'));
    return records.map(recordOf).find((record) => record?.listing.ref.name === 'east')?.proof?.since;
  }
  await expect.poll(verifiedSince).toBeDefined();
});
