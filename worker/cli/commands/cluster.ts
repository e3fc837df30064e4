// The `cluster` commands: their operands and what they print. They work directly on the hub, with the user's own
// access, and so need no running Longshore.
import { unlessForbidden } from '../../../infra/kube/reads.ts';
import type { KubeObject, Stored } from '../../../infra/kube/types.ts';
import { hasAgent, isAgentServer } from '../../fleet/agents.ts';
import { modeRequest } from '../../fleet/cluster-secret.ts';
import { keepSettings, keyText, settingsKeyOf } from '../../fleet/kept-settings.ts';
import { readMetadata } from '../../fleet/registration.ts';
import { deleteAgentSpec } from '../../gateway/agents/agent-spec.ts';
import { loadFunctions } from '../../manager/loader.ts';
import { FUNCTIONS, type Given, readSettings, type SettingValues } from '../../manager/settings/settings.ts';
import { ACCOUNT_ANNOTATION } from '../../manifests/account.ts';
import { grantsOf } from '../../manifests/policy-rules.ts';
import { toYaml } from '../../manifests/yaml.ts';
import { type ClusterRef, type Mode, refText } from '../../model/cluster.ts';
import { quote } from '../../sdk/parsers.ts';
import { revokeCommand } from '../../tools/onboarding/account.ts';
import {
  addCluster,
  type AddPreview,
  type AddResult,
  openMember,
  previewCluster,
} from '../../tools/onboarding/add.ts';
import { addAgent } from '../../tools/onboarding/agent.ts';
import { describeExpiry, describePermissions, rulesOf } from '../../tools/onboarding/credentials.ts';
import {
  type Acceptance,
  awaitAcceptance,
  type Hub,
  mayBeContext,
  openHub,
  readContexts,
  readRegistered,
  type RegisteredCluster,
  removeCluster,
  SETTINGS_NOT_KEPT,
} from '../../tools/onboarding/hub.ts';
import { proposeHub } from '../../tools/onboarding/init.ts';
import type { AddProposal, AddRequest } from '../../tools/onboarding/proposal.ts';
import {
  describeObject,
  harmless,
  MODE_WORDS,
  print,
  renderJson,
  renderTable,
  shellWord,
} from '../../tools/output.ts';
import { CLUSTER_ADD, CLUSTER_INIT, CLUSTER_LIST, HUB } from '../../tools/settings.ts';
import { clusterName } from '../api-client.ts';
import { askConsent } from '../consent.ts';

const READS = ['get', 'list', 'watch'];
const MODE_IS_KEPT = '--mode is for a new cluster. Use `longshore cluster pause`, `observe` or `resume`.';
const HUB_IS_UNPREPARED =
  'The functions will also run in the hub, and write to it at once. ' +
  '`longshore cluster init --mode observe` installs its CRDs, and lets you look first.\n';

export async function init(given: Given): Promise<void> {
  const settings = readSettings(CLUSTER_INIT, given, process.env);
  const { clusterName: name, dryRun } = settings;
  const { definitions } = await loadFunctions(settings);
  const { changes, mode, warnings } = await proposeHub(await openHub(settings), name, definitions, settings);
  if (changes.length > 0) await show(dryRun ? 'A dry run, which would have:\n' : 'In the hub:\n');
  for (const change of changes) {
    if (!dryRun) await change.make();
    await show(`  ${change.description}\n`);
  }
  await show(
    lines([
      `The hub ${dryRun ? 'would be' : 'is'} ${MODE_WORDS[mode]}.`,
      settings.mode !== 'active' && mode !== settings.mode && MODE_IS_KEPT,
      mode !== 'active' &&
        `No function writes to it until \`longshore cluster resume ${shellWord(name)}\`, if Longshore knows it by that name. ` +
          `Longshore keeps a ConfigMap for each cluster in ${settings.systemNamespace} all the same.`,
      ...warnings.map((warning) => `Warning: ${warning}.`),
    ]),
  );
}

