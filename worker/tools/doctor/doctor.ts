// `longshore doctor`: examines Redis, the home cluster and each member, all at once and each within a timeout. It
// changes nothing, and a cluster that hangs delays no other's results. In a pod of the chart it asks only for what that
// pod's roles need.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { ClusterConfig } from '../../../infra/kube/config.ts';
import { findClusterConfig } from '../../../infra/kube/connect.ts';
import { getObject, unlessForbidden } from '../../../infra/kube/reads.ts';
import { Semaphore } from '../../../infra/primitives/limiters.ts';
import type { RedisSettings } from '../../../infra/redis/settings.ts';
import { createLogger } from '../../../infra/telemetry/log.ts';
import { dataOf } from '../../fleet/cluster-secret.ts';
import { LiveFleet } from '../../fleet/live-fleet.ts';
import { waitWhile } from '../../fleet/members.ts';
import { certificatesIn, expiryOf } from '../../sdk/certificates.ts';
import { enablementFor } from '../../manager/multi-cluster.ts';
import { type OpenedRuntime, openRuntime } from '../../manager/runtime.ts';
import { hubAccessOf, isFleet } from '../../manager/settings/fleet.ts';
import { type Definition, isController } from '../../manifests/crds.ts';
import { type ChartPod, rbacOf } from '../../manifests/rbac.ts';
import { hasWebhooks, secretName } from '../../manifests/webhooks.ts';
import { type Fleet, type Member, refText, type Registration } from '../../model/cluster.ts';
import { Secret, ServiceAccount } from '../../sdk/builtin.ts';
import type { Controller } from '../../sdk/controller.ts';
import { withClient } from '../onboarding/credentials.ts';
import { counted, MODE_WORDS } from '../output.ts';
import type { DoctorSettings } from '../settings.ts';
import { certificateFix, homeFixes, inChartTerms, memberFixes } from './advice.ts';
import { checkExpiry, ClusterChecks } from './checks.ts';
import { examineRedis } from './redis.ts';
import { type CheckResult, failure, ok, type Section, skipped, warning } from './result.ts';

/** This is bounded because a cluster's login plugin is a process of its own. */
const CLUSTERS_AT_ONCE = 32;

interface DoctorInput extends OpenedRuntime {
  settings: DoctorSettings;
}

export async function runChecks(
  settings: DoctorSettings,
  redis: RedisSettings | undefined,
): Promise<Section[]> {
  const log = await createLogger('silent', false);
  const input = { settings, ...(await openRuntime(settings, log, { isBrief: true })) };
  const known = awaitRegistrations(input.fleet, settings.timeout);
  const sections = await Promise.all([
    examineRedis(redis, AbortSignal.timeout(settings.timeout)),
    examineHome(input, known),
    known.then(() => examineMembers(input)),
  ]);
  return settings.chartRoles ? sections.flat().map(inChartTerms) : sections.flat();
}

/** Waits for the registrations, and resolves to the reason if they stay unknown. An error from the hub ends the wait. */
async function awaitRegistrations(fleet: Fleet, timeout: number): Promise<string | undefined> {
  await waitWhile(() => !fleet.unready()?.startsWith('cannot read') && fleet.unready(), timeout);
  return fleet.unready();
}

async function examineMembers(input: DoctorInput): Promise<Section[]> {
  const { fleet } = input;
  if (!(fleet instanceof LiveFleet)) return [];
  const semaphore = new Semaphore(CLUSTERS_AT_ONCE);
  const others = fleet.registrations().filter(({ member }) => !member?.isHub);
  const sections = others.map(async (registration) => {
    const config = registration.member && fleet.configOf(registration.member.id);
    await semaphore.acquire();
    return examineMember(input, registration, config).finally(() => semaphore.release());
  });
  return Promise.all(sections);
}

