// The worker of a sandbox. It is the real pool, until a crash test gives it a `Script`. Then it notes each write of a
// run on its way to the cluster's client, and can refuse it, lose its answer, or end the run as a dead worker would.
import { AsyncLocalStorage } from 'node:async_hooks';
import { ApiError, ServiceUnavailableError } from '../../infra/kube/errors.ts';
import { RepairBackoff } from '../../infra/kube/repairs.ts';
import type {
  ApiRequest,
  KubeClient,
  ObjectMeta,
  ServiceAnswer,
  ServiceCall,
  ServiceTarget,
} from '../../infra/kube/types.ts';
import { ConnectionError } from '../../infra/net/errors.ts';
import { fieldOf } from '../../infra/primitives/json.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import { displayKey, keyText } from '../model/key.ts';
import type { Runtime } from '../model/runtime.ts';
import { ClusterWorker, type KeyRun } from '../pool/cluster-worker.ts';
import { untouched } from '../pool/ending.ts';
import { Pool, type PoolOptions } from '../pool/pool.ts';
import type { SecretValues } from '../reconcile/secrets.ts';
import { isReview, type WriteRequest } from '../reconcile/sender.ts';
import type { Controller } from '../sdk/controller.ts';
import type { StoredCluster } from '../store/store.ts';
import type { RunEnding } from '../store/workqueue/workqueue.ts';

const VERBS = { POST: 'create', PUT: 'update', PATCH: 'patch', DELETE: 'delete', GET: 'get' };
const NOTHING_LEFT: RunEnding = { expectations: [], ownWrites: [], carried: '', enqueue: [] };
const POLL_MS = 20;
const REFUSED = 'The crash test refused this write';
const LOST = 'The crash test lost the answer to this write';

/** How a run learns that its write was refused, and that the answer was lost. */
interface Symptoms<T> {
  refused(): Promise<T>;
  lost(): Error;
}

const OF_API_SERVER: Symptoms<never> = {
  refused: () => Promise.reject(new ApiError(500, 'InternalError', REFUSED)),
  lost: () => new ConnectionError('broken', LOST),
};
const OF_SERVICE: Symptoms<ServiceAnswer> = {
  refused: async () => ({ status: 500, text: REFUSED }),
  lost: () => new ServiceUnavailableError('NoAnswer', LOST),
};

export type WriteFault = 'cut-off' | 'refused' | 'lost-answer';

export interface Write {
  run: KeyRun;
  /** Such as `web shop/site: patch the status of Site shop/site`. */
  text: string;
  /** The same without the key and the object's name, which may be generated. */
  sort: string;
}

/** What happens to the runs of one replay. */
export interface Script {
  /** Is told of the Secrets and tokens that runs send and get back. */
  secrets: SecretValues;
  /** False ends the run at once, and has Redis forget all that it holds of the key. */
  begin(run: KeyRun): boolean;
  /** Asked as a write is about to be sent, and again once it has landed. */
  faultOf(write: Write, hasLanded: boolean): WriteFault | undefined;
  /** Resolves once the mirror shows what has landed. */
  mirrored(): Promise<void>;
}

interface ScriptedRun {
  run: KeyRun;
  script: Script;
  /** A run's writes go one at a time, so that a fault can fall between any two. */
  lastWrite: Promise<unknown>;
  die(): void;
}

/** The backoff would hide a fight between writers for as long as a replay lasts, and count across replays. */
class NoRepairBackoff extends RepairBackoff {
  override admit(): () => void {
    return () => {};
  }
}

export class Supervisor extends Pool {
  isHolding = false;
  private script: Script | undefined;
  private readonly current = new AsyncLocalStorage<ScriptedRun>();
  private readonly running = new Set<KeyRun>();
  /** Each rejects the write at which a dead run's function still waits. */
  private readonly corpses: ((reason: Error) => void)[] = [];

  constructor(runtime: Runtime, options: PoolOptions) {
    super(runtime, options);
    for (const { client, name } of runtime.fleet.members()) {
      this.intercept(client, client === runtime.fleet.home.client ? '' : ` in ${name}`);
    }
  }

  /** Ends what is left of the last script's runs. Without a script, runs are left alone. */
  play(script: Script | undefined): void {
    this.script = script;
    this.deps.repairs = script ? new NoRepairBackoff() : new RepairBackoff();
    for (const { lock } of this.running) lock.interrupt('the replay has ended');
    for (const reject of this.corpses.splice(0)) reject(new Error('The replay has ended'));
    this.hold(false);
    if (!script) this.current.disable();
  }

  /** While it holds, no run begins, as when every worker is down or busy. */
  hold(isHolding: boolean): void {
    const isReleased = this.isHolding && !isHolding;
    this.isHolding = isHolding;
    if (isReleased) for (const { id } of this.deps.fleet.members()) this.deps.sweeper.reconsider(id);
  }

  protected override newWorker(cluster: StoredCluster): ClusterWorker {
    const isHolding = (): boolean => this.isHolding;
    const supervise = this.supervise.bind(this);
    return new (class extends ClusterWorker {
      override async admits(controller: Controller): Promise<boolean> {
        return (await super.admits(controller)) && !isHolding();
      }
      override run(run: KeyRun): Promise<RunEnding> {
        return supervise(run, () => super.run(run));
      }
    })(this.deps, cluster);
  }

