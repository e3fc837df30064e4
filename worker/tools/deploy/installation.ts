// Finds the accounts of an installation that run deployed functions, and makes a function's roles for them. The chart
// and `manifests rbac` mark those accounts.
import { z } from 'zod';
import { listAll } from '../../../infra/kube/reads.ts';
import type { KubeClient, KubeObject } from '../../../infra/kube/types.ts';
import { parseJson } from '../../../infra/primitives/json.ts';
import { IDENTITY, type SettingValues } from '../../manager/settings/settings.ts';
import { addressOf } from '../../manager/settings/webhooks.ts';
import { admissionVerbsOf, type InstallationIdentity } from '../../manifests/admission.ts';
import { type Definition, isController, resourcesOf } from '../../manifests/crds.ts';
import { rbacOf, RUNS_DEPLOYED } from '../../manifests/rbac.ts';
import { converts, hasWebhooks, type WebhookAddress } from '../../manifests/webhooks.ts';
import { type RoleBinding, ServiceAccount } from '../../sdk/builtin.ts';
import { requestTriggers } from '../../sdk/declarations.ts';
import type { INSTALLATION } from './settings.ts';

/** On a function's roles and bindings. Roles outside the system namespace need both to tell whose they are. */
const FUNCTION_LABEL = 'longshore.dev/function';
const NAMESPACE_LABEL = 'longshore.dev/function-namespace';

const ROLES = ['watcher', 'worker', 'gateway'] as const;

/** The annotation `RUNS_DEPLOYED`. */
const accountSchema = z.object({
  /** Only for a pod of the chart. Any other account plays every role. */
  roles: z.array(z.enum(ROLES)).optional(),
  namespaces: z.array(z.string()).optional(),
  certificateFiles: z.boolean().optional(),
  /** What the chart has made a port and a configuration for. */
  serves: z.array(z.string()).optional(),
  webhookService: z.string().optional(),
});

type Account = z.infer<typeof accountSchema> & { name: string };

export interface Installation extends InstallationIdentity {
  /** None, if Longshore runs under a user's own kubeconfig. */
  accounts: Account[];
  namespaces: string[] | undefined;
  webhookAddress: WebhookAddress | undefined;
}

/** With `--accounts`, it does not connect. `name` may be left out if the system namespace has one installation. */
export async function findInstallation(
  connect: () => Promise<KubeClient>,
  settings: SettingValues<typeof INSTALLATION>,
  name: string | undefined,
): Promise<Installation> {
  const { systemNamespace, namespaces } = settings;
  const given = { systemNamespace, serviceAccount: name ?? IDENTITY.serviceAccount.default, namespaces };
  const address = addressOf(settings);
  if (settings.accounts) return { ...given, accounts: settings.accounts, webhookAddress: address };

  const collection = { type: ServiceAccount, namespace: systemNamespace, labelSelector: RUNS_DEPLOYED };
  const marked = await listAll(await connect(), collection);
  const installationOf = ({ metadata }: KubeObject): string => metadata.labels![RUNS_DEPLOYED]!;
  const names = [...new Set(marked.map(installationOf))].sort();
  if (names.length === 0) return { ...given, accounts: [], webhookAddress: address };
  if (name ? !names.includes(name) : names.length > 1) {
    throw new Error(
      `${systemNamespace} has the installation ${names.join(' and ')}. Name one with --service-account, or give --accounts`,
    );
  }
  const serviceAccount = name ?? names[0]!;
  const accounts = marked
    .filter((each) => installationOf(each) === serviceAccount)
    .map(({ metadata }): Account => {
      const { data } = accountSchema.safeParse(parseJson(metadata.annotations?.[RUNS_DEPLOYED] ?? '{}'));
      if (!data)
        throw new Error(`The ServiceAccount ${metadata.name} has an invalid annotation ${RUNS_DEPLOYED}`);
      return { ...data, name: metadata.name };
    });
  const service = accounts.find(({ webhookService }) => webhookService)?.webhookService;
  return {
    systemNamespace,
    serviceAccount,
    accounts,
    namespaces: accounts[0]!.namespaces,
    webhookAddress: address ?? (service ? { service, port: 443 } : undefined),
  };
}

/** Throws for a function that the installation could load, and not serve in full. */
export function checkFits({ accounts }: Installation, definitions: Definition[]): void {
  const controllers = definitions.filter(isController);
  const served = accounts.find(({ serves }) => serves)?.serves;
  const lacking = [
    ...admissionVerbsOf(definitions),
    ...(resourcesOf(definitions).some(converts) ? ['convert'] : []),
    ...(controllers.some((controller) => requestTriggers(controller).length > 0) ? ['triggers'] : []),
  ].filter((each) => served && !served.includes(each));
  if (lacking.length === 0) return;
  throw new Error(
    `The release's gateway does not serve ${lacking.join(' or ')}. Add that to the chart's deployedFunctions.serve`,
  );
}

export function roleSelector(systemNamespace: string, name: string): string {
  return `${FUNCTION_LABEL}=${name},${NAMESPACE_LABEL}=${systemNamespace}`;
}

/** The roles and bindings that give each account its part of what the definitions need. */
export function rolesOf(installation: Installation, name: string, definitions: Definition[]): KubeObject[] {
  const { systemNamespace, serviceAccount, namespaces } = installation;
  const labels = { [FUNCTION_LABEL]: name, [NAMESPACE_LABEL]: systemNamespace };
  return installation.accounts.flatMap(({ name: account, roles, certificateFiles }) => {
    // Outside the chart, an account also makes the webhooks' objects. As a pod, it gets nothing optional.
    const played = roles ?? (hasWebhooks(definitions) ? undefined : ROLES);
    const pod = played && { roles: played, servesWebhooks: played.includes('gateway') };
    const roleName = `${systemNamespace}:${account}-function:${name}`;
    const subjects = [{ kind: ServiceAccount.kind, name: account, namespace: systemNamespace }];
    return rbacOf(definitions, { systemNamespace, serviceAccount, namespaces, certificateFiles, pod })
      .filter(({ kind }) => kind !== ServiceAccount.kind)
      .map((object) => ({
        ...object,
        metadata: { ...object.metadata, name: roleName, labels },
        ...('roleRef' in object && {
          roleRef: { ...(object as RoleBinding).roleRef, name: roleName },
          subjects,
        }),
      }));
  });
}
