import { createClient } from '../../../infra/kube/client.ts';
import { connectCluster, findClusterConfig, kubeconfigPaths } from '../../../infra/kube/connect.ts';
import { readKubeconfig } from '../../../infra/kube/kubeconfig.ts';
import { listAll, unlessForbidden } from '../../../infra/kube/reads.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { poolSecretName, TYPE_LABEL } from '../../fleet/cluster-secret.ts';
import { refText } from '../../fleet/entry.ts';
import { loadFunctions } from '../../manager/loader/load-functions.ts';
import { quote } from '../../manager/settings/parsers.ts';
import { type Given, readSettings, type Values } from '../../manager/settings/setting.ts';
import { FUNCTIONS } from '../../manager/settings/settings.ts';
import type { ClusterRef, Mode } from '../../model/cluster.ts';
import { VERSION } from '../../model/release.ts';
import { Secret } from '../../sdk/builtin.ts';
import { addCluster, previewCluster } from '../../tools/onboarding/add.ts';
import {
  awaitUptake,
  formatAdded,
  formatPreview,
  formatRemoved,
  MODE_WORDS,
} from '../../tools/onboarding/outcome.ts';
import { ACCOUNT_ANNOTATION } from '../../tools/onboarding/proposal.ts';
import {
  type Hub,
  readRecords,
  readRegistered,
  type Registered,
  writeMode,
} from '../../tools/onboarding/registrations.ts';
import { CLUSTER_ADD, CLUSTER_LIST, HUB } from '../../tools/onboarding/settings.ts';
import { harmless, print, renderJson, renderTable } from '../../tools/output.ts';
import { clusterName } from '../api-selection.ts';

const userAgent = `longshore/${VERSION}`;

export async function add(given: Given, [name = '']: string[]): Promise<number> {
  const settings = readSettings(CLUSTER_ADD, given, process.env);
  const ref = refOf(name, settings);
  // As the installation loads them: its WATCH_NAMESPACE is the hub's, and --namespaces here is the member's.
  const { definitions } = await loadFunctions(
    readSettings(FUNCTIONS, { functions: settings.functions }, process.env),
  );
  const hub = await openHub(settings);
  const { memberKubeconfig, memberContext = memberKubeconfig ? undefined : ref.name } = settings;
  const config = await findClusterConfig({
    kubeconfig: memberKubeconfig ?? settings.kubeconfig,
    context: memberContext,
  }).catch((error: unknown) => {
    throw new Error(`${messageOf(error)}. Name the member with --member-context or --member-kubeconfig`, {
      cause: error,
    });
  });
  const member = { config, client: await createClient(config, { userAgent }) };
  const request = { ...settings, ref, definitions };
  if (settings.dryRun) {
    await print(formatPreview(await previewCluster(hub, member, request)));
    return 0;
  }
  const added = await addCluster(hub, member, request);
  await show(formatAdded(request, added));
  if (settings.pool) return 0;
  const { text, isRefused } = await awaitUptake(hub, ref, added);
  await show(text);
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
    return [tenant, name, mode, source, server, namespaces?.join() ?? 'all', pairs.join() || undefined];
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
    if (!cluster && !(await mayBeContext(hub, ref, settings))) throw notRegistered(name);
    await writeMode(hub, cluster ?? { ref, secret: undefined }, mode);
    await show(`${refText(ref)} is ${cluster?.mode === mode ? 'still' : 'now'} ${MODE_WORDS[mode]}.\n`);
    if (!cluster)
      await show('That holds for a Longshore with --hub or --all-contexts that knows it by this name.\n');
  };
}

export async function remove(given: Given, [name = '']: string[]): Promise<void> {
  const settings = readSettings(HUB, given, process.env);
  const hub = await openHub(settings);
  const cluster = await findNamed(hub, name, settings);
  if (!cluster) throw notRegistered(name);
  const { ref } = cluster;
  if (cluster.source !== 'longshore') {
    const owner = { kubeconfig: "Longshore's kubeconfig", capi: 'Cluster API', argocd: 'Argo CD' }[
      cluster.source
    ];
    throw new Error(`${refText(ref)} comes from ${owner}. Remove it there, or pause it`);
  }
  const pools = await listAll(hub.client, {
    type: Secret,
    labelSelector: `${TYPE_LABEL}=pool-credentials`,
    fieldSelector: `metadata.name=${poolSecretName(ref)}`,
    metadataOnly: true,
  }).catch(unlessForbidden);
  const body = { preconditions: { uid: cluster.secret?.metadata.uid } };
  await hub.client.request({ method: 'DELETE', type: Secret, namespace: ref.tenant, name: ref.name, body });
  const left = (pools ?? []).map(({ metadata }) => ({
    secret: `${metadata.namespace}/${metadata.name}`,
    account: metadata.annotations?.[ACCOUNT_ANNOTATION],
  }));
  await show(formatRemoved(cluster, left));
}

async function openHub({
  kubeconfig,
  context,
  systemNamespace,
  serviceAccount,
}: Values<typeof HUB>): Promise<Hub> {
  return {
    client: await connectCluster({ kubeconfig, context, userAgent }),
    systemNamespace,
    serviceAccount,
  };
}

function refOf(operand: string, settings: Values<typeof HUB>): ClusterRef {
  const { tenant = settings.systemNamespace, cluster: name = '' } = clusterName(operand, settings.tenant);
  return { tenant, name };
}

/** As in `status`, the tenant may be left out of a name that only one has. */
async function findNamed(
  hub: Hub,
  operand: string,
  settings: Values<typeof HUB>,
): Promise<Registered | undefined> {
  const { tenant, cluster: name } = clusterName(operand, settings.tenant);
  const found = (await readRegistered(hub, tenant)).filter(({ ref }) => ref.name === name);
  const matches = [...new Set(found.map(({ ref }) => refText(ref)))];
  if (matches.length > 1)
    throw new Error(`Several tenants have that cluster. Name one of: ${matches.join(', ')}`);
  return found[0];
}

/** Where no record names the kubeconfig's clusters, as before the first start, a likely name is taken on trust. */
async function mayBeContext(
  hub: Hub,
  { tenant, name }: ClusterRef,
  { kubeconfig }: Values<typeof HUB>,
): Promise<boolean> {
  if (tenant !== hub.systemNamespace || (await readRecords(hub)).length > 0) return false;
  return name === 'hub' || (await readKubeconfig(kubeconfigPaths(kubeconfig)))?.contexts.has(name) === true;
}

function notRegistered(name: string): Error {
  return new Error(`There is no cluster ${quote(name)}. \`longshore cluster list\` shows those there are`);
}

/** Some of the text comes from Secrets that a tenant can edit. */
function show(text: string): Promise<void> {
  return print(text.split('\n').map(harmless).join('\n'));
}
