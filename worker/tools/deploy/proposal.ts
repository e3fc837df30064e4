// Decides what a new spec of a Function needs in the hub. The steps come in an order that leaves the running version
// working if any fails: CRDs, permissions, the bundle, the Function, and only then the removal of what is unused.
import { isDeepStrictEqual } from 'node:util';
import { isApiError } from '../../../infra/kube/errors.ts';
import { getObject, listAll, unlessForbidden } from '../../../infra/kube/reads.ts';
import type { KubeClient, KubeObject, Stored } from '../../../infra/kube/types.ts';
import { ADDRESS_SETTINGS } from '../../manager/settings/webhooks.ts';
import { admissionsOf, type Definition, isController, resourcesOf } from '../../manifests/crds.ts';
import { decodeDeclarations } from '../../manifests/declarations.ts';
import { describeExcess, rulesOf } from '../../manifests/missing-permissions.ts';
import { grantsOf, policyRules } from '../../manifests/policy-rules.ts';
import {
  candidateWrites,
  type HubAccess,
  readFunctions,
  readVersion,
  type StoredVersion,
  versionIn,
  versionsInUse,
} from '../../manifests/stored-functions.ts';
import { converts, registeredCrd } from '../../manifests/webhooks.ts';
import { BUNDLE_LABEL, bundleConfigMap, bundleName, type PackedBundle } from '../../model/bundle.ts';
import { DeployedFunction, digestsOf, type FunctionSpec } from '../../model/deployed.ts';
import {
  ClusterRole,
  ClusterRoleBinding,
  ConfigMap,
  CustomResourceDefinition,
  Role,
  RoleBinding,
} from '../../sdk/builtin.ts';
import type { Kind } from '../../sdk/kind.ts';
import type { Resource } from '../../sdk/resource.ts';
import { matchesSelector } from '../../sdk/selector.ts';
import { planCrd } from '../crd-plan.ts';
import { eventually } from '../onboarding/account.ts';
import { readClusters } from '../onboarding/hub.ts';
import { describeObject } from '../output.ts';
import { type Installation, roleSelector, rolesOf } from './installation.ts';

const FIELD_MANAGER = 'longshore-deploy';
const ROLE_KINDS: Kind[] = [ClusterRoleBinding, ClusterRole, RoleBinding, Role];
const MOST_DIFFERENCES = 10;
const ESTABLISH_LIMIT_MS = 15_000;

export interface Step {
  description: string;
  details?: string[];
  take(): Promise<unknown>;
}

export interface Proposal {
  steps: Step[];
  warnings: string[];
  /** Throws if the steps are out of date, as they may be once the user has answered. */
  check?: () => Promise<unknown>;
}

export interface Change {
  installation: Installation;
  name: string;
  before: Stored<DeployedFunction> | undefined;
  spec: FunctionSpec;
  /** The version that is not yet in the hub. */
  bundle?: PackedBundle;
  /** A rollback leaves the CRDs, so that no conflict between schemas can stand in its way. */
  isRollback?: boolean;
  dropFields?: boolean | undefined;
}

/** Every object of the function, as GitOps would hold them. It connects only for a version other than `bundle`. */
export async function objectsOf(connect: () => Promise<KubeClient>, change: Change): Promise<KubeObject[]> {
  const { installation, name, spec } = change;
  const namespace = installation.systemNamespace;
  const hub = spec.candidate && { ...installation, client: await connect() };
  const labels = hub && (await readClusters(hub)).find(({ isHub }) => isHub)?.labels;
  const definitions: Definition[] = [];
  const configMaps: KubeObject[] = [];
  for (const digest of versionsInUse(spec, labels)) {
    const version = newVersion(change, digest) ?? (await readVersion(hub!, digest));
    if (!version.configMap) throw new Error(version.damage);
    definitions.push(...decodeDeclarations(version.declarations, definitions));
    const { name: bundle, labels: bundleLabels } = version.configMap.metadata;
    const configMap = { ...version.configMap, metadata: { name: bundle, namespace, labels: bundleLabels } };
    // Applied from the client, an object is copied into an annotation, which holds only 256 KiB.
    configMaps.push(withSyncOptions(configMap, 'ServerSideApply=true'));
  }
  return [
    // Deleting a CRD deletes its objects.
    ...resourcesOf(definitions).map((resource) =>
      withSyncOptions(crdOf(resource, installation), 'ServerSideApply=true,Delete=false,Prune=false'),
    ),
    ...rolesOf(installation, name, definitions),
    ...configMaps,
    DeployedFunction.of({ metadata: { name, namespace }, spec }),
  ];
}

