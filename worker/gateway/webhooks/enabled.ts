// Which definitions have webhooks in a member. It is apart from the role, since the API asks in a process without one.

import { type Definition, isAdmission, isController, kindsOf, resourcesOf } from '../../manifests/crds.ts';
import { definitionsInMember, enabledName, hasHooks } from '../../manifests/member-webhooks.ts';
import { crdName } from '../../manifests/webhooks.ts';
import type { Member } from '../../model/cluster.ts';
import { controllersOfVersion, type FunctionVersion, versionsIn } from '../../model/functions.ts';
import type { MemberWebhookStatus } from '../../model/member-webhooks.ts';
import type { Runtime } from '../../model/runtime.ts';
import { isResource, type Resource } from '../../sdk/resource.ts';

export const NO_ADDRESS =
  'Longshore has no address for it to call. See --webhook-url and --member-webhook-url';

export type FunctionsRuntime = Pick<Runtime, 'fleet' | 'deployed'> & { definitions?: readonly Definition[] };

function deployedIn({ deployed }: FunctionsRuntime, member: Member): FunctionVersion[] {
  return deployed?.all.flatMap((deployment) => versionsIn(deployment, member)) ?? [];
}

export function enabledIn(runtime: FunctionsRuntime, member: Member): Definition[] {
  const isConfined = member.namespaces !== undefined;
  return [
    ...definitionsInMember(runtime.definitions ?? [], isConfined, (each) => member.runs(enabledName(each))),
    ...deployedIn(runtime, member).flatMap((version) => webhooksOfVersion(runtime, version, member)),
  ];
}

/** Its controllers decide where their resources go, but are left out: two functions may declare one kind differently. */
function webhooksOfVersion(
  runtime: FunctionsRuntime,
  version: FunctionVersion,
  member: Member,
): Definition[] {
  const running = controllersOfVersion(runtime.fleet, version, member).map(({ controller }) => controller);
  const enabled = definitionsInMember(
    [...version.controllers.map(({ controller }) => controller), ...version.webhooks],
    member.namespaces !== undefined,
    (each) => !isController(each) || running.includes(each),
  );
  const used = running.flatMap(kindsOf).filter(isResource).map(crdName);
  return version.webhooks.filter(
    (each) => enabled.includes(each) || (!isAdmission(each) && used.includes(crdName(each as Resource))),
  );
}

/**
 * The image's definitions, and those of the deployed versions in a cluster. `key` changes whenever they do. A resource
 * without webhooks is among them, so that a conversion which it once had is removed.
 */
export function loadedIn(runtime: FunctionsRuntime, member: Member): { key: string; list(): Definition[] } {
  const versions = deployedIn(runtime, member);
  const key = versions.flatMap(({ digest, webhooks, resources }) =>
    webhooks.length > 0 ? digest : resources.map(crdName),
  );
  function list(): Definition[] {
    const all = [...(runtime.definitions ?? []), ...versions.flatMap(({ webhooks }) => webhooks)];
    const known = resourcesOf(all);
    for (const resource of versions.flatMap(({ resources }) => resources)) {
      const isKnown = known.some(
        ({ group, kind, plural }) =>
          group === resource.group && (kind === resource.kind || plural === resource.plural),
      );
      if (isKnown) continue;
      known.push(resource);
      all.push(resource);
    }
    return all;
  }
  return { key: key.join(), list };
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