/** The cluster of Longshore's own kubeconfig. `known` resolves once the fleet is known, or to why it is not. */
async function examineHome(input: DoctorInput, known: Promise<string | undefined>): Promise<Section> {
  const { settings, definitions, fleet } = input;
  const { name, client } = fleet.home;
  const config = await findClusterConfig(settings);
  const cluster = new ClusterChecks(client, homeFixes(settings), settings.timeout);
  const connection = await cluster.connection();
  const unknown = await known;
  const own = fleet.registrations().find(({ member }) => member?.client === client);
  const running = definitions.filter((each) => !isController(each) || (own?.member?.runs(each.name) ?? true));
  const checks = [
    cluster.installation(
      () => checkOwnPermissions(input, cluster, config),
      running,
      settings.namespaces?.[0],
    ),
    cluster.expiries(config, settings.expiryWarning),
    // Certificates in files are read even after the cluster has used up the time.
    cluster.run('expiry', () => checkServedCertificates(input, cluster), 1000),
  ];

  const registrations: CheckResult[] = [];
  if (unknown) {
    const fix = cluster.isReached ? cluster.fixes.permissions : 'Mend the connection first';
    registrations.push(failure('registration', `No other cluster was checked: ${unknown}`, fix));
  } else if (own && isFleet(settings)) {
    const others = counted(fleet.registrations().length - 1, 'other cluster');
    registrations.push(
      own.problem || own.mode !== 'active' ? registrationFinding(own, settings) : ok('registration', others),
    );
  }
  return {
    subject: isFleet(settings) ? 'Hub' : `Cluster ${name}`,
    address: client.server,
    findings: [...connection, ...registrations, ...(await Promise.all(checks)).flat()],
  };
}

/** An administrator's own permissions say nothing of Longshore's, so its ServiceAccount is impersonated if it can be. */
async function checkOwnPermissions(
  { settings, definitions }: DoctorInput,
  cluster: ClusterChecks,
  config: ClusterConfig,
): Promise<CheckResult[]> {
  const certificateFiles = Boolean(settings.webhookCertDir);
  const hub = hubAccessOf(settings);
  const rbac = rbacOf(definitions, { ...settings, hub, certificateFiles, pod: podOf(settings) });
  if (settings.chartRoles) return cluster.permissions(rbac);
  const { namespace, name } = rbac.find(({ kind }) => kind === ServiceAccount.kind)!.metadata;
  const account = `system:serviceaccount:${namespace}:${name}`;
  if (cluster.user === account) return cluster.permissions(rbac);
  const key = { namespace, name };
  if (await getObject(cluster.client, ServiceAccount, key, cluster.signal).catch(unlessForbidden)) {
    const impersonate = { user: account, groups: [], extra: {} };
    const findings = await withClient({ ...config, impersonate }, (client) =>
      cluster.permissions(rbac, `The ServiceAccount ${namespace}/${name}`, client),
    ).catch(unlessForbidden);
    if (findings) return findings;
  }
  return cluster.permissions(rbac, 'This user');
}

function podOf({ chartRoles: roles, webhookService }: DoctorSettings): ChartPod | undefined {
  return roles && { roles, servesWebhooks: webhookService !== undefined };
}

/** The certificates of the webhooks and the listener. If the cluster is not reached, only those in files. */
async function checkServedCertificates(
  { settings, definitions }: DoctorInput,
  cluster: ClusterChecks,
): Promise<CheckResult[]> {
  const { webhookCertDir, tlsCertFile, expiryWarning, systemNamespace: namespace } = settings;
  const judge = (what: string, text: string | undefined, fix: string): CheckResult => {
    const [leaf] = certificatesIn(text ?? '');
    return leaf
      ? checkExpiry({ what, at: expiryOf(leaf) }, expiryWarning, fix)
      : failure('expiry', `The ${what} cannot be read`, fix);
  };
  const inFile = async (what: string, file: string): Promise<CheckResult> =>
    judge(what, await readFile(file, 'utf8').catch(() => undefined), certificateFix(settings, file));

  const findings = tlsCertFile ? [await inFile("listener's certificate", tlsCertFile)] : [];
  const what = 'webhook certificate';
  if (webhookCertDir) return [...findings, await inFile(what, join(webhookCertDir, 'tls.crt'))];
  const mayServe = podOf(settings)?.servesWebhooks ?? !settings.poolCredentials;
  if (!cluster.isReached || !mayServe || !hasWebhooks(definitions)) return findings;
  const name = secretName(settings);
  const secret = await getObject(cluster.client, Secret, { namespace, name }, cluster.signal).catch(
    unlessForbidden,
  );
  if (!secret)
    return [...findings, skipped('expiry', `No ${what} can be read from the Secret ${namespace}/${name}`)];
  return [...findings, judge(what, dataOf(secret, 'tls.crt'), certificateFix(settings))];
}

