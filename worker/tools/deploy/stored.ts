// Reads an installation's Functions and their bundles in the hub, with the user's own access. It runs none of their code.
import { isApiError } from '../../../infra/kube/errors.ts';
import { getObject, listAll } from '../../../infra/kube/reads.ts';
import type { KubeClient, Stored } from '../../../infra/kube/types.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import type { InstallationIdentity } from '../../manifests/admission.ts';
import type { Definition } from '../../manifests/crds.ts';
import { decodeDeclarations } from '../../manifests/declarations.ts';
import { type Bundle, bundleName, readBundle } from '../../model/bundle.ts';
import { DeployedFunction, type FunctionSpec, isFor } from '../../model/deployed.ts';
import { ConfigMap } from '../../sdk/builtin.ts';
import { matchesSelector } from '../../sdk/selector.ts';

export type HubAccess = InstallationIdentity & { client: KubeClient };

type Labels = Readonly<Record<string, string>>;

/** The hub's deployed functions, as far as they bear on a cluster's CRDs and permissions. */
export interface Deployed {
  /**
   * The definitions to list after `beside`, which are the image's. They cover every version that runs or that one
   * rollback would bring back. A CRD is that of the version which writes in a cluster with these labels.
   */
  definitionsFor(beside: readonly Definition[], labels?: Labels): Definition[];
  /** What could not be read. A caller that narrows permissions would take those of these functions away. */
  warnings: string[];
}

/** Sorted by name. A hub without the CRD has none. */
export async function readFunctions(hub: HubAccess): Promise<Stored<DeployedFunction>[]> {
  const all = await listAll(hub.client, { type: DeployedFunction, namespace: hub.systemNamespace }).catch(
    (error: unknown): Stored[] => {
      if (isApiError(error, 404)) return [];
      throw error;
    },
  );
  return all.filter((object) => isFor(object, hub.serviceAccount));
}

export async function fetchBundle({ client, systemNamespace }: HubAccess, digest: string): Promise<Bundle> {
  const key = { namespace: systemNamespace, name: bundleName(digest) };
  return readBundle(digest, await getObject(client, ConfigMap, key));
}

/** The versions that need permissions. The one whose CRDs count in a cluster with these labels comes first. */
export function versionsInUse({ current, candidate, history }: FunctionSpec, labels: Labels = {}): string[] {
  const writes = candidate?.mode === 'active' && matchesSelector(candidate.clusters ?? {}, labels);
  const running = writes ? [candidate.digest, current] : [current, candidate?.digest];
  return [...new Set([...running, history?.[0]].filter((digest) => digest !== undefined))];
}

export async function readDeployed(hub: HubAccess): Promise<Deployed> {
  const warnings: string[] = [];
  const functions = await readFunctions(hub).catch((error: unknown) => {
    if (!isApiError(error, 403)) throw error;
    warnings.push(
      `You may not read the Functions in ${hub.systemNamespace}, so any that are deployed get no permissions. ` +
        'An administrator gives them with `longshore cluster sync`',
    );
    return [];
  });
  const declarations = new Map<string, string>();
  const reads = functions.flatMap(({ metadata, spec }) =>
    versionsInUse(spec).map(async (digest) => {
      try {
        const bundle = await fetchBundle(hub, digest);
        decodeDeclarations(bundle.declarations);
        declarations.set(digest, bundle.declarations);
      } catch (error) {
        warnings.push(`A version of the function ${metadata.name} gets no permissions: ${messageOf(error)}`);
      }
    }),
  );
  await Promise.all(reads);
  return {
    warnings: warnings.sort(),
    definitionsFor(beside, labels) {
      const all = [...beside];
      for (const digest of functions.flatMap(({ spec }) => versionsInUse(spec, labels))) {
        const text = declarations.get(digest);
        if (text) all.push(...decodeDeclarations(text, all));
      }
      return all.slice(beside.length);
    },
  };
}
