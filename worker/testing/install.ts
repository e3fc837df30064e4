// Installs the functions in a sandbox as an operator would: their CRDs, and the least permissions. The roles then run
// under those permissions, so a test finds one that is missing.
import { join } from 'node:path';
import type { KubeObject } from '../../infra/kube/types.ts';
import { writeKubeconfig } from '../../infra/sandbox/kubeconfig.ts';
import type { WebhookOptions } from '../gateway/webhooks/role.ts';
import { ADMISSION_VERBS, admissionRoutes } from '../manifests/admission.ts';
import { crdsOf, type Definition, isController, resourcesOf } from '../manifests/crds.ts';
import { type HubAccess, rbacOf } from '../manifests/rbac.ts';
import { CONFIGURATION_KINDS, configurationName, converts, crdName } from '../manifests/webhooks.ts';
import {
  ClusterRole,
  ClusterRoleBinding,
  CustomResourceDefinition,
  Namespace,
  Role,
  RoleBinding,
  ServiceAccount,
} from '../sdk/builtin.ts';
import type { Admin, AdminConnection } from './admin.ts';

/** Who the functions are in a sandbox. */
export const SANDBOX_IDENTITY = { systemNamespace: 'longshore-system', serviceAccount: 'longshore' };

/** Serves the webhooks at a loopback URL, and registers them under the permissions that `install` gave. */
export const SANDBOX_WEBHOOKS: WebhookOptions = { address: 'loopback', ...SANDBOX_IDENTITY };

const GENERATED = { 'longshore.dev/sandbox': 'generated' };
const YEAR_SECONDS = 365 * 24 * 3600;

interface InstallOptions {
  definitions: Definition[];
  namespaces: readonly string[] | undefined;
  /** The CRDs of kinds that are someone else's. */
  crds: readonly KubeObject[];
  /** For a hub that follows its registrations. */
  hub?: HubAccess;
  isMember?: boolean;
}

/** Installs the CRDs, and creates the namespaces. If the API server refuses a CRD, nothing is changed. */
export async function installKinds(admin: Admin, installation: InstallOptions): Promise<void> {
  const { definitions, namespaces, crds: foreign, isMember } = installation;
  const used = definitions.filter((each) => !(isMember && isController(each) && each.hubOnly));
  const given = new Set(foreign.map(({ metadata }) => metadata.name));
  const crds = [...foreign, ...crdsOf(used).filter(({ metadata }) => !given.has(metadata.name))];
  await Promise.all(crds.map((crd) => admin.apply(crd, { dryRun: true })));
  await Promise.all(crds.map((crd) => admin.apply(crd)));
  for (const name of [SANDBOX_IDENTITY.systemNamespace, ...(namespaces ?? [])]) {
    await admin.apply(Namespace.of({ metadata: { name } }));
  }
}

/**
 * Installs the CRDs and the least permissions, in place of earlier ones, and returns the path of a kubeconfig that
 * has only those permissions. If the API server refuses a CRD, nothing is changed.
 */
export async function install(
  { admin, client, plane }: AdminConnection,
  installation: InstallOptions,
): Promise<string> {
  const { systemNamespace, serviceAccount } = SANDBOX_IDENTITY;
  const { definitions, namespaces, hub, isMember } = installation;
  await installKinds(admin, installation);
  const permissions = rbacOf(definitions, { namespaces, hub, member: isMember, ...SANDBOX_IDENTITY });
  await replacePermissions(admin, permissions);

  const { status } = await client.request<{ status: { token: string } }>({
    method: 'POST',
    type: ServiceAccount,
    namespace: systemNamespace,
    name: serviceAccount,
    subresource: 'token',
    body: { spec: { expirationSeconds: YEAR_SECONDS } },
  });
  const kubeconfig = join(plane.directory, 'longshore.kubeconfig');
  await writeKubeconfig(kubeconfig, { server: plane.server, caFile: plane.caFile, token: status.token });
  return kubeconfig;
}

/** Unregisters the webhooks that the code no longer has. The administrator must, as Longshore may have lost the right. */
export async function removeStaleWebhooks(admin: Admin, definitions: Definition[]): Promise<void> {
  const name = configurationName(SANDBOX_IDENTITY);
  for (const verb of ADMISSION_VERBS.filter((each) => admissionRoutes(definitions, each).length === 0)) {
    const kind = CONFIGURATION_KINDS[verb];
    if (await admin.get<KubeObject>(kind, name)) await admin.delete(kind, name);
  }
  for (const resource of resourcesOf(definitions).filter((each) => !converts(each))) {
    const conversion = { strategy: 'None', webhook: null };
    await admin.patch(CustomResourceDefinition, crdName(resource), { spec: { conversion } });
  }
}

async function replacePermissions(admin: Admin, objects: KubeObject[]): Promise<void> {
  const wanted = new Set<string>();
  for (const object of objects) {
    const labels = { ...object.metadata.labels, ...GENERATED };
    wanted.add((await admin.apply({ ...object, metadata: { ...object.metadata, labels } })).metadata.uid);
  }
  for (const kind of [ClusterRoleBinding, RoleBinding, ClusterRole, Role]) {
    for (const { metadata } of await admin.list<KubeObject>(kind, { selector: { matchLabels: GENERATED } })) {
      if (!wanted.has(metadata.uid)) await admin.delete(kind, metadata);
    }
  }
}