/**
 * Throws if applying the objects would prune fields in the hub. Leaving the CRD out is no remedy, since a GitOps tool
 * may delete what a file no longer has.
 */
export async function refusePruning(client: KubeClient, objects: KubeObject[]): Promise<void> {
  for (const crd of objects.filter(({ kind }) => kind === CustomResourceDefinition.kind)) {
    const installed = await getObject(client, CustomResourceDefinition, crd.metadata).catch(unlessForbidden);
    const { pruning } = planCrd(crd as CustomResourceDefinition, installed);
    if (pruning) throw new Error(pruning.message);
  }
}

/** It only reads. No steps means that the hub has all of it. */
export async function propose(client: KubeClient, change: Change): Promise<Proposal> {
  const { installation, name, spec, dropFields } = change;
  const hub = { ...installation, client };
  const [clusters, functions] = await Promise.all([
    readClusters(hub),
    readFunctions(client, hub.systemNamespace),
  ]);
  const home = clusters.find(({ isHub }) => isHub);
  const warnings: string[] = [];
  const selector = spec.candidate?.clusters;
  if (selector && !clusters.some(({ labels }) => matchesSelector(selector, labels)))
    warnings.push('No cluster has the labels of --clusters');

  const target = spec.candidate?.digest ?? spec.current!;
  const configMap = newVersion(change, target)?.configMap;
  const definitions: Definition[] = [];
  let own: Definition[] = [];
  for (const digest of versionsInUse(spec, home?.labels)) {
    const { declarations: text, damage } = newVersion(change, digest) ?? (await readVersion(hub, digest));
    // A damaged bundle must not stand in the way of the version that replaces it.
    if (!text && digest !== target) continue;
    if (!text) throw new Error(`${damage}. Deploy its source again`);
    if (digest === target) own = decodeDeclarations(text);
    definitions.push(...decodeDeclarations(text, definitions));
  }

  await checkNames(hub, name, own, functions);

  const writes = !spec.candidate || candidateWrites(spec, home?.labels);
  const replaces = writes && !change.isRollback && (home?.mode ?? 'active') === 'active';
  const crds = resourcesOf(own).map((resource) => crdOf(resource, installation));
  const roles = rolesOf(installation, name, definitions);
  const hasAccounts = installation.accounts.length > 0;
  if (!hasAccounts) {
    warnings.push(
      `No ServiceAccount in ${hub.systemNamespace} is marked as running deployed functions, so none gets permissions. ` +
        'Unless Longshore has them already, upgrade the chart, apply `longshore manifests rbac`, or give --accounts',
    );
  }
  const [ownCrd, crdSteps, ofRoles, storing, unusedRoles, unusedBundles] = await Promise.all([
    // The installation's own CRD is the chart's to update.
    crdStep(client, DeployedFunction.crd(), { replaces: false }, []).catch(unlessForbidden),
    Promise.all(crds.map((crd) => crdStep(client, crd, { replaces, dropFields }, warnings))),
    Promise.all(roles.map((object) => roleSteps(client, object))),
    configMap && bundleStep(client, configMap),
    hasAccounts ? roleDeletions(hub, name, roles, installation.namespaces) : undefined,
    bundleDeletions(hub, name, functions, spec),
  ]);
  const steps = [
    ownCrd,
    ...crdSteps,
    ...ofRoles.map(({ widen }) => widen),
    storing,
    functionStep(client, change),
    ...ofRoles.map(({ narrow }) => narrow),
    ...(unusedRoles ?? []),
    ...unusedBundles,
  ];
  return {
    steps: steps.filter((step) => step !== undefined),
    warnings: warnings.sort(),
    check: () => readUnchanged(client, change),
  };
}

/** The Function goes first, so that it stops before it loses its permissions. Its CRDs and their objects stay. */
export async function proposeRemoval(
  hub: HubAccess,
  removed: Stored<DeployedFunction>,
  namespaces: string[] | undefined,
): Promise<Step[]> {
  const { name } = removed.metadata;
  return [
    deletion(hub.client, DeployedFunction, removed),
    ...(await roleDeletions(hub, name, [], namespaces)),
    ...(await bundleDeletions(hub, name, await readFunctions(hub.client, hub.systemNamespace), undefined)),
  ];
}

function newVersion({ installation, name, bundle }: Change, digest: string): StoredVersion | undefined {
  if (bundle?.digest !== digest) return undefined;
  return versionIn(bundleConfigMap(bundle, { name, namespace: installation.systemNamespace }), digest);
}

