// The commands for deployed functions: their operands and what they print. They work directly on the hub, with the
// user's own access. `functions diff` asks the API, and is in status.ts.
import { isDeepStrictEqual } from 'node:util';
import { connectCluster } from '../../../infra/kube/connect.ts';
import { getObject } from '../../../infra/kube/reads.ts';
import type { KubeClient, Stored } from '../../../infra/kube/types.ts';
import { pause } from '../../../infra/primitives/waiting.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { type Given, readSettings, type SettingValues } from '../../manager/settings/settings.ts';
import { readFunctions } from '../../manifests/stored-functions.ts';
import { toYaml } from '../../manifests/yaml.ts';
import {
  DeployedFunction,
  type FunctionSpec,
  type ProblemStatus,
  shortDigest,
  type VersionStatus,
} from '../../model/deployed.ts';
import { shortfallText } from '../../model/functions.ts';
import { USER_AGENT } from '../../model/release.ts';
import { quote } from '../../sdk/parsers.ts';
import { selectorProblem, selectorText } from '../../sdk/selector.ts';
import { checkFits, findInstallation } from '../../tools/deploy/installation.ts';
import {
  type Change,
  objectsOf,
  type Proposal,
  propose,
  proposeRemoval,
  refusePruning,
} from '../../tools/deploy/proposal.ts';
import {
  type CHANGE,
  DEPLOY,
  FUNCTIONS_READ,
  FUNCTIONS_REMOVE,
  PROMOTE,
  ROLLBACK,
} from '../../tools/deploy/settings.ts';
import { afterDeploy, afterPromotion, afterRollback } from '../../tools/deploy/versions.ts';
import { counted, harmless, print, renderJson, renderTable } from '../../tools/output.ts';
import { askConsent } from '../consent.ts';

type HubSettings = Omit<SettingValues<typeof FUNCTIONS_READ>, 'output'>;
type ChangeSettings = SettingValues<typeof CHANGE>;

const POLL_MS = 100;
/** A new permission or CRD takes a moment to reach a watcher, so a problem must last this long to be reported. */
const PROBLEM_PATIENCE_MS = 3000;
const CLUSTERS_IN_A_LINE = 5;

export async function deploy(given: Given, [module = '']: string[]): Promise<number> {
  const settings = readSettings(DEPLOY, given, process.env);
  const { output, clusters, observe, dropFields, systemNamespace: namespace } = settings;
  if (given.clusters === '') throw new Error('--clusters is empty. Leave it out to deploy to every cluster');
  let opened: Promise<KubeClient> | undefined;
  const connect = (): Promise<KubeClient> => (opened ??= connectHub(settings));
  const [installation, { compileFunction }] = await Promise.all([
    findInstallation(connect, settings, settings.serviceAccount),
    import('../../tools/deploy/compile.ts'),
  ]);
  const { bundle, definitions, name: ownName } = await compileFunction(module, installation.namespaces);
  checkFits(installation, definitions);
  const name = settings.name ?? ownName;

  // What is printed for git depends on the hub as little as it can. There, the commits are the history.
  const before =
    output && !clusters && !observe
      ? undefined
      : await getObject(await connect(), DeployedFunction, { namespace, name });
  const { installation: owner = installation.serviceAccount, current } = before?.spec ?? {};
  if (owner !== installation.serviceAccount)
    throw new Error(
      `The function ${name} is the installation ${owner}'s. Give --service-account ${owner}, or another --name`,
    );
  const start = !output && before ? before : { spec: { installation: owner, ...(current && { current }) } };
  const spec = afterDeploy(start, bundle.digest, settings);
  const change = { installation, name, before, bundle, spec, dropFields };
  if (!output) {
    await show([
      `${name} ${shortDigest(bundle.digest)} has ${Math.ceil(bundle.bytes.length / 1024)} KiB compressed.`,
    ]);
    return carryOut(await connect(), change, settings);
  }
  const objects = await objectsOf(connect, change);
  // With --accounts, there may be no hub to ask.
  if (opened && !dropFields) await refusePruning(await opened, objects);
  const documents = objects.map((object) => `---\n${toYaml(object)}`);
  if (installation.accounts.length === 0)
    process.stderr.write('Warning: no account was found, so there are no roles. See --accounts.\n');
  await print(
    `# Written by \`longshore deploy\`. Apply it with \`kubectl apply --server-side\`.\n${documents.join('')}`,
  );
  return 0;
}

export function promote(given: Given, [name = '']: string[]): Promise<number> {
  const settings = readSettings(PROMOTE, given, process.env);
  if (given.clusters === '') throw new Error('--clusters is empty. Leave it out to promote in every cluster');
  const { clusters, dropFields } = settings;
  return alter(name, settings, (before) => ({ spec: afterPromotion(before, clusters), dropFields }));
}

