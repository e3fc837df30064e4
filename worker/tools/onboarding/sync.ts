// Carries out `cluster sync`: gives a member's accounts the roles that `cluster add` would give them today, and applies
// the CRDs. It touches no token and no registration. What an account is for comes from its own spec, and never from
// the registration, which a tenant can edit.
import { listAll, unlessForbidden } from '../../../infra/kube/reads.ts';
import type { KubeClient, KubeObject, Stored } from '../../../infra/kube/types.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { CLUSTER_ANNOTATION, TYPE_LABEL } from '../../fleet/cluster-secret.ts';
import { ruleLabels } from '../../fleet/enablement.ts';
import { issuedTokenOf } from '../../fleet/issued-token.ts';
import { readAgentSpec, writeAgentSpec } from '../../gateway/agents/agent-spec.ts';
import { isModulePath } from '../../manager/loader.ts';
import { FUNCTIONS } from '../../manager/settings/settings.ts';
import {
  ACCOUNT_ANNOTATION,
  ACCOUNT_LABEL,
  accountName,
  type AccountRef,
  type AccountSpec,
  applyObject,
  controllerNames,
  memberRbac,
  memberResources,
} from '../../manifests/account.ts';
import type { Definition } from '../../manifests/crds.ts';
import { memberCrd } from '../../manifests/member-webhooks.ts';
import type { Deployed } from '../../manifests/stored-functions.ts';
import { crdName } from '../../manifests/webhooks.ts';
import { refText } from '../../model/cluster.ts';
import { CustomResourceDefinition, Secret } from '../../sdk/builtin.ts';
import { isDnsLabel } from '../../sdk/names.ts';
import { planCrd, planCrdIn, type Pruning } from '../crd-plan.ts';
import { describeObject, MODE_WORDS, shellWord } from '../output.ts';
import { Account } from './account.ts';
import { planAgentCrds } from './agent-crds.ts';
import type { Hub, RegisteredCluster } from './hub.ts';
import { isSpared } from './proposal.ts';

export interface SyncRequest {
  hub: Hub;
  deployed: Deployed;
  /** In place of those that each member was added with. A pool keeps its own. */
  functions: string[] | undefined;
  load: (functions: string[]) => Promise<Definition[]>;
  dropFields?: boolean | undefined;
  /** Otherwise the CRDs that are printed for an agent's member are noted in the hub. */
  dryRun?: boolean | undefined;
}

/** An account that a Secret in the hub claims to use. */
export interface ClaimedAccount {
  ref: AccountRef;
  pool: string | undefined;
}

export interface SyncProposal {
  /** All that the member should have, whether or not it differs. */
  objects: KubeObject[];
  /** In order. Each is described as it reads once it is done. */
  changes: { lines: string[]; make(): Promise<unknown> }[];
  warnings: string[];
  /** What stays wrong, although the changes can be made. */
  errors: string[];
}

/** Empty if the user may not list them everywhere. */
export async function readPoolSecrets({ client }: Hub): Promise<Stored[]> {
  const collection = { type: Secret, labelSelector: `${TYPE_LABEL}=pool-credentials`, metadataOnly: true };
  return (await listAll(client, collection).catch(unlessForbidden)) ?? [];
}

/** The registration's own account and its pools', as far as `cluster add` has made them. */
export function accountsOf(
  { ref, secret, config }: RegisteredCluster,
  poolSecrets: Stored[],
): ClaimedAccount[] {
  const noted = (object: Stored | undefined): AccountRef | undefined => {
    const [namespace, name] = object?.metadata.annotations?.[ACCOUNT_ANNOTATION]?.split('/') ?? [];
    return isDnsLabel(namespace) && isDnsLabel(name) ? { namespace, name } : undefined;
  };
  const own =
    noted(secret) ??
    (config?.login.type === 'token' ? issuedTokenOf(config.login.token)?.account : undefined);
  const pools = poolSecrets.filter(
    ({ metadata }) => metadata.annotations?.[CLUSTER_ANNOTATION] === refText(ref),
  );
  return [
    { ref: own, pool: undefined },
    ...pools.map((each) => ({ ref: noted(each), pool: each.metadata.namespace })),
  ].filter((each): each is ClaimedAccount => each.ref !== undefined);
}