  private async supervise(run: KeyRun, work: () => Promise<RunEnding>): Promise<RunEnding> {
    const { script } = this;
    const { lock, cluster, controller, begun } = run;
    if (!script) return work();
    if (!script.begin(run)) {
      if (controller.findings) await cluster.findings.publish(lock.held, 'withdraw');
      return NOTHING_LEFT;
    }
    this.running.add(run);
    const ending = await new Promise<RunEnding | void>((resolve, reject) => {
      const scripted = { run, script, lastWrite: Promise.resolve(), die: resolve };
      this.current.run(scripted, work).then(resolve, reject);
    }).finally(() => this.running.delete(run));
    if (ending) return ending;

    // This stops the run's programs and frees its leases. The key then returns as it would once its lock had run out:
    // with nothing of this run in Redis, and with the mirror up to date.
    lock.interrupt('the worker died');
    while (lock.leases.size > 0) await pause(POLL_MS);
    await script.mirrored();
    return { ...untouched(begun), unrunCause: 'lost-lock' };
  }

  private intercept(client: KubeClient, where: string): void {
    const original = client.request.bind(client);
    client.request = <T>(given: ApiRequest): Promise<T> => {
      const scripted = this.scriptedRun();
      if (!given.beforeSend || !scripted) return original<T>(given);
      // Only a run's writer sets a fence.
      const request = given as WriteRequest;
      const { secrets } = scripted.script;
      secrets.note(request.type, request.effect ?? request.body);
      const send = async (): Promise<T> => secrets.note(request.type, await original<T>(request));
      if (!isStored(request)) return send();
      const write = describe(scripted.run, request, where);
      return inTurn(scripted, given.beforeSend, () => this.disturb<T>(scripted, write, send, OF_API_SERVER));
    };

    const connectService = client.connectService.bind(client);
    client.connectService = async (target, closed) => {
      const connection = await connectService(target, closed);
      return {
        request: (call) => {
          const scripted = this.scriptedRun();
          const send = (): Promise<ServiceAnswer> => connection.request(call);
          if (!call.beforeSend || !scripted) return send();
          const write = describeCall(scripted.run, target, call, where);
          return inTurn(scripted, call.beforeSend, () => this.disturb(scripted, write, send, OF_SERVICE));
        },
      };
    };
  }

  /** A later run may have inherited the context of one whose replay is over. */
  private scriptedRun(): ScriptedRun | undefined {
    const scripted = this.current.getStore();
    return scripted?.script === this.script ? scripted : undefined;
  }

  private async disturb<T>(
    scripted: ScriptedRun,
    write: Write,
    send: () => Promise<T>,
    symptoms: Symptoms<T>,
  ): Promise<T> {
    const { script } = scripted;
    if (script.faultOf(write, false)) return symptoms.refused();
    const result = await send();
    const fault = script.faultOf(write, true);
    if (!fault) return result;
    if (fault === 'lost-answer') {
      await script.mirrored();
      throw symptoms.lost();
    }
    scripted.die();
    // An error would run the function's `catch` and `finally`, which a crash does not.
    return new Promise((_, reject) => this.corpses.push(reject));
  }
}

function inTurn<T>(scripted: ScriptedRun, fence: () => unknown, write: () => Promise<T>): Promise<T> {
  const sent = scripted.lastWrite.then(() => {
    fence();
    return write();
  });
  scripted.lastWrite = sent.catch(() => {});
  return sent;
}

/** A request that stores nothing is like a read. An Event fails no run and comes last, so a fault there shows nothing. */
function isStored(request: WriteRequest): boolean {
  const { type, query } = request;
  return !isReview(request) && !type.unstored && !query?.dryRun && type.kind !== 'Event';
}

function describeCall(
  run: KeyRun,
  service: ServiceTarget,
  { method, path }: ServiceCall,
  where: string,
): Write {
  const { controller, key } = run.lock.held;
  const request = `${method} ${path.split('?')[0]} of Service ${displayKey(keyText(service))}`;
  const text = `${controller} ${displayKey(key)}: ${request}${where}`;
  return { run, text, sort: `${controller}: ${method} of a Service${where}` };
}

function describe(run: KeyRun, request: ApiRequest, where: string): Write {
  const { method, patchType, subresource, type, namespace, body } = request;
  const metadata = fieldOf(body, 'metadata') as Partial<ObjectMeta> | undefined;
  // A name is yet to be generated, or the write is to a whole collection.
  const name = request.name || metadata?.name || `${metadata?.generateName ?? ''}*`;
  const verb = patchType === 'apply' ? 'apply' : VERBS[method];
  const part = subresource ?? (patchType === 'merge' && metadata?.finalizers ? 'finalizers' : '');
  const action = `${verb} ${part && `the ${part} of `}${type.kind}`;
  const { controller, key } = run.lock.held;
  const object = displayKey(keyText({ namespace, name }));
  const text = `${controller} ${displayKey(key)}: ${action} ${object}${where}`;
  return { run, text, sort: `${controller}: ${action}${where}` };
}
