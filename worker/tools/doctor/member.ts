import type { ClusterConfig } from '../../../infra/kube/config.ts';
import { refText } from '../../fleet/entry.ts';
import type { Values } from '../../manager/settings/setting.ts';
import { type Definition, isController } from '../../manifests/crds.ts';
import { rbacOf } from '../../manifests/rbac.ts';
import type { Member, Registration } from '../../model/cluster.ts';
import { expiriesOf } from '../onboarding/expiry.ts';
import { MODE_WORDS } from '../onboarding/outcome.ts';
import { shellWord } from '../output.ts';
import { checkCrds, checkExpiry, checkPermissions, guarded, type Patient, whoAmI } from './checks.ts';
import { failure, type Finding, ok, type Section, warning } from './finding.ts';
import type { DOCTOR } from './settings.ts';

export interface Examination {
  settings: Values<typeof DOCTOR>;
  definitions: Definition[];
}

export function patientOf(client: Patient['client'], fixes: Patient['fixes'], timeout: number): Patient {
  return { client, fixes, signal: AbortSignal.timeout(timeout), deadline: performance.now() + timeout };
}

/** Uses the registration's own credentials, through the operator's allow-list, as the roles do. */
export async function examineMember(
  { settings, definitions }: Examination,
  registration: Registration,
  config: ClusterConfig | undefined,
): Promise<Section> {
  const { ref, server, member } = registration;
  const section = {
    subject: `Cluster ${refText(ref)}`,
    address: server,
    findings: [registrationFinding(registration)],
  };
  if (!member) return section;
  const patient = patientOf(member.client, fixesFor(registration, settings), settings.timeout);
  const { connection, isReached } = await checkConnection(patient);
  const running = definitions.filter((each) => isController(each) && member.runs(each.name));
  const { namespaces } = member;
  const { systemNamespace } = settings;
  const installCrds = settings.installCrds && !settings.poolCredentials;
  const rbac = rbacOf([...running, ...visitorsOf(member, definitions)], {
    namespaces,
    systemNamespace,
    installCrds,
    member: true,
  });
  const checks = isReached
    ? [
        guarded('permissions', patient, () => checkPermissions(patient, rbac)),
        guarded('crds', patient, () => checkCrds(patient, running, namespaces?.[0])),
      ]
    : [];
  const expiries = config ? await expiryFindings(config, patient, settings) : [];
  section.findings.push(...connection, ...(await Promise.all(checks)).flat(), ...expiries);
  return section;
}

export async function checkConnection(
  patient: Patient,
): Promise<{ connection: Finding[]; isReached: boolean; user?: string }> {
  let user: string | undefined;
  const connection = await guarded('connection', patient, async () => {
    user = await whoAmI(patient);
    return [ok('connection', user ? `Logged in as ${user}` : 'It answers')];
  });
  return { connection, isReached: connection[0]?.status === 'ok', user };
}

export async function expiryFindings(
  config: ClusterConfig,
  { fixes }: Patient,
  { expiryWarning }: Examination['settings'],
): Promise<Finding[]> {
  return (await expiriesOf(config)).map((expiry) => {
    const isCa = expiry.what === 'CA certificate';
    return checkExpiry(
      expiry,
      expiryWarning,
      `${isCa ? "Rotate the cluster's CA. " : ''}${fixes.credentials}`,
    );
  });
}

export function registrationFinding({
  ref,
  source,
  mode,
  namespaces,
  member,
  problem,
}: Registration): Finding {
  const scope = namespaces ? `in ${namespaces.join(', ')}` : 'in all namespaces';
  if (!problem) return ok('registration', `From ${source}: ${MODE_WORDS[mode]}, ${scope}`);
  const where =
    source === 'kubeconfig' ? `the context ${ref.name}` : `its Secret in the namespace ${ref.tenant}`;
  const fix = problem.includes('allow-list')
    ? `Add the address to --allowed-servers, or correct ${where}`
    : `Correct or remove ${where}`;
  return member ? warning('registration', problem, fix) : failure('registration', `Refused: ${problem}`, fix);
}

/** Controllers that only reach the member from elsewhere. As hub-only ones, they count for that access alone. */
function visitorsOf(member: Member, definitions: Definition[]): Definition[] {
  return definitions
    .filter(isController)
    .filter(({ name, hubOnly }) => !member.runs(name) && (hubOnly || member.grants.includes(name)))
    .map((controller) => ({ ...controller, hubOnly: true }));
}

function fixesFor(
  { ref, source, namespaces }: Registration,
  settings: Examination['settings'],
): Patient['fixes'] {
  const { functions, poolCredentials: pool, installCrds } = settings;
  const options = `--functions ${shellWord(functions.join())}`;
  const installs = installCrds ? ' --install-crds' : '';
  if (source === 'longshore' || pool) {
    const add = `longshore cluster add ${refText(ref)} ${options}${pool ? ` --pool ${pool}` : installs}`;
    return { credentials: `Renew them: ${add}`, permissions: add, crds: `${add} --crds` };
  }
  const scope = namespaces ? ` --namespaces ${namespaces.join()}` : '';
  return {
    credentials: `Renew them in ${{ kubeconfig: 'the kubeconfig', capi: 'Cluster API', argocd: 'Argo CD' }[source]}`,
    permissions: `Bind its user to the roles of: longshore manifests rbac --member ${options}${scope}${installs}`,
    crds: `Apply there: longshore manifests crds ${options}`,
  };
}
