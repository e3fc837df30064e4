import { requestCause } from '../../model/cause.ts';
import type { Member, Registration } from '../../model/cluster.ts';
import { displayKey } from '../../model/key.ts';
import { sumOf } from './cluster-views.ts';
import type { FleetData } from './fleet-data.ts';
import { lookUpKey } from './key-routes.ts';
import { lanesOf, onlyMember } from './lanes.ts';
import { Refusal } from './refusal.ts';
import { Requeue } from './requests.ts';
import { route, type Route } from './route.ts';
import { Requeued } from './schemas.ts';

/** Made-up keys stay in Redis while their cluster is paused, and Redis is every tenant's. */
const MOST_PENDING_FOR_UNKNOWN_KEY = 1000;

export function requeueRoutes(data: FleetData): Route[] {
  return [
    route({
      id: 'requeue',
      method: 'post',
      path: '/requeue',
      summary: 'Run keys again: one, all of a controller or a cluster, or those that fail',
      access: 'requeue',
      body: Requeue,
      answer: Requeued,
      status: 202,
      handle: ({ body, clusters, caller }) =>
        data.use(() => requeue(data, clusters, body, requestCause(caller.user))),
    }),
  ];
}

async function requeue(
  data: FleetData,
  clusters: Registration[],
  request: Requeue,
  cause: string,
): Promise<Requeued> {
  const { cluster, controller, namespace, name, failing } = request;
  if (cluster !== undefined) onlyMember(clusters);
  const lanes = lanesOf(data, clusters, controller);
  const members = [...new Set(lanes.map(({ member }) => member))];

  if (failing) {
    const counts = await Promise.all(
      members.map((member) => data.stored(member).requeueFailing(controller, cause)),
    );
    const touched = members.filter((_member, index) => counts[index]! > 0);
    return resultOf(touched, { keys: counts.reduce((sum, count) => sum + count, 0) });
  }
  if (name === undefined) {
    for (const member of members) await data.stored(member).requeueAll(controller);
    return resultOf(members, { controllers: lanes.length });
  }

  const { member, key, report } = await lookUpKey(data, clusters, {
    controller: controller!,
    namespace,
    name,
  });
  if (!report.exists && report.state === 'idle' && !report.failure) {
    if (report.exists === false)
      throw new Refusal('missing', `${controller} has no object ${JSON.stringify(displayKey(key))}`);
    if (sumOf((await data.health(member)).lanes).pending >= MOST_PENDING_FOR_UNKNOWN_KEY) {
      throw new Refusal('too-many', `Over ${MOST_PENDING_FOR_UNKNOWN_KEY} keys wait in that cluster already`);
    }
  }
  await data.stored(member).requeue(report.controller, key, cause);
  return resultOf(members, { keys: 1 });
}

function resultOf(members: Member[], { keys = 0, controllers = 0 }: Partial<Requeued>): Requeued {
  return {
    clusters: members.length,
    keys,
    controllers,
    paused: members.filter(({ mode }) => mode === 'paused').length,
  };
}