export function rollback(given: Given, [name = '']: string[]): Promise<number> {
  const settings = readSettings(ROLLBACK, given, process.env);
  return alter(name, settings, (before) => ({ spec: afterRollback(before, settings.to), isRollback: true }));
}

export async function list(given: Given): Promise<void> {
  const settings = readSettings(FUNCTIONS_READ, given, process.env);
  const functions = await readFunctions(await connectHub(settings), settings.systemNamespace);
  if (settings.output === 'json') return print(renderJson({ items: functions.map(jsonOf) }));
  if (functions.length === 0)
    return print('No function is deployed. Deploy one with `longshore deploy MODULE`.\n');
  const rows = functions.map((each) => {
    const { current, candidate } = each.spec;
    const trial = candidate && `${shortDigest(candidate.digest)} (${describeCandidate(candidate)})`;
    const state = isReported(each) ? readyOf(each)?.reason : 'Unconfirmed';
    return [
      each.metadata.name,
      current && shortDigest(current),
      statusOf(each, current)?.count,
      trial,
      state,
    ];
  });
  await print(renderTable([['NAME', 'CURRENT', 'CLUSTERS', 'CANDIDATE', 'STATE'], ...rows]));
}

export async function describe(given: Given, [name]: string[]): Promise<number | void> {
  if (name === undefined) return list(given);
  const settings = readSettings(FUNCTIONS_READ, given, process.env);
  const found = await named(await connectHub(settings), settings, name);
  if (settings.output === 'json') await print(renderJson(jsonOf(found)));
  else await show(report(found));
  return isReported(found) && !isFaulty(found) ? 0 : 1;
}

export async function remove(given: Given, [name = '']: string[]): Promise<void> {
  const settings = readSettings(FUNCTIONS_REMOVE, given, process.env);
  const client = await connectHub(settings);
  const removed = await named(client, settings, name);
  const hub = {
    client,
    systemNamespace: settings.systemNamespace,
    serviceAccount: removed.spec.installation,
  };
  const { findLeftovers } = await import('../../tools/deploy/leftovers.ts');
  const { namespaces } = await findInstallation(() => Promise.resolve(client), settings, hub.serviceAccount);
  const { found, gaps } = await findLeftovers(hub, removed, { ...settings, namespaces });
  if (found.length > 0) {
    await show([
      `These carry a finalizer of ${name}. Without the function, deleting one hangs until you remove that:`,
    ]);
    const rows = found.map(({ cluster, object, finalizer }) => [`  ${cluster}`, object, finalizer]);
    await print(renderTable([['  CLUSTER', 'OBJECT', 'FINALIZER'], ...rows]));
  }
  const warnings = gaps.map((gap) => `Not searched for finalizers: ${gap}`);
  const steps = await proposeRemoval(hub, removed, namespaces);
  if (!(await takeSteps({ steps, warnings }, settings))) return;
  await show([
    `Removed ${name}. Its CRDs, their objects and all that it made are still there.`,
    'In members, `longshore cluster sync` takes its permissions away.',
  ]);
}

function connectHub({ kubeconfig, context }: HubSettings): Promise<KubeClient> {
  return connectCluster({ kubeconfig, context, userAgent: USER_AGENT });
}

async function named(
  client: KubeClient,
  { systemNamespace }: HubSettings,
  name: string,
): Promise<Stored<DeployedFunction>> {
  const found = (await readFunctions(client, systemNamespace)).find(({ metadata }) => metadata.name === name);
  if (found) return found;
  throw new Error(
    `There is no function ${quote(name)} in ${systemNamespace}. \`longshore functions\` shows those there are`,
  );
}

async function alter(
  name: string,
  settings: ChangeSettings,
  decide: (before: DeployedFunction) => Pick<Change, 'spec' | 'isRollback' | 'dropFields'>,
): Promise<number> {
  const client = await connectHub(settings);
  const before = await named(client, settings, name);
  const decided = decide(before);
  const installation = await findInstallation(
    () => Promise.resolve(client),
    settings,
    before.spec.installation,
  );
  return carryOut(client, { installation, name, before, ...decided }, settings);
}

/** Resolves to 1 unless Longshore confirms that the change works in every cluster. */
async function carryOut(client: KubeClient, change: Change, settings: ChangeSettings): Promise<number> {
  const { name, spec } = change;
  await show([`${name} is to run ${describeSpec(spec)}.`]);
  if (!(await takeSteps(await propose(client, change), settings)) || settings.timeout === 0) return 0;

  const deadline = performance.now() + settings.timeout;
  let patience = Infinity;
  for (;;) {
    const found = await named(client, settings, name);
    // A spec may have keys that are undefined, which the API server never saw.
    if (!isDeepStrictEqual(found.spec, JSON.parse(JSON.stringify(spec))))
      throw new Error(`Someone else has changed ${name} since. It is to run ${describeSpec(found.spec)}`);
    const now = performance.now();
    const isKnown = isReported(found);
    if (isKnown)
      patience = Math.min(patience, now + (found.status?.problems?.length ? PROBLEM_PATIENCE_MS : 0));
    if ((isKnown && !isFaulty(found)) || now >= Math.min(deadline, patience)) {
      await show(['', ...report(found)]);
      return isKnown && !isFaulty(found) ? 0 : 1;
    }
    await pause(POLL_MS);
  }
}

