// Brings a cluster's nodes one move nearer to the spec: observe, plan, carry out. Nothing is kept between runs.
import { isDeepStrictEqual } from 'node:util';
import { type Context, isApiError, type ServiceClient, type StatefulSet, type Stored } from 'longshore';
import { ECK, ES } from '../names.ts';
import { Elasticsearch } from '../resource.ts';
import { changeCluster, isClusterStep, readCluster } from './api.ts';
import { changeObjects, observe, readObjects } from './kubernetes.ts';
import type { Cluster, Observation } from './observation.ts';
import { plan, type Plan, type Step, windDown } from './plan.ts';

export interface Target {
  /** The resource from which the sets and their configuration were rendered. */
  es: Stored<Elasticsearch>;
  /** Each with the replicas that it is to have in the end. Without them, a change under way is wound down. */
  sets?: StatefulSet[] | undefined;
  client: ServiceClient;
}

export interface Progress extends Pick<Plan, 'phase' | 'message'> {
  health: Cluster['health'] | 'unknown';
  /** Why no master answers. */
  unreachable: string | undefined;
  /** Elasticsearch sends no events, so a cluster is always looked at again. */
  requeueAfter: number;
}

const AFTER_STEP_MS = 100;
const POLL_MS = { ApplyingChanges: 3000, MigratingData: 5000, Stalled: 15_000, Ready: 30_000 };

/** What a run acts on. Other annotations may differ for good: the mirror never has the one of `kubectl apply`. */
function inputsOf({ metadata: { uid, generation, annotations = {} } }: Stored): object {
  const read = Object.entries(annotations).filter(([name]) => name.startsWith(ES) || name.startsWith(ECK));
  return { uid, generation, annotations: Object.fromEntries(read) };
}

/** Applies what needs no restart, such as a set's labels, and undoes edits by hand. As a rule, it sends nothing. */
function upkeep({ sets, desired, hasRemnants }: Observation): Step[] {
  return sets
    .filter((set) => !hasRemnants && !set.isChanging)
    .filter((set) => desired.some(({ name, digest }) => name === set.name && digest === set.digest))
    .map(({ name, replicas }) => ({ do: 'applySet', name, replicas }));
}

export async function orchestrate({ es, sets, client }: Target, ctx: Context): Promise<Progress> {
  const objects = await readObjects(es, sets ?? [], ctx);
  const cluster = objects.pods.length > 0 ? await readCluster(client, Date.now()) : 'no Pod exists';
  const report = (phase: Plan['phase'], message: string, hasActed = false): Progress => ({
    phase,
    message,
    health: typeof cluster === 'string' ? 'unknown' : cluster.health,
    unreachable: typeof cluster === 'string' ? cluster : undefined,
    requeueAfter: hasActed && !ctx.dryRun ? AFTER_STEP_MS : POLL_MS[phase],
  });
  // A scale-down may have been taken back while this run was reading.
  const live = await ctx.get(Elasticsearch, es.metadata.name, { live: true });
  if (!live || !isDeepStrictEqual(inputsOf(live), inputsOf(es)))
    return report('ApplyingChanges', 'The resource has just changed', true);

  const seen = { ...observe(objects, Date.now()), cluster };
  const { steps, phase, message } = sets ? plan(seen) : windDown(seen);
  try {
    for (const step of steps.length > 0 ? steps : upkeep(seen)) {
      if (isClusterStep(step)) await changeCluster(client, step, Date.now());
      else await changeObjects(step, { ...objects, es: live }, ctx);
    }
  } catch (error) {
    if (isApiError(error, 400, 403, 422))
      return report('Stalled', [message, error.message].filter(Boolean).join(': '));
    // The step rested on something that has changed since, so it is planned again.
    if (!isApiError(error, 409)) throw error;
  }
  return report(phase, message, steps.length > 0);
}
