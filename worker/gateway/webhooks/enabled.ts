// Which definitions have webhooks in a member. It is apart from the role, since the API asks in a process without one.

import type { Definition } from '../../manifests/crds.ts';
import { definitionsInMember, enabledName, hasHooks } from '../../manifests/member-webhooks.ts';
import type { Member } from '../../model/cluster.ts';
import type { MemberWebhookStatus } from '../../model/member-webhooks.ts';
import type { Runtime } from '../../model/runtime.ts';

export const NO_ADDRESS = 'Longshore has no address for members to call. See --member-webhook-url';

export type FunctionsRuntime = Pick<Runtime, 'fleet'> & { definitions?: readonly Definition[] };

export function enabledIn({ definitions = [] }: FunctionsRuntime, member: Member): Definition[] {
  const isConfined = member.namespaces !== undefined;
  return definitionsInMember(definitions, isConfined, (each) => member.runs(enabledName(each)));
}

/** Null for the hub, and for a member in which no webhook is enabled. `served` is what the webhook role says, if any. */
export function webhookStatusOf(
  runtime: FunctionsRuntime,
  member: Member,
  served: MemberWebhookStatus | undefined,
): MemberWebhookStatus | null {
  if (member.client === runtime.fleet.home.client || !enabledIn(runtime, member).some(hasHooks)) return null;
  return served ?? { registered: false, problem: NO_ADDRESS };
}