/** Names are unique in an installation, and a process would refuse the second function that has one. */
async function checkNames(
  hub: HubAccess,
  name: string,
  definitions: Definition[],
  functions: DeployedFunction[],
): Promise<void> {
  const namesOf = (all: Definition[]): string[] => [
    ...all.filter(isController).map((each) => `controller "${each.name}"`),
    ...admissionsOf(all).map((each) => `admission "${each.name}"`),
  ];
  const others = functions.filter(
    ({ metadata, spec }) => metadata.name !== name && spec.installation === hub.serviceAccount,
  );
  const checks = others.map(async ({ metadata, spec }) => {
    const { declarations } = await readVersion(hub, versionsInUse(spec)[0]!);
    const taken = declarations ? namesOf(decodeDeclarations(declarations)) : [];
    const clash = namesOf(definitions).find((each) => taken.includes(each));
    if (clash)
      throw new Error(
        `The function ${metadata.name} has the ${clash}. To replace it, give --name ${metadata.name}`,
      );
  });
  await Promise.all(checks);
}

/** Without its webhook, a CRD with a `convert` would drop the fields that differ between versions. */
function crdOf(resource: Resource, installation: Installation): CustomResourceDefinition {
  const { webhookAddress: address } = installation;
  if (!converts(resource)) return resource.crd();
  if (!address) throw new Error(`${resource.kind} has a convert, so its CRD needs ${ADDRESS_SETTINGS}`);
  return registeredCrd(resource, { ...installation, address });
}

async function crdStep(
  client: KubeClient,
  wanted: CustomResourceDefinition,
  { replaces, dropFields }: { replaces: boolean } & Pick<Change, 'dropFields'>,
  warnings: string[],
): Promise<Step | undefined> {
  const installed = await getObject(client, CustomResourceDefinition, wanted.metadata);
  const { crd, fault, differences, pruning } = planCrd(wanted, installed, { dropFields });
  if (!fault) return undefined;
  if (replaces && pruning?.isConflict) throw new Error(pruning.message);
  if (replaces && pruning) return void warnings.push(pruning.message);
  const lines = differences.map(({ text }) => text);
  if (crd && (replaces || fault === 'missing')) {
    const take = (): Promise<unknown> =>
      apply(client, CustomResourceDefinition, crd).then(() => whenServed(client, crd));
    if (fault === 'missing') return { description: `create ${describeObject(crd)}`, take };
    const more = lines.length - MOST_DIFFERENCES;
    const details = [...lines.slice(0, MOST_DIFFERENCES), ...(more > 0 ? [`and ${more} more`] : [])];
    return { description: `update ${describeObject(crd)}, which differs in`, details, take };
  }
  warnings.push(
    `The CRD ${wanted.metadata.name} stays as it is in the hub, although it differs (${lines[0]})`,
  );
  return undefined;
}

/** A watch that came sooner would fail, and wait before it tried again. */
function whenServed(client: KubeClient, crd: CustomResourceDefinition): Promise<void> {
  return eventually(ESTABLISH_LIMIT_MS, async () => {
    const conditions =
      (await getObject(client, CustomResourceDefinition, crd.metadata))?.status?.conditions ?? [];
    if (conditions.some(({ type, status }) => type === 'Established' && status === 'True')) return;
    const cause = conditions.find(({ status }) => status === 'False')?.message ?? 'it does not say why';
    throw new Error(`The hub does not serve ${crd.metadata.name}: ${cause}`);
  });
}

/** A role is widened before the Function changes, and narrowed after it, so that what runs meanwhile lacks nothing. */
async function roleSteps(client: KubeClient, object: KubeObject): Promise<{ widen?: Step; narrow?: Step }> {
  const type = ROLE_KINDS.find(({ kind }) => kind === object.kind)!;
  const stored = await getObject(client, type, object.metadata);
  const gained = describeExcess(object, stored).map((line) => `+ ${line}`);
  const lost = describeExcess(stored, object).map((line) => `- ${line}`);
  const step = (verb: string, details: string[], body: KubeObject): Step => ({
    description: `${verb} ${describeObject(object)}`,
    details,
    take: () => apply(client, type, body),
  });
  const subjectsOf = (each: unknown): unknown => (each as RoleBinding).subjects;
  const isEnough = stored && gained.length === 0 && isDeepStrictEqual(subjectsOf(stored), subjectsOf(object));
  const both = {
    ...object,
    ...('rules' in object && { rules: policyRules(grantsOf([...rulesOf(stored), ...rulesOf(object)])) }),
  };
  return {
    ...(!isEnough && { widen: step(stored ? 'update' : 'create', gained, both) }),
    ...(lost.length > 0 && { narrow: step('narrow', lost, object) }),
  };
}