export async function add(given: Given, [name = '']: string[]): Promise<number> {
  const settings = readSettings(CLUSTER_ADD, given, process.env);
  const ref = refOf(name, settings);
  // The functions are loaded as the installation loads them, with the hub's WATCH_NAMESPACE. The flag --namespaces
  // confines only the member.
  const { definitions } = await loadFunctions(
    readSettings(FUNCTIONS, { functions: settings.functions }, process.env),
  );
  const hub = await openHub(settings);
  const request = { ...settings, ref, definitions };
  if (settings.agent) return addWithAgent(hub, request);
  const member = await openMember(ref, settings);
  if (settings.dryRun) {
    await print(formatPreview(await previewCluster(hub, member, request)));
    return 0;
  }
  const added = await addCluster(hub, member, { ...request, confirm: settings.yes ? undefined : confirm });
  await show(formatAdded(request, added));
  if (settings.pool) return 0;
  const acceptance = await awaitAcceptance(hub, ref, added.secret);
  await show(formatAcceptance(ref, acceptance));
  const isNewHub = !acceptance && (await readContexts(hub).catch(unlessForbidden))?.length === 0;
  if (isNewHub) await show(HUB_IS_UNPREPARED);
  return acceptance?.problem && !acceptance.id ? 1 : 0;
}

async function confirm(permissions: string[]): Promise<void> {
  await show(
    lines(['For the deployed functions, it would also grant:', ...permissions.map((each) => `  + ${each}`)]),
  );
  await askConsent();
}

/** The manifest is the only output, so that it can be piped into kubectl. */
async function addWithAgent(hub: Hub, request: AddRequest): Promise<number> {
  const { ref, mode: wanted } = request;
  const { manifest, secret, expiresAt, abandoned, warnings } = await addAgent(hub, request);
  await print(manifest.map((object) => `---\n${toYaml(object)}`).join(''));
  const mode =
    secret && (await readRegistered(hub, ref.tenant)).find((each) => each.ref.name === ref.name)?.mode;
  const acceptance = secret && (await awaitAcceptance(hub, ref, secret));
  const isRefused = acceptance !== undefined && !acceptance.id;
  const text = lines([
    mode ? `Registered ${refText(ref)}: ${MODE_WORDS[mode]}.` : 'A dry run: nothing was registered.',
    mode &&
      `Apply the manifest in that cluster. Its join token works once, and ${describeExpiry(expiresAt)}.`,
    mode && wanted && wanted !== mode && MODE_IS_KEPT,
    abandoned &&
      `The earlier account is left as it was. To revoke it:\n  ${revokeCommand([abandoned.split('/').at(-1)!], true)}`,
    ...warnings.map((warning) => `Warning: ${warning}.`),
    isRefused && formatAcceptance(ref, acceptance).trimEnd(),
  ]);
  await new Promise((resolve) => process.stderr.write(text.split('\n').map(harmless).join('\n'), resolve));
  return isRefused ? 1 : 0;
}

export async function list(given: Given): Promise<void> {
  const settings = readSettings(CLUSTER_LIST, given, process.env);
  const clusters = await readRegistered(await openHub(settings), settings.tenant);
  const items = clusters.map(
    ({ ref, source, mode, server = null, namespaces = null, labels, problem = null }) => {
      return { ...ref, source, mode, server, namespaces, labels, problem };
    },
  );
  if (settings.output === 'json') return print(renderJson({ items }));
  if (items.length === 0)
    return print('No cluster is registered. Add one with `longshore cluster add NAME`.\n');
  const rows = items.map(({ tenant, name, mode, source, server, namespaces, labels }) => {
    const pairs = Object.entries(labels).map((pair) => pair.join('='));
    const route = isAgentServer(server ?? undefined) ? 'agent' : server;
    return [tenant, name, mode, source, route, namespaces?.join() ?? 'all', pairs.join() || undefined];
  });
  await print(renderTable([['TENANT', 'NAME', 'MODE', 'SOURCE', 'SERVER', 'NAMESPACES', 'LABELS'], ...rows]));
  for (const { problem, ...ref } of items)
    if (problem) await print(`${harmless(`${refText(ref)}: ${problem}`)}\n`);
}

