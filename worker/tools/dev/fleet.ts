import { findClusterConfig } from '../../../infra/kube/connect.ts';
import type { KubeObject } from '../../../infra/kube/types.ts';
import { refText } from '../../fleet/entry.ts';
import { isController } from '../../manifests/crds.ts';
import type { ClusterRef, Fleet, Member } from '../../model/cluster.ts';
import { Namespace, Secret } from '../../sdk/builtin.ts';
import type { Controller } from '../../sdk/controller.ts';
import type { AdminConnection } from '../../testing/admin.ts';
import { type Installation, installKinds, SANDBOX_IDENTITY } from '../../testing/install.ts';
import { addCluster } from '../onboarding/add.ts';
import type { DevMember } from './members.ts';

export type ConnectedMember = DevMember & AdminConnection;

/**
 * Installs a version in a member, and registers it as `cluster add` does. A later version leaves what the user has
 * done since: a pause, other labels, or a removal.
 */
export async function installMember(
  hub: AdminConnection,
  member: ConnectedMember,
  installation: Installation & { functions: string[] },
  isFirst: boolean,
): Promise<void> {
  const { ref, labels, client, plane } = member;
  const { definitions, functions, namespaces } = installation;
  await installKinds(member.admin, { ...installation, isMember: true });
  if (isFirst) await hub.admin.apply(Namespace.of({ metadata: { name: ref.tenant } }));
  else if (!(await hub.admin.get(Secret, { namespace: ref.tenant, name: ref.name }))) return;
  await addCluster(
    { client: hub.client, ...SANDBOX_IDENTITY },
    { client, config: await findClusterConfig({ kubeconfig: plane.kubeconfig }) },
    {
      ref,
      definitions,
      functions,
      ...(isFirst && { labels, namespaces: namespaces && [...namespaces] }),
      grants: definitions.filter(isController).flatMap(({ name, remote }) => (remote ? name : [])),
    },
  );
}

export function memberAt(fleet: Fleet, ref: ClusterRef): Member | undefined {
  return fleet.members().find((member) => refText(member.ref) === refText(ref));
}

/** An example is left out where every controller of its kind is disabled. */
export function isWanted(
  { apiVersion, kind }: KubeObject,
  controllers: Controller[],
  member: Member,
): boolean {
  const users = controllers.filter((each) => each.for?.apiVersion === apiVersion && each.for.kind === kind);
  return users.length === 0 || users.some(({ name }) => member.runs(name));
}
