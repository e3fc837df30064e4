// Reads an installation's Functions and their bundles in the hub. It runs none of their code.
import { isApiError } from '../../infra/kube/errors.ts';
import { getObject, listAll, unlessForbidden } from '../../infra/kube/reads.ts';
import type { KubeClient, Stored } from '../../infra/kube/types.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { InstallationIdentity } from './admission.ts';
import type { Definition } from './crds.ts';
import { decodeDeclarations } from './declarations.ts';
import { bundleName, readBundle } from '../model/bundle.ts';
import { DeployedFunction, type FunctionSpec } from '../model/deployed.ts';
import { ConfigMap } from '../sdk/builtin.ts';
import { matchesSelector, selectorProblem } from '../sdk/selector.ts';

export type HubAccess = InstallationIdentity & { client: KubeClient };

type Labels = Readonly<Record<string, string>>;

/** A version as the hub has it. Without `declarations`, `damage` says why it is unusable. */
export type StoredVersion =
  | { configMap: ConfigMap; declarations: string; damage?: undefined }
  | { configMap?: undefined; declarations?: undefined; damage: string };

/** The hub's deployed functions, as far as they bear on a cluster's CRDs and permissions. */
export interface Deployed {
  /**
   * The definitions to list after `beside`, which are the image's. They cover every version that runs or that one
   * rollback would bring back. A CRD is that of the version which writes in a cluster with these labels.
   * `isWanted` chooses among the functions by name.
   */
  definitionsFor(
    beside: readonly Definition[],
    labels?: Labels,
    isWanted?: (name: string) => boolean,
  ): Definition[];
  /** What could not be read. A caller that narrows permissions would take those of these functions away. */
  warnings: string[];
}

/** Those of every installation in the system namespace, sorted by name. A hub without the CRD has none. */
export async function readFunctions(
  client: KubeClient,
  namespace: string,
): Promise<Stored<DeployedFunction>[]> {
  try {
    return (await listAll(client, { type: DeployedFunction, namespace })) as Stored<DeployedFunction>[];
  } catch (error) {
    if (isApiError(error, 404)) return [];
    throw error;
  }
}

export async function readVersion(
  { client, systemNamespace }: HubAccess,
  digest: string,
): Promise<StoredVersion> {
  return versionIn(
    await getObject(client, ConfigMap, { namespace: systemNamespace, name: bundleName(digest) }),
    digest,
  );
}

export function versionIn(configMap: ConfigMap | undefined, digest: string): StoredVersion {
  try {
    const { declarations } = readBundle(digest, configMap);
    decodeDeclarations(declarations);
    return { configMap: configMap!, declarations };
  } catch (error) {
    return { damage: messageOf(error) };
  }
}

/** Whether the candidate takes the current version's place in a cluster with these labels. */
export function candidateWrites({ candidate }: FunctionSpec, labels: Labels | undefined): boolean {
  const { mode, clusters = {} } = candidate ?? {};
  return mode === 'active' && !selectorProblem(clusters) && matchesSelector(clusters, labels);
}

/** The versions that need permissions. The one whose CRDs count in a cluster with these labels comes first. */
export function versionsInUse(spec: FunctionSpec, labels?: Labels): string[] {
  const running = [spec.current, spec.candidate?.digest];
  if (candidateWrites(spec, labels)) running.reverse();
  return [...new Set([...running, spec.history?.[0]].filter((digest) => digest !== undefined))];
}

export async function readDeployed(hub: HubAccess): Promise<Deployed> {
  const warnings: string[] = [];
  const all = await readFunctions(hub.client, hub.systemNamespace).catch(unlessForbidden);
  const functions = all?.filter(({ spec }) => spec.installation === hub.serviceAccount) ?? [];
  if (!all) {
    warnings.push(
      `You may not read the Functions in ${hub.systemNamespace}, so any that are deployed get no permissions. ` +
        'An administrator gives them with `longshore cluster sync`',
    );
  } else if (all[0] && functions.length === 0) {
    const { installation } = all[0].spec;
    warnings.push(`The deployed functions get no permissions without --service-account ${installation}`);
  }
  const declarations = new Map<string, string>();
  const reads = functions.flatMap(({ metadata, spec }) =>
    versionsInUse(spec).map(async (digest) => {
      const version = await readVersion(hub, digest).catch(unlessForbidden);
      if (version?.declarations) return void declarations.set(digest, version.declarations);
      const cause = version?.damage ?? 'you may not read its bundle';
      warnings.push(`A version of the function ${metadata.name} gets no permissions: ${cause}`);
    }),
  );
  await Promise.all(reads);
  return {
    warnings: warnings.sort(),
    definitionsFor(beside, labels, isWanted = () => true) {
      const wanted = functions.filter(({ metadata }) => isWanted(metadata.name));
      const listed = [...beside];
      for (const digest of wanted.flatMap(({ spec }) => versionsInUse(spec, labels))) {
        const text = declarations.get(digest);
        if (text) listed.push(...decodeDeclarations(text, listed));
      }
      return listed.slice(beside.length);
    },
  };
}