/** Decides what one account of a member lacks, and with the registration's own account the CRDs too. It only reads. */
export async function proposeSync(
  request: SyncRequest,
  cluster: RegisteredCluster,
  claimed: ClaimedAccount,
  member: KubeClient,
): Promise<SyncProposal> {
  const { hub, deployed } = request;
  const owner = accountName((await hub.client.uid()) ?? hub.client.identity, cluster.ref, claimed.pool);
  const account = await Account.ownedBy(member, claimed.ref, owner);
  const title = `ServiceAccount ${claimed.ref.namespace}/${claimed.ref.name}`;
  if (!account?.spec) {
    throw new Error(
      `The context ${member.name} has no ${title} that you may read and that was made for this registration. ` +
        'Name the right one with --member-context, or run `longshore cluster add` again',
    );
  }
  const { spec, definitions } = await wantedOf(request, cluster, account.spec, claimed.pool);
  const rbac = memberRbac(definitions, account.ref, spec);
  if (account.ref.namespace !== hub.systemNamespace && !(await account.isVouchedFor(rbac))) {
    throw new Error(
      `Whoever administers its namespace could have changed what the ${title} is for. ` +
        'Run `longshore cluster add` with --functions, and --namespaces or --all-namespaces',
    );
  }

  // Without all the deployed functions, there is no telling what is no longer needed.
  const narrows = deployed.warnings.length === 0 || claimed.pool !== undefined;
  const lines = await account.differences(rbac, spec, narrows);
  async function make(): Promise<void> {
    await account!.widen(rbac, spec, () => {});
    if (narrows) await account!.narrow(rbac, spec, () => {});
  }
  const proposal: SyncProposal = {
    objects: account.objectsOf(rbac, spec),
    changes: lines.length > 0 ? [{ lines, make }] : [],
    warnings: [],
    errors: [],
  };
  if (!claimed.pool) await addCrds(proposal, request, cluster, definitions, member);
  return proposal;
}

/** The objects for a member behind an agent, which cannot be compared from here. */
export async function proposeForAgent(
  request: SyncRequest,
  cluster: RegisteredCluster,
): Promise<SyncProposal> {
  const noted = await readAgentSpec(request.hub, cluster.ref, cluster.secret!.metadata.uid);
  if (!noted) {
    throw new Error(
      "The hub's system namespace has no note that you may read of what its agent may do. Print the roles with " +
        "`longshore manifests rbac --member`, and its account's --system-namespace and --service-account",
    );
  }
  const { spec, definitions } = await wantedOf(request, cluster, noted.spec);
  const labels = { [ACCOUNT_LABEL]: noted.account.name };
  const rbac = memberRbac(definitions, noted.account, spec).map((object) => ({
    ...object,
    metadata: { ...object.metadata, labels },
  }));
  const crds = memberResources(definitions).map((resource) => memberCrd(resource, undefined));
  const proposal: SyncProposal = { objects: rbac, changes: [], warnings: [], errors: [] };
  if (cluster.mode !== 'active' && crds.length > 0)
    return {
      ...proposal,
      warnings: [`The CRDs are left out while the cluster is ${MODE_WORDS[cluster.mode]}`],
    };
  const planned = await planAgentCrds(request.hub, noted, crds, request);
  proposal.objects.push(...planned.crds);
  proposal.warnings.push(...planned.warnings);
  for (const pruning of planned.prunings) report(proposal, pruning);
  const isNews = planned.crds.some((crd) => planCrd(crd, noted.crds[crd.metadata.name]).fault);
  if (isNews && !request.dryRun) {
    await writeAgentSpec(request.hub, cluster.ref, noted, planned.crds).catch((error: unknown) =>
      proposal.warnings.push(`The next run will not know that these CRDs were printed: ${messageOf(error)}`),
    );
  }
  return proposal;
}

function report({ warnings, errors }: SyncProposal, { message, isConflict }: Pruning): void {
  (isConflict ? errors : warnings).push(message);
}

/** The spec with today's functions, and their definitions with those of the deployed ones. */
async function wantedOf(
  { functions: given, load, deployed }: SyncRequest,
  cluster: RegisteredCluster,
  stored: AccountSpec,
  pool?: string,
): Promise<{ spec: AccountSpec; definitions: Definition[] }> {
  const functions = (!pool && given) || stored.functions;
  const entries = functions ?? [FUNCTIONS.functions.default];
  // A module that only the member names is never loaded.
  if (entries.some((entry) => isModulePath(entry) && !given?.includes(entry))) {
    const advice = pool ? 'Give a --functions that includes them' : 'Give that again, or the new list';
    throw new Error(`It was added with --functions ${shellWord(entries.join())}. ${advice}`);
  }
  const own = await load(entries);
  const definitions = pool ? own : [...own, ...deployed.definitionsFor(own, ruleLabels(cluster))];
  return { spec: { ...stored, functions, controllers: controllerNames(own) }, definitions };
}

async function addCrds(
  proposal: SyncProposal,
  request: SyncRequest,
  { mode }: RegisteredCluster,
  definitions: Definition[],
  member: KubeClient,
): Promise<void> {
  const { objects, changes, warnings } = proposal;
  for (const resource of memberResources(definitions)) {
    const name = crdName(resource);
    const plan = await planCrdIn(member, resource, request).catch(unlessForbidden);
    const { crd, fault, pruning } = plan ?? {};
    if (!plan) warnings.push(`You may not read the CRD ${name}, so it is left out`);
    else if (isSpared(fault, mode))
      warnings.push(
        `The CRD ${name} is outdated. It is left as it is while the cluster is ${MODE_WORDS[mode]}`,
      );
    else if (pruning) report(proposal, pruning);
    else if (crd) {
      objects.push(crd);
      const make = (): Promise<unknown> => applyObject(member, CustomResourceDefinition, crd);
      if (fault) changes.push({ lines: [`applied ${describeObject(crd)}`], make });
    }
  }
}