export function modeSetter(mode: Mode): (given: Given, operands: string[]) => Promise<void> {
  return async (given, [name = '']) => {
    const settings = readSettings(HUB, given, process.env);
    const hub = await openHub(settings);
    const cluster = await findNamed(hub, name, settings);
    const ref = cluster?.ref ?? refOf(name, settings);
    if (!cluster && !(await mayBeContext(hub, ref, settings.kubeconfig))) throw notRegistered(name);
    const written = await hub.client.request<Stored>(modeRequest(ref, cluster?.secret?.metadata, mode));
    await show(`${refText(ref)} is ${cluster?.mode === mode ? 'still' : 'now'} ${MODE_WORDS[mode]}.\n`);
    if (cluster && cluster.source !== 'kubeconfig' && !(await keepSettings(hub.client, written.metadata)))
      await show(`Warning: ${SETTINGS_NOT_KEPT}.\n`);
    if (!cluster)
      await show('That holds for a Longshore with --hub or --all-contexts that knows it by this name.\n');
  };
}

export async function remove(given: Given, [name = '']: string[]): Promise<void> {
  const settings = readSettings(HUB, given, process.env);
  const hub = await openHub(settings);
  const cluster = await findNamed(hub, name, settings);
  if (!cluster) throw notRegistered(name);
  await show(formatRemoved(cluster, await removeCluster(hub, cluster)));
  if (hasAgent(cluster.secret)) await deleteAgentSpec(hub, cluster.ref);
}

function refOf(operand: string, settings: SettingValues<typeof HUB>): ClusterRef {
  const { tenant = settings.systemNamespace, cluster: name = '' } = clusterName(operand, settings.tenant);
  return { tenant, name };
}

/** As in `status`, the tenant may be left out of a name that only one has. */
export async function findNamed(
  hub: Hub,
  operand: string,
  settings: SettingValues<typeof HUB>,
): Promise<RegisteredCluster | undefined> {
  const { tenant, cluster: name } = clusterName(operand, settings.tenant);
  const found = (await readRegistered(hub, tenant)).filter(({ ref }) => ref.name === name);
  const matches = [...new Set(found.map(({ ref }) => refText(ref)))];
  if (matches.length > 1)
    throw new Error(`Several tenants have that cluster. Name one of: ${matches.join(', ')}`);
  return found[0];
}

export function notRegistered(name: string): Error {
  return new Error(`There is no cluster ${quote(name)}. \`longshore cluster list\` shows those there are`);
}

/** Some of the text comes from Secrets that a tenant can edit. */
function show(text: string): Promise<void> {
  return print(text.split('\n').map(harmless).join('\n'));
}

function formatPreview({ proposal, inMember, inHub }: AddPreview): string {
  const { account, rbac, spec, endpoint, registration } = proposal;
  const documents = (objects: object[]): string[] =>
    objects.map((object) => `---\n${toYaml(object).trimEnd()}`);
  const lifetime =
    spec.tokenLifetime === 'never'
      ? 'never expires'
      : `${describeExpiry(Date.now() + spec.tokenLifetime)} at most`;
  const login = registration.profile ? 'no credential' : `a new token that ${lifetime}`;
  return lines([
    '# A dry run: nothing was changed. In the member:',
    ...documents(inMember),
    ...account
      .surplus(rbac)
      .map(({ type, metadata }) => `# Deleted: ${describeObject({ kind: type.kind, metadata })}`),
    `# In the hub, with a kubeconfig that has ${endpoint.server} and ${login}:`,
    ...documents([inHub]),
    ...warningsOf(proposal).map((warning) => `# Warning: ${warning}`),
  ]);
}

