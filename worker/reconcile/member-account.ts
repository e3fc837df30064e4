// Finds the name of a member's webhook configurations. They are named after the account that was given the roles, which
// a registration does not say, and which with a credential profile is not the user that logs in. The roles do say it.
import { reviewRules } from '../../infra/kube/self-reviews.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import type { Signal } from '../../infra/primitives/waiting.ts';
import type { Member } from '../model/cluster.ts';
import { accountOfConfiguration, type MemberAccount } from '../model/member-webhooks.ts';

/** Credentials with no such role, as an administrator's, get a name that follows from the cluster's. */
export async function memberAccountOf({ client, ref }: Member, signal?: Signal): Promise<MemberAccount> {
  const accounts = (await reviewRules(client, undefined, signal))
    .flatMap(({ resourceNames }) => resourceNames ?? [])
    .sort()
    .flatMap((name) => accountOfConfiguration(name) ?? []);
  // Registrations that share a cluster may also share a user, who then has the roles of each.
  const own = accounts.find(({ serviceAccount }) => serviceAccount.includes(`-${ref.tenant}-${ref.name}-`));
  const serviceAccount = `longshore-${hexDigest(ref.tenant, ref.name).slice(0, 10)}`;
  return own ?? accounts[0] ?? { serviceAccount, systemNamespace: 'kube-system' };
}
