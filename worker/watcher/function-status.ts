// Keeps the status of every Function: which version runs where, which cannot be loaded, and what clusters lack for
// them. It is an assignment in the home cluster, so one watcher writes at a time, and it writes only what has changed.
import { isDeepStrictEqual } from 'node:util';
import { isApiError } from '../../infra/kube/errors.ts';
import type { Stored } from '../../infra/kube/types.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { type Shortfall, Shortfalls } from '../manifests/shortfalls.ts';
import { type Member, refText } from '../model/cluster.ts';
import {
  clustersInStatus,
  DeployedFunction,
  LONGEST_MESSAGE,
  MOST_PROBLEMS,
  type ProblemStatus,
  shortDigest,
  type VersionStatus,
} from '../model/deployed.ts';
import { type Deployment, digestsToRun, shortfallText, standingsOf, versionsIn } from '../model/functions.ts';
import type { Runtime } from '../model/runtime.ts';
import { statusPatch } from '../reconcile/status.ts';
import type { ConditionInput } from '../sdk/context.ts';
import type { FunctionFault, WorkerReports } from '../store/membership/workers.ts';

const TICK_MS = 100;
/** A pass goes over every member, so it is this rare unless a spec waits for its first status. */
const PASS_MS = 2000;
/** For how long that first status waits for the clusters to say what they lack. */
const PATIENCE_MS = 2000;
/** And for the workers to say whether they can load it. One that has died says nothing. */
const WORKER_PATIENCE_MS = 8000;
const TIMEOUT_MS = 10_000;

/** The clusters of each sort, by a text that names the sort. */
class ClusterGroups {
  readonly byName = new Map<string, string[]>();

  add(name: string, { ref }: Member): void {
    if (!this.byName.has(name)) this.byName.set(name, []);
    this.byName.get(name)!.push(refText(ref));
  }
}

export class FunctionStatusWriter {
  private readonly shortfalls: Shortfalls;
  private readonly firstSeenAt = new WeakMap<Deployment, number>();
  /** The objects that it has written to, and whose next version the informer has yet to bring. */
  private readonly outdated = new WeakSet<Stored>();
  private logged = '';

  constructor(
    private readonly runtime: Runtime,
    private readonly workers: WorkerReports,
    private readonly signal: AbortSignal,
  ) {
    this.shortfalls = new Shortfalls(runtime.fleet, 'watcher', signal);
  }

  async run(): Promise<void> {
    const deployed = this.runtime.deployed!;
    let [passAt, seen] = [0, deployed.all];
    for (; !this.signal.aborted; await pause(TICK_MS, this.signal)) {
      if (seen === deployed.all && performance.now() < passAt) continue;
      seen = deployed.all;
      const isWaiting = await this.pass(seen).catch(() => false);
      passAt = performance.now() + (isWaiting ? 0 : PASS_MS);
    }
  }

  /** True if a status waits for answers. It throws if Redis fails, since the workers' faults are then unknown. */
  private async pass(deployments: readonly Deployment[]): Promise<boolean> {
    const workers = await this.workers.read();
    const faults = workers.flatMap(({ functionFaults = [] }) => functionFaults);
    let isWaiting = false;
    for (const deployment of deployments) {
      const object = this.runtime.deployed!.objectOf(deployment.name);
      if (!object || !isDeepStrictEqual(object.spec, deployment.spec)) continue;
      const own = faults.filter((fault) => fault.name === deployment.name);
      const { problems, isComplete } = this.problemsOf(deployment, object, own);
      if (!this.firstSeenAt.has(deployment)) this.firstSeenAt.set(deployment, performance.now());
      const age = performance.now() - this.firstSeenAt.get(deployment)!;
      const isLoading = workers.some(
        ({ triedVersions: tried }) =>
          tried && digestsToRun(deployment.spec).some((each) => !tried.includes(each)),
      );
      const isEarly = (!isComplete && age < PATIENCE_MS) || (isLoading && age < WORKER_PATIENCE_MS);
      if (isEarly || this.outdated.has(object)) isWaiting ||= isEarly;
      else await this.write(object, this.versionsOf(deployment, own), problems);
    }
    return isWaiting;
  }

