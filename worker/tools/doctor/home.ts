import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { isApiError } from '../../../infra/kube/api-error.ts';
import { createClient } from '../../../infra/kube/client.ts';
import type { ClusterConfig } from '../../../infra/kube/config.ts';
import { findClusterConfig } from '../../../infra/kube/connect.ts';
import { getObject, unlessForbidden } from '../../../infra/kube/reads.ts';
import { dataOf } from '../../fleet/cluster-secret.ts';
import { certificatesIn, expiryOf } from '../../gateway/certificates/pem.ts';
import { hubAccessOf, isFleet } from '../../manager/settings/fleet.ts';
import { isController, resourcesOf } from '../../manifests/crds.ts';
import { rbacOf } from '../../manifests/rbac.ts';
import { hasWebhooks, secretName } from '../../manifests/webhooks.ts';
import type { Fleet } from '../../model/cluster.ts';
import { Secret, ServiceAccount } from '../../sdk/builtin.ts';
import { counted, shellWord } from '../output.ts';
import { checkCrds, checkExpiry, checkPermissions, guarded, type Patient } from './checks.ts';
import { failure, type Finding, ok, type Section, skipped } from './finding.ts';
import {
  checkConnection,
  type Examination,
  expiryFindings,
  patientOf,
  registrationFinding,
} from './member.ts';

/** The cluster of Longshore's own kubeconfig. `known` resolves once the fleet is known, or to why it is not. */
export async function examineHome(
  examination: Examination,
  fleet: Fleet,
  known: Promise<string | undefined>,
): Promise<Section> {
  const { settings, definitions } = examination;
  const { name, client } = fleet.home;
  const config = await findClusterConfig(settings);
  const patient = patientOf(client, fixesFor(settings), settings.timeout);
  const { connection, isReached, user } = await checkConnection(patient);
  const unknown = await known;
  const own = fleet.registrations().find(({ member }) => member?.client === client);
  const running = definitions.filter((each) => !isController(each) || (own?.member?.runs(each.name) ?? true));
  const checks = [
    ...(isReached
      ? [
          guarded('permissions', patient, () => checkOwnPermissions(examination, patient, config, user)),
          guarded('crds', patient, () => checkCrds(patient, running, settings.namespaces?.[0])),
        ]
      : []),
    expiryFindings(config, patient, settings),
    guarded('expiry', { ...patient, deadline: Math.max(patient.deadline, performance.now() + 1000) }, () =>
      checkServedCertificates(examination, isReached ? patient : undefined),
    ),
  ];

  const registrations: Finding[] = [];
  if (unknown) {
    const fix = isReached ? patient.fixes.permissions : 'Mend the connection first';
    registrations.push(failure('registration', `No other cluster was checked: ${unknown}`, fix));
  } else if (own && isFleet(settings)) {
    const others = counted(fleet.registrations().length - 1, 'other cluster');
    registrations.push(
      own.problem || own.mode !== 'active' ? registrationFinding(own) : ok('registration', others),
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
  { settings, definitions }: Examination,
  patient: Patient,
  config: ClusterConfig,
  user: string | undefined,
): Promise<Finding[]> {
  const options = {
    ...settings,
    hub: hubAccessOf(settings),
    certificateFiles: Boolean(settings.webhookCertDir),
  };
  const rbac = rbacOf(definitions, options);
  const { namespace, name } = rbac.find(({ kind }) => kind === ServiceAccount.kind)!.metadata;
  const account = `system:serviceaccount:${namespace}:${name}`;
  if (user === account) return checkPermissions(patient, rbac);
  const key = { namespace, name };
  if (await getObject(patient.client, ServiceAccount, key, patient.signal).catch(unlessForbidden)) {
    const client = await createClient({ ...config, impersonate: { user: account, groups: [], extra: {} } });
    try {
      return await checkPermissions({ ...patient, client }, rbac, `The ServiceAccount ${namespace}/${name}`);
    } catch (error) {
      if (!isApiError(error, 403)) throw error;
    } finally {
      await client.close();
    }
  }
  return checkPermissions(patient, rbac, 'This user');
}

/** The certificates of the webhooks and the listener. Without a patient, only those in files. */
async function checkServedCertificates(
  { settings, definitions }: Examination,
  patient: Patient | undefined,
): Promise<Finding[]> {
  const { webhookCertDir, tlsCertFile, expiryWarning, systemNamespace: namespace } = settings;
  const judge = (what: string, text: string | undefined, fix: string): Finding => {
    const [leaf] = certificatesIn(text ?? '');
    return leaf
      ? checkExpiry({ what, at: expiryOf(leaf) }, expiryWarning, fix)
      : failure('expiry', `The ${what} cannot be read`, fix);
  };
  const inFile = async (what: string, file: string): Promise<Finding> =>
    judge(what, await readFile(file, 'utf8').catch(() => undefined), `Put a new one in ${file}`);

  const findings = tlsCertFile ? [await inFile("listener's certificate", tlsCertFile)] : [];
  const what = 'webhook certificate';
  if (webhookCertDir) return [...findings, await inFile(what, join(webhookCertDir, 'tls.crt'))];
  if (!patient || settings.poolCredentials || !resourcesOf(definitions).some(hasWebhooks)) return findings;
  const name = secretName(settings);
  const secret = await getObject(patient.client, Secret, { namespace, name }, patient.signal).catch(
    unlessForbidden,
  );
  if (!secret)
    return [...findings, skipped('expiry', `No ${what} can be read from the Secret ${namespace}/${name}`)];
  return [...findings, judge(what, dataOf(secret, 'tls.crt'), 'Start `longshore serve`, which renews it')];
}

function fixesFor(settings: Examination['settings']): Patient['fixes'] {
  const functions = `--functions ${shellWord(settings.functions.join())}`;
  return {
    credentials: 'Renew them in the kubeconfig',
    permissions: `Apply what this prints, given the same settings: longshore manifests rbac ${functions}${settings.hub ? ' --hub' : ''}`,
    crds: `longshore manifests crds ${functions} | kubectl apply --server-side -f -`,
  };
}