/** Uses the registration's own credentials, through the operator's allow-list, as the roles do. */
async function examineMember(
  input: DoctorInput,
  registration: Registration,
  config: ClusterConfig | undefined,
): Promise<Section> {
  const { settings, definitions } = input;
  const { ref, server, member } = registration;
  const findings = [
    !member && settings.poolCredentials && !isNeeded(registration, input)
      ? skipped('registration', "None of this pool's functions is enabled there")
      : registrationFinding(registration, settings),
  ];
  if (member) {
    const { client, namespaces } = member;
    const { systemNamespace } = settings;
    const running = definitions.filter((each) => isController(each) && member.runs(each.name));
    const installCrds = settings.installCrds && !settings.poolCredentials;
    const options = {
      namespaces,
      systemNamespace,
      installCrds,
      member: true,
      webhooks: false,
      pod: podOf(settings),
    };
    const rbac = rbacOf([...running, ...remoteControllersOf(member, definitions)], options);
    const cluster = new ClusterChecks(client, memberFixes(registration, settings), settings.timeout);
    findings.push(
      ...(await cluster.connection()),
      ...(await cluster.installation(() => cluster.permissions(rbac), running, namespaces?.[0])),
      ...(config ? await cluster.expiries(config, settings.expiryWarning) : []),
    );
  }
  return { subject: `Cluster ${refText(ref)}`, address: server, findings };
}

/** Whether any of the controllers would run in a cluster that is not the hub, or reach it from another. */
function isNeeded(registration: Registration, input: DoctorInput): boolean {
  const enabled = enablementFor(input.settings, input)({ ...registration, isHub: false, isFirst: true });
  const reaches = ({ name, hubOnly, remote }: Controller): boolean =>
    remote !== undefined && (hubOnly || registration.grants.includes(name));
  return enabled.length > 0 || input.definitions.filter(isController).some(reaches);
}

function registrationFinding(registration: Registration, settings: DoctorSettings): CheckResult {
  const { ref, source, mode, namespaces, member, problem } = registration;
  const scope = namespaces ? `in ${namespaces.join(', ')}` : 'in all namespaces';
  if (!problem) return ok('registration', `From ${source}: ${MODE_WORDS[mode]}, ${scope}`);
  const where =
    source === 'kubeconfig' ? `the context ${ref.name}` : `its Secret in the namespace ${ref.tenant}`;
  let fix = `Correct or remove ${where}`;
  if (problem.includes('allow-list')) fix = `Add the address to --allowed-servers, or correct ${where}`;
  else if (problem.includes('has not been renewed'))
    fix = `Start a gateway, and run \`longshore cluster sync ${refText(ref)}\`. \`longshore status\` has the cause`;
  else if (problem.includes('the token expired')) fix = memberFixes(registration, settings).credentials;
  else if (problem.startsWith('this pool')) fix = memberFixes(registration, settings).permissions;
  return member ? warning('registration', problem, fix) : failure('registration', `Refused: ${problem}`, fix);
}

/** The controllers that reach the member from another cluster. Marked `hubOnly`, they add only their remote needs. */
function remoteControllersOf(member: Member, definitions: Definition[]): Definition[] {
  return definitions
    .filter(isController)
    .filter(({ name, hubOnly }) => !member.runs(name) && (hubOnly || member.grants.includes(name)))
    .map((controller) => ({ ...controller, hubOnly: true }));
}
