import { messageOf } from '../../../infra/telemetry/message.ts';
import { newRegistrationSchema } from '../../fleet/cluster-secret.ts';
import { type Mode, type Registration, type Registry, RegistryError } from '../../model/cluster.ts';
import { describeClusters } from './cluster-views.ts';
import type { FleetData } from './fleet-data.ts';
import { Refusal } from './refusal.ts';
import { ClusterPath, ScopeQuery } from './requests.ts';
import { route, type Route } from './route.ts';
import { Cluster, ClusterList } from './schemas.ts';

export const CLUSTER_PATH = '/clusters/{tenant}/{cluster}';

const MODES: [action: string, mode: Mode, summary: string][] = [
  ['pause', 'paused', 'Run nothing in a cluster'],
  ['resume', 'active', 'Run the functions in a cluster, and send their writes'],
  ['observe', 'observe', 'Run the functions in a cluster, and show their writes without sending them'],
];

export function clusterRoutes(data: FleetData): Route[] {
  async function describe(registration: Registration): Promise<Cluster> {
    return (await describeClusters(data, [registration])).items[0]!;
  }

  async function inHub<Result>(
    action: string,
    change: (registry: Registry) => Promise<Result>,
  ): Promise<Result> {
    const { fleet, log } = data.runtime;
    if (!fleet.registry) {
      throw new Refusal(
        'conflict',
        `To ${action} a cluster, Longshore needs a hub in which to record it: start every role with --hub`,
      );
    }
    try {
      return await change(fleet.registry);
    } catch (error) {
      if (error instanceof RegistryError) throw error;
      log.error({ cause: messageOf(error) }, `The hub did not ${action} a cluster`);
      throw new Refusal('unavailable', "The hub did not confirm the change. Longshore's log has the cause");
    }
  }

  return [
    route({
      id: 'listClusters',
      method: 'get',
      path: '/clusters',
      summary: 'List clusters, with their health',
      access: 'get',
      query: ScopeQuery,
      answer: ClusterList,
      handle: ({ clusters }) => describeClusters(data, clusters),
    }),
    route({
      id: 'registerCluster',
      method: 'post',
      path: '/clusters',
      summary: 'Register a cluster',
      access: 'create',
      body: newRegistrationSchema,
      answer: Cluster,
      status: 201,
      target: ({ body: { tenant, name, mode, profile, grants } }) => ({
        tenant,
        cluster: name,
        mode,
        profile,
        grants,
      }),
      handle: async ({ body }) => describe(await inHub('register', (hub) => hub.register(body))),
    }),
    route({
      id: 'getCluster',
      method: 'get',
      path: CLUSTER_PATH,
      summary: 'Show a cluster',
      access: 'get',
      params: ClusterPath,
      answer: Cluster,
      handle: ({ clusters }) => describe(clusters[0]!),
    }),
    route({
      id: 'removeCluster',
      method: 'delete',
      path: CLUSTER_PATH,
      summary: 'Remove a registration. Nothing is deleted in the cluster',
      access: 'delete',
      params: ClusterPath,
      status: 204,
      handle: ({ clusters }) => inHub('remove', (hub) => hub.remove(clusters[0]!.ref)),
    }),
    ...MODES.map(([action, mode, summary]) =>
      route({
        id: `${action}Cluster`,
        method: 'post',
        path: `${CLUSTER_PATH}/${action}`,
        summary,
        access: 'pause',
        params: ClusterPath,
        answer: Cluster,
        handle: async ({ clusters }) =>
          describe(await inHub(action, (hub) => hub.setMode(clusters[0]!.ref, mode))),
      }),
    ),
  ];
}