/** Shows the steps, and takes them if the user agrees. Resolves to false for a dry run. */
async function takeSteps(
  { steps, warnings, check }: Proposal,
  { yes, dryRun }: Pick<ChangeSettings, 'yes' | 'dryRun'>,
): Promise<boolean> {
  await show([
    steps.length > 0 ? 'In the hub, this will:' : 'The hub has that already.',
    ...steps.flatMap(({ description, details = [] }) => [
      `  ${description}`,
      ...details.map((line) => `      ${line}`),
    ]),
    ...warnings.map((warning) => `Warning: ${warning}.`),
  ]);
  if (dryRun) return false;
  if (steps.length > 0 && !yes) await askConsent();
  await check?.();
  for (const [done, step] of steps.entries()) {
    await step.take().catch((cause: unknown) => {
      const state = done > 0 ? 'The steps above that one were taken' : 'Nothing was changed';
      throw new Error(`Cannot ${step.description}: ${harmless(messageOf(cause))}\n${state}.`, { cause });
    });
  }
  return true;
}

/** Much of the text comes from a function's code, or from a member. */
function show(lines: string[]): Promise<void> {
  return print(lines.map((line) => `${harmless(line)}\n`).join(''));
}

function jsonOf({ metadata: { name, generation }, spec, status = {} }: DeployedFunction): object {
  return { name, generation, spec, status };
}

function isReported({ metadata, status }: DeployedFunction): boolean {
  return status?.observedGeneration === metadata.generation;
}

function readyOf({
  status,
}: DeployedFunction): { status: string; reason: string; message: string } | undefined {
  return status?.conditions?.find(({ type }) => type === 'Ready');
}

function isFaulty(found: DeployedFunction): boolean {
  return readyOf(found)?.status !== 'True';
}

function statusOf({ status }: DeployedFunction, digest: string | undefined): VersionStatus | undefined {
  return status?.versions?.find((version) => version.digest === digest);
}

function describeCandidate({ mode, clusters = {} }: NonNullable<FunctionSpec['candidate']>): string {
  const selector = selectorProblem(clusters) ? 'an invalid selector' : selectorText(clusters);
  return selector ? `${mode}, ${selector}` : mode;
}

function describeSpec({ current, candidate }: FunctionSpec): string {
  const trial =
    candidate && `the candidate ${shortDigest(candidate.digest)} (${describeCandidate(candidate)})`;
  return [current && shortDigest(current), trial].filter(Boolean).join(', and ');
}

function describeClusters({ count, clusters }: Pick<VersionStatus, 'count' | 'clusters'>): string {
  const shown = clusters.slice(0, CLUSTERS_IN_A_LINE);
  const rest = count > shown.length ? ` and ${count - shown.length} more` : '';
  return count > 0 ? `${counted(count, 'cluster')} (${shown.join(', ')}${rest})` : 'no cluster';
}

function report(found: DeployedFunction): string[] {
  const { metadata, spec, status: { versions = [], problems = [] } = {} } = found;
  const history = spec.history?.length
    ? [`Earlier versions: ${spec.history.map(shortDigest).join(', ')}.`]
    : [];
  if (!isReported(found)) {
    return [
      `${metadata.name} is to run ${describeSpec(spec)}, but no watcher has confirmed that.`,
      `Check that the installation ${spec.installation} runs with --deployed-functions on, and may read Functions.`,
      ...history,
    ];
  }
  const whereOf = (each: ProblemStatus): string =>
    `In ${describeClusters(each)}, ${shortDigest(each.digest)} needs:`;
  const failed = versions.find(({ state, role }) => state === 'Failed' && role !== 'previous');
  return [
    ...versions.map(({ digest, role, state, error, ...clusters }) => {
      const subject = `The ${role} version ${shortDigest(digest)}`;
      if (state === 'Failed') return `${subject} cannot be loaded: ${error}`;
      return `${subject} ${state === 'Observing' ? 'observes' : 'runs'} in ${describeClusters(clusters)}.`;
    }),
    ...[...new Set(problems.map(whereOf))].flatMap((where) => [
      where,
      ...problems.filter((each) => whereOf(each) === where).map((each) => `  ${shortfallText(each)}`),
    ]),
    ...history,
    ...(problems.length > 0 ? ['`longshore cluster sync` gives members the CRDs and permissions.'] : []),
    ...(failed && versions.length > 1
      ? [`\`longshore rollback ${metadata.name}\` drops the version that fails.`]
      : []),
  ];
}
