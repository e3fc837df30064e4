// The `manifests` commands, which print YAML generated from the functions' definitions. They contact no cluster.
import { readPublishedBundle } from '../../gateway/certificates/files.ts';
import { loadFunctions } from '../../manager/loader.ts';
import { checkFleetSettings, hubAccessOf } from '../../manager/settings/fleet.ts';
import { FUNCTIONS, type Given, readSettings, type SettingValues } from '../../manager/settings/settings.ts';
import { ADDRESS_SETTINGS, addressOf } from '../../manager/settings/webhooks.ts';
import { chartValuesOf } from '../../manifests/chart-values.ts';
import { type Definition, isController, resourcesOf } from '../../manifests/crds.ts';
import { rbacOf } from '../../manifests/rbac.ts';
import {
  configurationsOf,
  converts,
  registeredCrd,
  type WebhookRegistration,
} from '../../manifests/webhooks.ts';
import { toYaml } from '../../manifests/yaml.ts';
import { DeployedFunction } from '../../model/deployed.ts';
import { print } from '../../tools/output.ts';
import { PERMISSIONS, REGISTRATION } from '../settings.ts';

export async function crds(given: Given): Promise<void> {
  const settings = readSettings(REGISTRATION, given, process.env);
  const resources = resourcesOf((await loadFunctions(settings)).definitions);
  // Without its webhook, such a CRD would drop the fields that differ between versions.
  const converted = resources.find(converts);
  const registration =
    converted && (await registrationOf(settings, `${converted.kind} has a convert, so its CRD`));
  await printDocuments([
    ...resources.map((resource) => (registration ? registeredCrd(resource, registration) : resource.crd())),
    ...((settings.deployedFunctions ?? true) ? [DeployedFunction.crd()] : []),
  ]);
}

export async function rbac(given: Given): Promise<void> {
  const settings = readSettings(PERMISSIONS, given, process.env);
  checkFleetSettings(settings);
  // A member's namespaces are not those that the functions are loaded with.
  const { definitions } = await loadFunctions(
    settings.member ? { ...settings, namespaces: undefined } : settings,
  );
  const hub = settings.member ? undefined : hubAccessOf(settings);
  const certificateFiles = Boolean(settings.webhookCertDir);
  const controllers = definitions.filter(isController);
  const isDedicated = controllers.length > 0 && controllers.every(({ dedicated }) => dedicated);
  const deployedFunctions = !settings.member && !hub?.pool && (settings.deployedFunctions ?? !isDedicated);
  await printDocuments(rbacOf(definitions, { ...settings, hub, certificateFiles, deployedFunctions }));
}

export async function webhooks(given: Given): Promise<void> {
  const settings = readSettings(REGISTRATION, given, process.env);
  const registration = await registrationOf(settings, 'manifests webhooks');
  await printDocuments(configurationsOf((await loadFunctions(settings)).definitions, registration));
}

export async function values(given: Given): Promise<void> {
  const settings = readSettings(FUNCTIONS, given, process.env);
  const entries = new Map<string, Definition[]>();
  for (const entry of settings.functions) {
    entries.set(entry, (await loadFunctions({ ...settings, functions: [entry] })).definitions);
  }
  await print(toYaml(chartValuesOf(entries, settings.namespaces !== undefined)));
}

/** Prints only the user's own CA. Any other is injected later, and a GitOps tool would keep reverting it. */
async function registrationOf(
  settings: SettingValues<typeof REGISTRATION>,
  user: string,
): Promise<WebhookRegistration> {
  const { webhookCertDir: directory, webhookCertManager: certManager } = settings;
  const address = addressOf(settings);
  if (!address) throw new Error(`${user} needs ${ADDRESS_SETTINGS}`);
  const bundle = directory && !certManager ? (await readPublishedBundle(directory)).join('') : undefined;
  return { ...settings, address, certManager, bundle };
}

function printDocuments(objects: object[]): Promise<void> {
  return print(objects.map((object) => `---\n${toYaml(object)}`).join(''));
}
