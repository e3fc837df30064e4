import type { ApiRequest, Stored } from '../../infra/kube/types.ts';
import type { Fleet, Member } from '../model/cluster.ts';
import { displayKey, keyText } from '../model/key.ts';
import type { ShownWrite } from '../model/writes.ts';
import type { Log } from '../sdk/context.ts';
import { ClusterUnavailableError } from '../sdk/errors.ts';
import { pretendedResult } from './withheld.ts';
import { describeEvent, describeWrite, WriteLog } from './write-log.ts';
import { type MirroredCluster, type WriteFence, WriteTrail } from './write-trail.ts';
import type { Send } from './writer.ts';

export interface RunWritesSetup {
  cluster: MirroredCluster;
  fleet: Fleet;
  lock: WriteFence;
  log: Log;
}

/**
 * The only way out for a run's writes: each is sent under the lock, or withheld and shown. A change to the mode of
 * the run's own cluster interrupts the lock, so that mode is read once.
 */
export class RunWrites {
  readonly trail: WriteTrail;
  readonly all = new WriteLog();
  /** What was withheld because another cluster is observe-only, by that cluster's id. */
  readonly visits = new Map<string, WriteLog>();
  readonly dryRun: boolean;
  withheld = 0;

  constructor(private readonly setup: RunWritesSetup) {
    this.dryRun = setup.cluster.mode === 'observe';
    this.trail = new WriteTrail(setup.cluster, setup.lock);
  }

  sender(signal: AbortSignal): Send {
    const send = this.trail.sender(signal);
    return async (request, current) => {
      const write = describeWrite(request, current);
      if (this.dryRun) {
        this.withhold(write, signal);
        return pretendedResult(request, current);
      }
      const result = await send(request, current);
      this.all.add(write);
      return result;
    };
  }

  senderTo(target: Member, signal: AbortSignal): Send {
    const { fleet, lock } = this.setup;
    return async (request, current) => {
      const described = describeWrite(request, current);
      const write = { ...described, cluster: target.ref.name };
      if (this.dryRun || target.mode === 'observe') {
        this.withhold({ ...write, withheld: true }, signal);
        if (!this.dryRun && !this.visits.has(target.id)) this.visits.set(target.id, new WriteLog());
        this.visits.get(target.id)?.add(described);
        return pretendedResult(request, current);
      }
      const beforeSend = (): void => {
        lock.check();
        signal.throwIfAborted();
        request.beforeSend?.();
        if (fleet.member(target.id)?.mode === 'active') return;
        throw new ClusterUnavailableError('Paused', `The cluster ${target.ref.name} takes no writes now`);
      };
      const result = await target.client.request({ ...request, signal, beforeSend });
      this.all.add(write);
      return result;
    };
  }

  async event(request: ApiRequest, regarding: Stored): Promise<void> {
    const { cluster, lock } = this.setup;
    if (this.dryRun) return this.withhold(describeEvent(regarding), lock.signal);
    await cluster.client.request({ ...request, signal: lock.signal, beforeSend: () => lock.check() });
    this.all.add(describeEvent(regarding));
  }

  private withhold(write: ShownWrite, signal: AbortSignal): void {
    this.setup.lock.check();
    signal.throwIfAborted();
    const { action, kind, fields, cluster } = write;
    const verb =
      { status: 'update the status of', event: 'record an Event about' }[action as string] ?? action;
    const where = cluster === undefined ? '' : ` in ${cluster}`;
    this.setup.log.info({ fields }, `would ${verb} ${kind} ${displayKey(keyText(write))}${where}`);
    this.withheld++;
    this.all.add(write);
  }
}