  private versionsOf(deployment: Deployment, faults: FunctionFault[]): VersionStatus[] {
    const { fleet } = this.runtime;
    function errorOf(digest: string): string | undefined {
      const inWorkers = faults.filter((fault) => fault.digest === digest && fault.reason === 'LoadFailed');
      return (
        deployment.errors.get(digest) ?? inWorkers.map(({ message }) => `in a worker, ${message}`).sort()[0]
      );
    }
    return standingsOf(fleet, deployment, fleet.members(), errorOf).map(
      ({ digest, role, state, error, members }) => ({
        digest,
        role,
        state,
        error,
        ...clustersInStatus(members.map(({ ref }) => refText(ref))),
      }),
    );
  }

  /** Until every cluster has answered, as after a change of writer, the problems that the status has stay. */
  private problemsOf(
    deployment: Deployment,
    { status }: Stored<DeployedFunction>,
    faults: FunctionFault[],
  ): { problems: ProblemStatus[]; isComplete: boolean } {
    const { fleet } = this.runtime;
    const groups = new ClusterGroups();
    const unanswered = new Set<string>();
    for (const member of fleet.members()) {
      for (const version of versionsIn(deployment, member)) {
        const { digest } = version;
        const found = this.shortfalls.of(version, member);
        if (!found) unanswered.add(digest);
        const ofWorkers = faults.filter(
          (fault) =>
            member.client === fleet.home.client && fault.digest === digest && fault.reason !== 'LoadFailed',
        );
        for (const { reason, message } of [...(found ?? []), ...ofWorkers])
          groups.add(JSON.stringify({ reason, digest, message: message.slice(0, LONGEST_MESSAGE) }), member);
      }
    }
    const kept = status?.problems?.filter(({ digest }) => unanswered.has(digest)) ?? [];
    const problems = [...groups.byName]
      .map(([json, clusters]) => ({
        ...(JSON.parse(json) as Shortfall & { digest: string }),
        ...clustersInStatus(clusters),
      }))
      .filter(({ digest }) => !kept.some((problem) => problem.digest === digest));
    const textOf = ({ reason, message, digest }: ProblemStatus): string => `${reason} ${message} ${digest}`;
    const sorted = [...kept, ...problems].sort(
      (a, b) => b.count - a.count || (textOf(a) < textOf(b) ? -1 : 1),
    );
    return { problems: sorted.slice(0, MOST_PROBLEMS), isComplete: unanswered.size === 0 };
  }

  /** The write names the version that it was made from, so a writer that was frozen undoes nothing. */
  private async write(
    object: Stored<DeployedFunction>,
    versions: VersionStatus[],
    problems: ProblemStatus[],
  ): Promise<void> {
    const { fleet, log } = this.runtime;
    const { name, namespace, uid, resourceVersion, generation } = object.metadata;
    const conditions = [readyOf(versions, problems)];
    const status = statusPatch(object, {
      fields: { versions, problems },
      conditions,
      standard: true,
      generation,
    });
    if (!status || this.signal.aborted) return;
    try {
      const written = await fleet.home.client.request<Stored>({
        method: 'PATCH',
        patchType: 'merge',
        type: DeployedFunction,
        namespace,
        name,
        subresource: 'status',
        query: { fieldManager: 'longshore' },
        body: { metadata: { uid, resourceVersion }, status },
        signal: AbortSignal.timeout(TIMEOUT_MS),
      });
      if (written.metadata.resourceVersion !== resourceVersion) this.outdated.add(object);
      this.logged = '';
    } catch (error) {
      if (isApiError(error, 404, 409) || this.logged === messageOf(error)) return;
      this.logged = messageOf(error);
      log.warn({ function: name, error: this.logged }, "Cannot write a Function's status");
    }
  }
}

function readyOf(versions: VersionStatus[], [problem]: ProblemStatus[]): ConditionInput {
  const unready = (reason: string, message: string): ConditionInput => ({
    type: 'Ready',
    status: false,
    reason,
    message,
  });
  const failed = versions.find(({ error }) => error);
  if (failed) return unready('LoadFailed', `${shortDigest(failed.digest)} cannot be loaded: ${failed.error}`);
  if (!problem) return { type: 'Ready', status: true, reason: 'Running' };
  const { reason, count, clusters } = problem;
  const who = count === 1 ? `${clusters[0]} lacks` : `${count} clusters lack`;
  return unready(reason, `${who} ${shortfallText(problem)}`);
}
