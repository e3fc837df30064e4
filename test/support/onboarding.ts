import { join } from 'node:path';
import { Secret } from 'longshore';
import { parse } from 'yaml';
import { createClient } from '../../infra/kube/client.ts';
import { findClusterConfig } from '../../infra/kube/connect.ts';
import { writeContexts } from '../../infra/sandbox/kubeconfig.ts';
import { addCluster } from '../../worker/tools/onboarding/add.ts';
import type { AddRequest } from '../../worker/tools/onboarding/proposal.ts';
import { Admin } from './admin.ts';
import { type Env, runCli } from './cli-process.ts';
import { type MemberPlane, startFleetRig } from './fleet.ts';
import { SYSTEM_NAMESPACE } from './harness.ts';
import note from './note-function.ts';

/** A hub and a member as their administrator sees them, with the contexts `hub` and `east`. */
export async function startOnboarding(maxTokenLifetime = '9000h') {
  const rig = await startFleetRig({
    apiServerFlags: [`--service-account-max-token-expiration=${maxTokenLifetime}`],
  });
  const member = rig.members[0]!;
  const kubeconfig = join(rig.plane.directory, 'both.kubeconfig');
  const accessOf = ({ plane }: MemberPlane) => ({ ...plane, token: plane.adminToken });
  await writeContexts(kubeconfig, { hub: accessOf(rig), east: accessOf(member) });
  const open = async (context: string) => {
    const config = await findClusterConfig({ kubeconfig, context });
    return { config, client: await createClient(config) };
  };
  const [hub, east] = await Promise.all([open('hub'), open('east')]);
  for (const name of [SYSTEM_NAMESPACE, 'shop', 'blog', 'pool']) await rig.admin.createNamespace(name);
  for (const name of ['one', 'two', 'three']) await member.admin.createNamespace(name);

  async function registered(key: string) {
    const secret = await rig.admin.get(Secret, key);
    if (!secret) return undefined;
    const { clusters, users } = parse(Buffer.from(secret.data.kubeconfig, 'base64').toString());
    return { ...secret.metadata, server: clusters[0].cluster.server, token: users[0].user.token };
  }

  return {
    rig,
    member,
    hub,
    east,
    registered,
    cli: (args: string[], env?: Env) => runCli(args, { env: { KUBECONFIG: kubeconfig, ...env } }),
    /** `cluster add` in this process, which is quicker, for the Note function. */
    add(key: string, options: Partial<AddRequest> = {}, target = east) {
      const [tenant = '', name = ''] = key.split('/');
      const identity = { systemNamespace: SYSTEM_NAMESPACE, serviceAccount: 'longshore' };
      const request = { ref: { tenant, name }, definitions: [note], functions: ['note'], ...options };
      return addCluster({ client: hub.client, ...identity }, target, request);
    },
    /** The member's answer to a list with a token. */
    async statusWith(token: string, path: string): Promise<number> {
      const holder = new Admin({ ...member.plane, adminToken: token });
      const answer = holder.request('GET', `/api/v1/${path}`);
      return answer
        .then(
          () => 200,
          ({ status }) => status,
        )
        .finally(() => holder.close());
    },
    async stop() {
      await Promise.all([hub.client.close(), east.client.close()]);
      await rig.stop();
    },
  };
}

export type Onboarding = Awaited<ReturnType<typeof startOnboarding>>;