async function bundleStep(client: KubeClient, configMap: ConfigMap): Promise<Step | undefined> {
  const stored = await getObject(client, ConfigMap, configMap.metadata);
  if (isDeepStrictEqual(stored?.binaryData, configMap.binaryData)) return undefined;
  return {
    description: `${stored ? 'replace the damaged' : 'create'} ${describeObject(configMap)}`,
    async take() {
      // An immutable ConfigMap can only be made anew.
      if (stored) await deletion(client, ConfigMap, stored).take();
      await apply(client, ConfigMap, configMap);
    },
  };
}

/** The Function as it is now. Throws if its spec is no longer the one that the change began with. */
async function readUnchanged(
  client: KubeClient,
  { installation, name, before }: Change,
): Promise<Stored<DeployedFunction> | undefined> {
  const now = await getObject(client, DeployedFunction, { namespace: installation.systemNamespace, name });
  if (now?.metadata.uid !== before?.metadata.uid || now?.metadata.generation !== before?.metadata.generation)
    throw new Error(`Someone else has just changed the function ${name}`);
  return now;
}

function functionStep(client: KubeClient, change: Change): Step | undefined {
  const { installation, name, before, spec } = change;
  if (isDeepStrictEqual(before?.spec, spec)) return undefined;
  const namespace = installation.systemNamespace;
  const object = DeployedFunction.of({ metadata: { name, namespace }, spec });
  const target = { type: DeployedFunction, namespace, query: { fieldManager: FIELD_MANAGER } };
  async function take(): Promise<void> {
    const current = await readUnchanged(client, change);
    try {
      if (current) await client.request({ ...target, method: 'PUT', name, body: { ...current, spec } });
      else await client.request({ ...target, method: 'POST', body: object });
    } catch (error) {
      // A write of the status conflicts too.
      if (!isApiError(error, 409)) throw error;
      await take();
    }
  }
  return { description: `${before ? 'update' : 'create'} ${describeObject(object)}`, take };
}

/** A user who may not list roles everywhere can have made them only where Longshore works. */
async function roleDeletions(
  { client, systemNamespace }: HubAccess,
  name: string,
  kept: KubeObject[],
  namespaces: string[] = [],
): Promise<Step[]> {
  const labelSelector = roleSelector(systemNamespace, name);
  const byKind = ROLE_KINDS.map(async (type) => {
    const list = (namespace?: string): Promise<Stored[] | undefined> =>
      listAll(client, { type, namespace, labelSelector }).catch(unlessForbidden);
    const places = type.namespaced ? [...new Set([systemNamespace, 'default', ...namespaces])] : [];
    const found = (await list()) ?? (await Promise.all(places.map(list))).flatMap((each) => each ?? []);
    return found
      .filter((object) => !kept.map(describeObject).includes(describeObject(object)))
      .map((object) => deletion(client, type, object));
  });
  return (await Promise.all(byKind)).flat();
}

/** The function's bundles that no Function names, once this one has `spec`. */
async function bundleDeletions(
  { client, systemNamespace: namespace }: HubAccess,
  name: string,
  functions: DeployedFunction[],
  spec: FunctionSpec | undefined,
): Promise<Step[]> {
  const others = functions.filter(({ metadata }) => metadata.name !== name).map((each) => each.spec);
  const used = [...others, ...(spec ? [spec] : [])].flatMap(digestsOf).map(bundleName);
  const labelSelector = `${BUNDLE_LABEL}=${name}`;
  const bundles = await listAll(client, { type: ConfigMap, namespace, labelSelector, metadataOnly: true });
  return bundles
    .filter(({ metadata }) => !used.includes(metadata.name))
    .map((each) => deletion(client, ConfigMap, each));
}

function deletion(client: KubeClient, type: Kind, { metadata }: Stored): Step {
  const { name, namespace, uid } = metadata;
  return {
    description: `delete ${describeObject({ kind: type.kind, metadata })}`,
    take: () =>
      client
        .request({ method: 'DELETE', type, name, namespace, body: { preconditions: { uid } } })
        .catch((error: unknown) => {
          if (!isApiError(error, 404)) throw error;
        }),
  };
}

function apply(client: KubeClient, type: Kind, body: KubeObject): Promise<Stored> {
  const { name, namespace } = body.metadata;
  const query = { fieldManager: FIELD_MANAGER, force: 'true' };
  return client.request({ method: 'PATCH', patchType: 'apply', type, name, namespace, query, body });
}

function withSyncOptions(object: KubeObject, options: string): KubeObject {
  const annotations = { ...object.metadata.annotations, 'argocd.argoproj.io/sync-options': options };
  return { ...object, metadata: { ...object.metadata, annotations } };
}
