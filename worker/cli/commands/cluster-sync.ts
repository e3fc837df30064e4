// `longshore cluster sync`: which members it takes, and what it prints. Objects go to stdout. So do the changes, unless
// there are objects, which must stay fit for kubectl.
import type { KubeObject } from '../../../infra/kube/types.ts';
import { Semaphore } from '../../../infra/primitives/limiters.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { hasAgent } from '../../fleet/agents.ts';
import { loadFunctions } from '../../manager/loader.ts';
import { FUNCTIONS, type Given, readSettings, type SettingValues } from '../../manager/settings/settings.ts';
import type { Definition } from '../../manifests/crds.ts';
import { readDeployed } from '../../manifests/stored-functions.ts';
import { toYaml } from '../../manifests/yaml.ts';
import { refText } from '../../model/cluster.ts';
import { openMember } from '../../tools/onboarding/add.ts';
import { type Hub, openHub, readRegistered, type RegisteredCluster } from '../../tools/onboarding/hub.ts';
import {
  accountsOf,
  type ClaimedAccount,
  proposeForAgent,
  proposeSync,
  readPoolSecrets,
  type SyncRequest,
} from '../../tools/onboarding/sync.ts';
import { harmless, print } from '../../tools/output.ts';
import { CLUSTER_SYNC } from '../../tools/settings.ts';
import { askConsent } from '../consent.ts';
import { findNamed, notRegistered } from './cluster.ts';

/** This is bounded because a cluster's login plugin is a process of its own. */
const MEMBERS_AT_ONCE = 8;

type Settings = SettingValues<typeof CLUSTER_SYNC>;

/** What became of one member. */
interface Outcome {
  objects: KubeObject[];
  changes: string[];
  warnings: string[];
  errors: string[];
}

export async function sync(given: Given, names: string[]): Promise<number> {
  const settings = readSettings(CLUSTER_SYNC, given, process.env);
  if (settings.memberContext && names.length !== 1)
    throw new Error('--member-context needs exactly one NAME');
  const hub = await openHub(settings);
  const [clusters, poolSecrets, deployed] = await Promise.all([
    chosenClusters(hub, names, settings),
    readPoolSecrets(hub),
    readDeployed(hub),
  ]);
  const { functions, dropFields } = settings;
  const request = { hub, deployed, functions, dropFields, dryRun: settings.dryRun, load: cachedLoader() };
  // A mistake in the flag is one error, and not one for each member.
  if (functions) await request.load(functions);
  for (const warning of deployed.warnings) tell(`Warning: ${warning}. No permission is taken away.`);

  const members = clusters
    .map((cluster) => ({ cluster, accounts: accountsOf(cluster, poolSecrets) }))
    .filter(({ accounts }) => accounts.length > 0 || names.length > 0);
  // As for `cluster add`, another kubeconfig's current context is the member. That can hold for only one.
  const byName = !settings.memberKubeconfig || names.length !== 1;
  const printsObjects = settings.output === 'yaml' || members.some(({ cluster }) => hasAgent(cluster.secret));
  const turns = new Semaphore(MEMBERS_AT_ONCE);
  async function visit({ cluster, accounts }: (typeof members)[number], dryRun: boolean): Promise<Outcome> {
    const memberContext = settings.memberContext ?? (byName ? cluster.ref.name : undefined);
    await turns.acquire();
    const outcome = await syncMember(request, cluster, accounts, { ...settings, memberContext, dryRun });
    turns.release();
    await report(refText(cluster.ref), outcome, dryRun, printsObjects);
    return outcome;
  }

  // Whoever wrote a Function chose what is granted here, so the user sees it first. The Functions are not read again.
  const asks = !settings.yes && !settings.dryRun;
  let outcomes = await Promise.all(members.map((member) => visit(member, asks || Boolean(settings.dryRun))));
  if (asks && outcomes.some(({ changes }) => changes.length > 0)) {
    await askConsent();
    outcomes = await Promise.all(
      outcomes.map(async (seen, at) => (seen.changes.length > 0 ? visit(members[at]!, false) : seen)),
    );
  }
  return outcomes.some(({ errors }) => errors.length > 0) ? 1 : 0;
}

/** Of two registrations with one name, only the first is in use. */
async function chosenClusters(hub: Hub, names: string[], settings: Settings): Promise<RegisteredCluster[]> {
  const found = names.length > 0 ? [] : await readRegistered(hub, settings.tenant);
  for (const name of names) {
    const cluster = await findNamed(hub, name, settings);
    if (!cluster) throw notRegistered(name);
    found.push(cluster);
  }
  return [...new Map(found.toReversed().map((each) => [refText(each.ref), each])).values()].toReversed();
}

/** The functions are loaded as the installation loads them, with the hub's WATCH_NAMESPACE. */
function cachedLoader(): SyncRequest['load'] {
  const loaded = new Map<string, Promise<Definition[]>>();
  return (functions) => {
    const key = functions.join();
    const definitions =
      loaded.get(key) ??
      loadFunctions(readSettings(FUNCTIONS, { functions }, process.env)).then((all) => all.definitions);
    loaded.set(key, definitions);
    return definitions;
  };
}

/** It never rejects. */
async function syncMember(
  request: SyncRequest,
  cluster: RegisteredCluster,
  accounts: ClaimedAccount[],
  settings: Settings,
): Promise<Outcome> {
  const outcome: Outcome = { objects: [], changes: [], warnings: [], errors: [] };
  if (accounts.length === 0) {
    const hub =
      'The hub has `cluster init`, and any other `longshore manifests rbac --member` and `manifests crds`';
    return { ...outcome, errors: [`\`cluster add\` did not make its account. ${hub}`] };
  }
  const fail = (error: unknown, pool?: string): void =>
    void outcome.errors.push(`${pool ? `the pool ${pool}: ` : ''}${messageOf(error)}`);
  if (hasAgent(cluster.secret)) {
    const proposal = await proposeForAgent(request, cluster).catch(fail);
    return { ...outcome, ...proposal, changes: [] };
  }
  const member = await openMember(cluster.ref, settings).catch(fail);
  if (!member) return outcome;
  for (const account of accounts) {
    try {
      const { objects, changes, warnings, errors } = await proposeSync(
        request,
        cluster,
        account,
        member.client,
      );
      outcome.warnings.push(...warnings);
      outcome.errors.push(...errors);
      if (settings.output === 'yaml') outcome.objects.push(...objects);
      for (const change of settings.output === 'yaml' ? [] : changes) {
        if (!settings.dryRun) await change.make();
        outcome.changes.push(...change.lines);
      }
    } catch (error) {
      fail(error, account.pool);
    }
  }
  await member.client.close();
  return outcome;
}

async function report(
  name: string,
  outcome: Outcome,
  dryRun: boolean,
  printsObjects: boolean,
): Promise<void> {
  const { objects, changes, warnings, errors } = outcome;
  if (objects.length > 0)
    await print(objects.map((object) => `---\n# For ${harmless(name)}\n${toYaml(object)}`).join(''));
  if (changes.length > 0) {
    const lines = [
      dryRun ? `In ${name}, a dry run, which would have:` : `In ${name}:`,
      ...changes.map((line) => `  ${line}`),
    ];
    if (printsObjects) lines.forEach(tell);
    else await print(lines.map((line) => `${harmless(line)}\n`).join(''));
  }
  for (const warning of warnings) tell(`Warning: ${name}: ${warning}.`);
  for (const error of errors) tell(`error: ${name}: ${error}`);
}

function tell(line: string): void {
  process.stderr.write(`${harmless(line)}\n`);
}