function formatAdded({ ref, pool, mode: wanted }: AddRequest, added: AddResult): string {
  const { proposal, secret, token, previousBoundSecret, changes } = added;
  const { spec, endpoint, previous, isMoving, registration } = proposal;
  const annotations = { ...proposal.settings?.annotations, ...secret.metadata.annotations };
  const { mode, options } = readMetadata({ ...secret.metadata, annotations });
  const namespaces = spec.namespaces ?? options?.namespaces;
  const scope = namespaces ? `in ${namespaces.join(', ')}` : 'in all namespaces';
  const verb = isMoving ? 'Moved' : previous ? 'Updated' : 'Registered';
  const lifetime = token?.expiresAt
    ? `${describeExpiry(token.expiresAt)}. Longshore renews it at half its life${pool ? `, if it runs with --pools ${pool}` : ''}`
    : 'never expires. Run this command again to rotate it';
  const oldAccount = previous?.metadata.annotations?.[ACCOUNT_ANNOTATION];
  const isAbandoned =
    oldAccount && (isMoving || oldAccount !== secret.metadata.annotations?.[ACCOUNT_ANNOTATION]);
  const resume = `\`longshore cluster resume ${refText(ref)}\``;
  return lines([
    ...(changes.length > 0 ? ['In the member:', ...changes.map((change) => `  ${change}`), ''] : []),
    pool
      ? `${verb} the credentials of the pool ${pool} for ${refText(ref)}, ${scope}.`
      : `${verb} ${refText(ref)} at ${endpoint.server}: ${MODE_WORDS[mode]}, ${scope}.`,
    wanted && wanted !== mode && MODE_IS_KEPT,
    !pool && mode !== 'active' && `Nothing is written to it until ${resume}.`,
    !pool &&
      (mode !== 'active' || namespaces !== undefined) &&
      `Its mode and namespaces are kept in the hub's Secret ${keyText(settingsKeyOf(secret.metadata))}.`,
    token ? `The token works, and ${lifetime}.` : `It logs in with the profile ${registration.profile}.`,
    previousBoundSecret &&
      'The previous token stays valid until the next run. If it has leaked, run this again with --revoke.',
    isAbandoned &&
      `The earlier account is left as it was. To revoke it:\n  ${revokeCommand([oldAccount.split('/').at(-1)!])}`,
    ...warningsOf(proposal).map((warning) => `Warning: ${warning}.`),
  ]);
}

function formatAcceptance(ref: ClusterRef, acceptance: Acceptance | undefined): string {
  if (!acceptance) return 'No running Longshore has confirmed it. `longshore doctor --hub` checks it.\n';
  const { isNew, id, problem } = acceptance;
  if (!problem) return isNew ? 'Longshore has taken it up.\n' : '';
  if (id) return `Longshore reports: ${problem}.\n`;
  return `Longshore refuses it: ${problem}. Correct that, or run \`longshore cluster remove ${refText(ref)}\`.\n`;
}

function formatRemoved({ ref, secret }: RegisteredCluster, pools: KubeObject[]): string {
  const accounts = [secret, ...pools].flatMap(
    (each) => each?.metadata.annotations?.[ACCOUNT_ANNOTATION] ?? [],
  );
  const keyOf = ({ metadata }: KubeObject): string => `${metadata.namespace}/${metadata.name}`;
  const names = accounts.map((account) => account.split('/').at(-1)!);
  const ofAgent = `Its agent is cut off. To delete it:\n  ${revokeCommand(names, true)}`;
  const ofCredentials =
    accounts.length > 0
      ? `Its credentials still work: ServiceAccount ${accounts.join(', ')}. To revoke them:\n  ${revokeCommand(names)}`
      : 'Its credentials still work. They were not made by `cluster add`, so revoke them where they were issued.';
  return lines([
    `Removed ${refText(ref)}. Nothing was deleted in the cluster.`,
    'What the functions made stays there, with its CRDs and finalizers, and is no longer kept up.',
    'Its webhooks end: a running gateway deletes their configurations, and a CRD with a convert serves only its stored version.',
    hasAgent(secret) ? ofAgent : ofCredentials,
    ...pools.map((pool) => `A pool's credentials for it are still in the hub: Secret ${keyOf(pool)}.`),
  ]);
}

/** Adds a warning if an account that is confined to namespaces can still change something outside them. */
function warningsOf({ spec, rbac, warnings }: AddProposal): string[] {
  const clusterWide = rbac.filter(({ metadata }) => spec.namespaces && !metadata.namespace).flatMap(rulesOf);
  const writes = grantsOf(clusterWide).filter(
    ({ verb, resource }) => !READS.includes(verb) && !resource.includes('/'),
  );
  const described = describePermissions(writes.map((grant) => ({ ...grant, namespace: undefined })));
  if (described.length === 0) return warnings;
  return [...warnings, `The functions need more than those namespaces: ${described.join('; ')}`];
}

function lines(parts: (string | false | undefined)[]): string {
  return parts.flatMap((part) => (typeof part === 'string' ? `${part}\n` : [])).join('');
}
