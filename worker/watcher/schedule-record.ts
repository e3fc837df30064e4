// The last time of each schedule whose keys have all finished, for one controller in one cluster. It is the only thing
// about a schedule that a loss of Redis would take for good, so it is kept in a ConfigMap. That is in the system
// namespace of the home cluster, so members need no permission for it.
import { isApiError } from '../../infra/kube/errors.ts';
import type { ApiRequest } from '../../infra/kube/types.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import { unlessAborted } from '../../infra/primitives/waiting.ts';
import type { Runtime } from '../model/runtime.ts';
import { ConfigMap } from '../sdk/builtin.ts';

const LABEL = 'longshore.dev/schedules-of';
const TIMEOUT_MS = 10_000;

/** Epoch milliseconds, by a schedule's id. */
export type ScheduleTimes = ReadonlyMap<string, number>;

export class ScheduleRecord {
  private readonly name: string;

  constructor(
    private readonly runtime: Runtime,
    private readonly namespace: string,
    private readonly cluster: string,
    private readonly controller: string,
  ) {
    // The prefix tells apart two installations in one namespace.
    this.name = `longshore-schedules-${controller}-${hexDigest(runtime.redis.prefix, cluster).slice(0, 12)}`;
  }

  async read(signal: AbortSignal): Promise<ScheduleTimes> {
    try {
      const { data = {} } = await this.request({ method: 'GET' }, signal);
      const times = Object.entries(data).map(([id, text]): [string, number] => [id, Date.parse(text)]);
      return new Map(times.filter(([, time]) => time > 0));
    } catch (error) {
      if (isApiError(error, 404)) return new Map();
      throw error;
    }
  }

  async write(times: ScheduleTimes, signal: AbortSignal): Promise<void> {
    const { name, namespace, controller, cluster } = this;
    const annotations = { 'longshore.dev/cluster': cluster };
    const body = ConfigMap.of({
      metadata: { name, namespace, labels: { [LABEL]: controller }, annotations },
      data: Object.fromEntries([...times].map(([id, time]) => [id, new Date(time).toISOString()])),
    });
    const query = { fieldManager: 'longshore', force: 'true' };
    await this.request({ method: 'PATCH', patchType: 'apply', query, body }, signal);
  }

  private request(request: Omit<ApiRequest, 'type'>, stop: AbortSignal): Promise<ConfigMap> {
    const { name, namespace, runtime } = this;
    const sent = runtime.fleet.home.client.request({
      ...request,
      type: ConfigMap,
      namespace,
      name,
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    return unlessAborted(sent, stop);
  }
}
