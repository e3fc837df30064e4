// The last time of each schedule whose keys have all finished. It is the only thing about a schedule that a loss of Redis
// would take for good, so it is kept in the home cluster, where members need no permission for it.
//
// One ConfigMap holds it all, so that RBAC can name it. It has an entry for each controller in each cluster:
//
//   CONTROLLER.DIGEST: "until=TIME ID=TIME ID=TIME"
//
// A watcher patches only its own entries, and those that are past `until`. No watcher can tell otherwise that an entry is
// unused, since it may belong to one with other functions or clusters.
import { isApiError } from '../../infra/kube/errors.ts';
import type { ApiRequest } from '../../infra/kube/types.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import type { Runtime } from '../model/runtime.ts';
import { ConfigMap } from '../sdk/builtin.ts';
import { SCHEDULE_RECORD_NAME } from '../sdk/triggers.ts';

const TIMEOUT_MS = 10_000;
/** A fleet's clusters finish at about the same time, and etcd stores the whole ConfigMap for each write. */
const WRITE_INTERVAL_MS = 1000;
/** How long an entry is kept after its schedules should have renewed it. */
const OVERDUE_MS = 30 * 24 * 3_600_000;

/** Epoch milliseconds, by a schedule's id. */
export type ScheduleTimes = ReadonlyMap<string, number>;

function timesIn(entry = ''): Map<string, number> {
  const pairs = [...entry.matchAll(/(\w+)=(\S+)/g)].map(([, id, text]) => [id!, Date.parse(text!)] as const);
  return new Map(pairs.filter(([, time]) => time > 0));
}

/** A watcher has one, so that its clusters share their requests. */
export class ScheduleRecord {
  private reading: Promise<ConfigMap | undefined> | undefined;
  /** The entries that the next write is to set, or to remove if they are null. */
  private batch: { entries: Record<string, string | null>; written: Promise<void> } | undefined;
  private mayWrite = Promise.resolve();

  constructor(
    private readonly runtime: Runtime,
    private readonly namespace: string,
  ) {}

  /** The prefix tells apart two installations in one namespace. */
  keyOf(cluster: string, controller: string): string {
    return `${controller}.${hexDigest(this.runtime.redis.prefix, cluster).slice(0, 12)}`;
  }

  async read(key: string): Promise<ScheduleTimes> {
    const record = await (this.reading ??= this.get().finally(() => (this.reading = undefined)));
    const times = timesIn(record?.data?.[key]);
    times.delete('until');
    return times;
  }

  /** `renewsAt` is when the entry should next be written. */
  write(key: string, times: ScheduleTimes, renewsAt: number): Promise<void> {
    const all = [['until', renewsAt + OVERDUE_MS] as const, ...times];
    return this.change(key, all.map(([id, time]) => `${id}=${new Date(time).toISOString()}`).join(' '));
  }

  remove(key: string): Promise<void> {
    return this.change(key, null);
  }

  private change(key: string, entry: string | null): Promise<void> {
    if (!this.batch) {
      const entries = {};
      const written = this.mayWrite.then(() => {
        this.batch = undefined;
        return this.patch(entries);
      });
      this.batch = { entries, written };
      this.mayWrite = written.catch(() => {}).then(() => pause(WRITE_INTERVAL_MS));
    }
    this.batch.entries[key] = entry;
    return this.batch.written;
  }

  private async patch(entries: Record<string, string | null>): Promise<void> {
    const { data = {} } = (await this.get()) ?? (await this.create());
    const expired = Object.keys(data).filter((key) => (timesIn(data[key]).get('until') ?? 0) < Date.now());
    const body = { data: { ...Object.fromEntries(expired.map((key) => [key, null])), ...entries } };
    await this.request({ method: 'PATCH', patchType: 'merge', body });
  }

  private async get(): Promise<ConfigMap | undefined> {
    try {
      return await this.request({ method: 'GET' });
    } catch (error) {
      if (isApiError(error, 404)) return undefined;
      throw error;
    }
  }

  /** Unlike a POST, an apply can be limited to a name. It leaves the entries if another watcher has come first. */
  private create(): Promise<ConfigMap> {
    const body = ConfigMap.of({ metadata: { name: SCHEDULE_RECORD_NAME, namespace: this.namespace } });
    return this.request({ method: 'PATCH', patchType: 'apply', body });
  }

  private request(request: Omit<ApiRequest, 'type'>): Promise<ConfigMap> {
    return this.runtime.fleet.home.client.request({
      ...request,
      type: ConfigMap,
      namespace: this.namespace,
      name: SCHEDULE_RECORD_NAME,
      query: request.body ? { fieldManager: 'longshore' } : {},
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
  }
}
