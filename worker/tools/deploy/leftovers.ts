// Finds the objects that carry a deployed function's finalizers, which nothing removes once the function is gone. It
// reaches the members as `doctor` does: with their registered credentials, through the allow-list.
import { isApiError } from '../../../infra/kube/errors.ts';
import { Semaphore } from '../../../infra/primitives/limiters.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { openLog } from '../../manager/log.ts';
import { awaitFleet, openFleet } from '../../manager/runtime.ts';
import type { ClusterSettings } from '../../manager/settings/fleet.ts';
import { isController } from '../../manifests/crds.ts';
import { decodeDeclarations } from '../../manifests/declarations.ts';
import { type HubAccess, readVersion } from '../../manifests/stored-functions.ts';
import { scopesOf } from '../../model/catalog.ts';
import { type Cluster, refText } from '../../model/cluster.ts';
import { type DeployedFunction, digestsOf } from '../../model/deployed.ts';
import { finalizersOn } from '../../model/finalizers.ts';
import type { ObjectController } from '../../sdk/controller.ts';
import { kindId } from '../../sdk/declarations.ts';
import { readClusters } from '../onboarding/hub.ts';
import { describeObject } from '../output.ts';

const CLUSTERS_AT_ONCE = 16;
const CLUSTER_TIMEOUT_MS = 15_000;

export interface Leftover {
  cluster: string;
  object: string;
  finalizer: string;
}

export interface Leftovers {
  found: Leftover[];
  /** What was not searched, and why. */
  gaps: string[];
}

export async function findLeftovers(
  hub: HubAccess,
  { spec }: DeployedFunction,
  settings: ClusterSettings,
): Promise<Leftovers> {
  const result: Leftovers = { found: [], gaps: [] };
  const controllers: ObjectController[] = [];
  for (const digest of digestsOf(spec)) {
    const { declarations, damage } = await readVersion(hub, digest);
    if (damage) result.gaps.push(`one version, since ${damage}`);
    for (const each of declarations ? decodeDeclarations(declarations).filter(isController) : [])
      if (each.for && 'finalize' in each) controllers.push(each);
  }
  if (controllers.length === 0) return result;

  const known = (await readClusters(hub)).filter(({ id, isHub }) => id && !isHub);
  const registered = known.filter(({ source }) => source !== 'kubeconfig');
  const fleetSettings = {
    hub: registered.length > 0,
    allContexts: registered.length < known.length,
    ...(registered.length > 0 && {
      clusterSources: [
        ...new Set(registered.map(({ source }) => source)),
      ] as ClusterSettings['clusterSources'],
      tenants: [...new Set(registered.map(({ ref }) => ref.tenant))],
    }),
  };
  const log = await openLog({ logLevel: 'error', logFormat: 'json' });
  const fleet = await openFleet(
    { ...settings, serviceAccount: hub.serviceAccount, ...fleetSettings },
    { controllers: [], log, isBrief: true },
  );
  try {
    await awaitFleet(fleet).catch((error: unknown) => result.gaps.push(`the members: ${messageOf(error)}`));
    const registrations = new Map(fleet.registrations().map((each) => [refText(each.ref), each]));
    const semaphore = new Semaphore(CLUSTERS_AT_ONCE);
    async function search(name: string, cluster: Cluster | undefined): Promise<void> {
      await semaphore.acquire();
      try {
        if (!cluster) throw new Error(registrations.get(name)?.problem ?? 'it cannot be reached from here');
        result.found.push(...(await leftoversIn({ ...cluster, name }, controllers)));
      } catch (error) {
        result.gaps.push(`${name}: ${messageOf(error)}`);
      } finally {
        semaphore.release();
      }
    }
    await Promise.all([
      search(fleet.home.name, fleet.home),
      ...known.map(({ ref }) => search(refText(ref), registrations.get(refText(ref))?.member)),
    ]);
  } finally {
    await fleet.close();
  }
  result.found.sort((a, b) => a.cluster.localeCompare(b.cluster, 'en'));
  return result;
}

async function leftoversIn(cluster: Cluster, controllers: ObjectController[]): Promise<Leftover[]> {
  const signal = AbortSignal.timeout(CLUSTER_TIMEOUT_MS);
  const found = new Map<string, Leftover>();
  // The versions of a controller mostly agree, and each kind is listed once.
  for (const [, type] of new Map(controllers.map((each) => [kindId(each.for), each.for]))) {
    const finalizing = controllers.filter((each) => kindId(each.for) === kindId(type));
    for (const namespace of scopesOf(cluster, type)) {
      try {
        for await (const { items } of cluster.client.list({ type, namespace, metadataOnly: true, signal })) {
          for (const item of items) {
            const object = describeObject(item);
            for (const finalizer of finalizing.flatMap((each) => finalizersOn(each, item)))
              found.set(`${object} ${finalizer}`, { cluster: cluster.name, object, finalizer });
          }
        }
      } catch (error) {
        if (!isApiError(error, 404)) throw error;
      }
    }
  }
  return [...found.values()];
}
