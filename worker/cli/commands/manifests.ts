import type { Controller } from '../../sdk/controller.ts';
import { crdsOf } from '../../manifests/crds.ts';
import { rbacOf } from '../../manifests/rbac.ts';
import { loadFunctions } from '../loader/load-functions.ts';
import { print } from '../output.ts';
import { type Given, readSettings, type Values } from '../setting.ts';
import { FUNCTIONS, IDENTITY } from '../settings.ts';
import { toYaml } from '../yaml.ts';

export async function crds(given: Given): Promise<void> {
  const settings = readSettings(FUNCTIONS, given, process.env);
  await printDocuments(crdsOf(await loadControllers(settings)));
}

export async function rbac(given: Given): Promise<void> {
  const settings = readSettings({ ...FUNCTIONS, ...IDENTITY }, given, process.env);
  await printDocuments(rbacOf(await loadControllers(settings), settings));
}

async function loadControllers(settings: Values<typeof FUNCTIONS>): Promise<Controller[]> {
  return (await loadFunctions(settings)).map(({ controller }) => controller);
}

function printDocuments(objects: object[]): Promise<void> {
  return print(objects.map((object) => `---\n${toYaml(object)}`).join(''));
}
