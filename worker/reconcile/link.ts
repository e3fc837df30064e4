import { isApiError, LoginError } from '../../infra/kube/errors.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { ClusterUnavailableError } from '../sdk/errors.ts';

/** Makes one call. `onProgress` gives it the whole time again, as for the next page of a list. */
type Call<T> = (signal: AbortSignal, onProgress: () => void) => Promise<T>;

/** One run's calls to one other cluster. A cluster that hangs costs the run its timeout once, and no more. */
export class Link {
  private silence: ClusterUnavailableError | undefined;

  /** The owner aborts `inFlight` with the run: one listener serves any number of clusters. */
  constructor(
    private readonly cluster: string,
    private readonly timeout: number,
    private readonly run: AbortSignal,
    private readonly inFlight: Set<AbortController>,
  ) {}

  async call<T>(call: Call<T>): Promise<T> {
    this.run.throwIfAborted();
    if (this.silence) throw this.silence;
    const abort = new AbortController();
    const timer = setTimeout(() => {
      const message = `The cluster ${this.cluster} did not answer within ${this.timeout / 1000} s`;
      abort.abort((this.silence ??= new ClusterUnavailableError('Unreachable', message)));
    }, this.timeout);
    this.inFlight.add(abort);
    try {
      return await call(abort.signal, () => timer.refresh());
    } catch (cause) {
      abort.signal.throwIfAborted();
      if (isApiError(cause) || cause instanceof ClusterUnavailableError || cause instanceof TypeError)
        throw cause;
      // The message may reach a tenant, and what the operator's plugin printed is not theirs to read.
      const reason = cause instanceof LoginError ? 'its login failed' : messageOf(cause);
      const message = `The cluster ${this.cluster} cannot be reached: ${reason}`;
      throw new ClusterUnavailableError('Unreachable', message, { cause });
    } finally {
      clearTimeout(timer);
      this.inFlight.delete(abort);
    }
  }
}
