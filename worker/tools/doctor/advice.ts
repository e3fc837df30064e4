// How to mend what `doctor` finds. That depends on how Longshore was installed, and on where a member came from.
import { IDENTITY } from '../../manager/settings/settings.ts';
import { refText, type Registration } from '../../model/cluster.ts';
import { shellWord } from '../output.ts';
import type { DoctorSettings } from '../settings.ts';
import type { Fixes } from './checks.ts';
import type { Section } from './result.ts';

/** The chart refuses these settings in `env`, and sets them from these values. */
const CHART_VALUES = {
  '--allowed-servers': 'hub.allowedServers',
  '--enable': 'hub.enable',
  '--redis-prefix': 'redis.prefix',
  REDIS_CLUSTER_NODES: 'redis.external.clusterNodes',
  REDIS_PASSWORD: 'redis.existingSecret',
  REDIS_SENTINELS: 'redis.external.sentinels',
  'the REDIS_ variables': 'redis',
};

/** Rewrites each fix to name the chart's value in place of a flag or a variable. */
export function inChartTerms(section: Section): Section {
  const reworded = (fix: string): string =>
    Object.entries(CHART_VALUES).reduce(
      (text, [setting, value]) => text.replace(setting, `the chart's value ${value}`),
      fix,
    );
  return {
    ...section,
    findings: section.findings.map((each) => ({ ...each, fix: each.fix && reworded(each.fix) })),
  };
}

export function homeFixes({ chartRoles, functions, hub }: DoctorSettings): Fixes {
  if (chartRoles) {
    const upgrade =
      'Run `helm upgrade`, with new values from `longshore manifests values` if a function has changed';
    return {
      credentials: 'Run `helm upgrade` if the ServiceAccount is gone, and delete this pod',
      permissions: `${upgrade}. With permissions.create=false, grant this pod's ServiceAccount the permissions yourself`,
      crds: `${upgrade}. With crds.install=false, apply the CRD yourself`,
    };
  }
  const options = `--functions ${shellWord(functions.join())}`;
  return {
    credentials: 'Renew them in the kubeconfig',
    permissions: `Apply what this prints, given the same settings: longshore manifests rbac ${options}${hub ? ' --hub' : ''}`,
    crds: `longshore manifests crds ${options} | kubectl apply --server-side -f -`,
  };
}

/** For a certificate in a file, or without one for the webhooks' self-signed certificate. */
export function certificateFix({ chartRoles }: DoctorSettings, file?: string): string {
  if (file) return `Put a new one in ${chartRoles ? `the Secret that is mounted for ${file}` : file}`;
  return chartRoles
    ? "Read this pod's log, since the pod should renew it"
    : 'Start `longshore serve`, which renews it';
}

export function memberFixes(
  { ref, source, namespaces, agent }: Registration,
  settings: DoctorSettings,
): Fixes {
  const {
    functions,
    poolCredentials: pool,
    installCrds,
    systemNamespace,
    serviceAccount,
    chartRoles,
  } = settings;
  // A pool knows only its own functions, and `cluster add` would revoke the permissions of the others.
  const isPartial = chartRoles?.join() === 'worker' && !pool;
  const options = `--functions ${isPartial ? 'ALL_FUNCTIONS_OF_THE_RELEASE' : shellWord(functions.join())}`;
  const installs = installCrds ? ' --install-crds' : '';
  const scope = namespaces ? ` --namespaces ${namespaces.join()}` : '';
  const target = [
    refText(ref),
    systemNamespace === IDENTITY.systemNamespace.default ? '' : ` --system-namespace ${systemNamespace}`,
    serviceAccount === IDENTITY.serviceAccount.default ? '' : ` --service-account ${serviceAccount}`,
    ` ${options}`,
  ].join('');
  if (agent) {
    const sync = `Apply there what this prints: longshore cluster sync ${target} -o yaml`;
    const connection = agent.join
      ? `Apply its manifest there. This prints a new one: longshore cluster add ${target} --agent`
      : "Read the log of the agent's pods, and check that --agent-relays leads to the gateways from here";
    return { connection, credentials: "Apply the agent's manifest again", permissions: sync, crds: sync };
  }
  if (source === 'longshore' || pool) {
    const add = `longshore cluster add ${target}${pool ? ` --pool ${pool}${scope || ' --all-namespaces'}` : installs}`;
    return { credentials: `Renew them: ${add}`, permissions: add, crds: `${add} --crds` };
  }
  return {
    credentials: `Renew them in ${{ kubeconfig: 'the kubeconfig', capi: 'Cluster API', argocd: 'Argo CD' }[source]}`,
    permissions: `Bind its user to the roles of: longshore manifests rbac --member ${options}${scope}${installs}`,
    crds: `Apply there: longshore manifests crds ${options}`,
  };
}
