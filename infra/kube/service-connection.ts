// HTTP to a Service, over one port-forward to one of its Pods, with any TLS end to end. Requests go one at a time, so
// they reach the same Pod in their order. When the connection fails, the Pods are looked up anew and tried in turn:
// for a read after any failure, and for a write only while no Pod can have got it.
import { once } from 'node:events';
import { isIP, type Socket } from 'node:net';
import { checkServerIdentity, connect as connectTls } from 'node:tls';
import type { ByteBudget } from '../net/byte-budget.ts';
import { ConnectionError, describeCause } from '../net/errors.ts';
import type { HttpResponse } from '../net/exchange.ts';
import { RequestPool } from '../net/request-pool.ts';
import { secureContextOf } from '../net/trust.ts';
import { Semaphore } from '../primitives/limiters.ts';
import { Cancellation, onAbort, type Signal, unlessAborted } from '../primitives/waiting.ts';
import { ApiError, isApiError, LoginError, ServiceUnavailableError } from './errors.ts';
import type { PortForward } from './port-forward.ts';
import { type Endpoint, findEndpoints } from './service-endpoints.ts';
import type { KubeClient, ServiceAnswer, ServiceCall, ServiceConnection, ServiceTarget } from './types.ts';

/** For the tunnel and TLS together. A Pod stays ready for a minute after its node has died. */
const CONNECT_MS = 10_000;

/** What a connection needs of its cluster's client. */
export interface ServiceRoute {
  client: KubeClient;
  budget: ByteBudget;
  /** The tunnel ends when the signal aborts. */
  forward(endpoint: Endpoint, deadlineMs: number, signal: Signal): Promise<PortForward>;
}

/** The connection to one Pod. */
interface Link {
  pod: string;
  tunnel: PortForward;
  pool: RequestPool;
}

/** How far one request has come. */
interface Progress {
  /** Whether a Pod may have got it. */
  isSent: boolean;
  problems: string[];
}

export class PodConnection implements ServiceConnection {
  private readonly turn = new Semaphore(1);
  private readonly host: string;
  private link: Link | undefined;

  constructor(
    private readonly route: ServiceRoute,
    private readonly target: ServiceTarget,
    private readonly closed: Signal,
  ) {
    this.host = `${target.name}.${target.namespace}.svc`;
  }

  async request(call: ServiceCall): Promise<ServiceAnswer> {
    await this.turn.acquire(this.closed);
    const progress: Progress = { isSent: false, problems: [] };
    const signal = new Cancellation();
    const stopListening = onAbort(this.closed, (reason) => signal.abort(reason));
    const timer = setTimeout(() => {
      progress.problems.push(`timed out after ${call.timeout / 1000} s`);
      signal.abort(this.unavailable(call, progress));
    }, call.timeout);
    try {
      this.closed.throwIfAborted();
      const { status, text, isTooLong } = await this.tryPods(call, progress, signal);
      if (!isTooLong && Buffer.byteLength(text) <= call.maxBytes) return { status, text };
      progress.problems.push(`the answer is longer than maxBytes, ${call.maxBytes}`);
      throw this.unavailable(call, progress);
    } catch (error) {
      this.drop();
      if (!isApiError(error, 403)) throw error;
      const message = `${error.message}. To call a Service, a controller needs servicePermissions()`;
      throw new ApiError(error.status, error.reason, message);
    } finally {
      clearTimeout(timer);
      stopListening();
      this.turn.release();
    }
  }

  private async tryPods(call: ServiceCall, progress: Progress, signal: Signal): Promise<HttpResponse> {
    let untried: Endpoint[] | undefined;
    for (;;) {
      let pod = this.link?.pod;
      let endpoint: Endpoint | undefined;
      if (!pod) {
        endpoint = (untried ??= await findEndpoints(this.route.client, this.target, signal)).shift();
        if (!endpoint) throw this.unavailable(call, progress);
        pod = endpoint.pod;
      }
      const wasSent = progress.isSent;
      try {
        this.link ??= await this.connect(endpoint!, signal);
        return await this.send(this.link, call, progress, signal);
      } catch (error) {
        signal.throwIfAborted();
        // Here `unreachable` is said of the API server, and no other Pod would fare better.
        if (!(error instanceof ConnectionError) || error.failure === 'unreachable') throw error;
        this.drop();
        if (error.failure === 'unsent') progress.isSent = wasSent;
        progress.problems.push(`Pod ${pod}: ${error.message}`);
        if (call.beforeSend && progress.isSent) throw this.unavailable(call, progress);
      }
    }
  }

  private async send(
    { tunnel, pool }: Link,
    { method, path, headers, body, timeout, maxBytes, beforeSend }: ServiceCall,
    progress: Progress,
    signal: Signal,
  ): Promise<HttpResponse> {
    // The fence is checked at the tunnel too, since TLS may hold bytes back. Its error would come up as a broken pipe.
    let refusal: Error | undefined;
    tunnel.beforeWrite = () => {
      try {
        beforeSend?.();
      } catch (error) {
        throw (refusal = error as Error);
      }
    };
    const share = this.route.budget.share();
    try {
      return await pool.send({
        method,
        path,
        headers,
        body,
        deadlineMs: timeout,
        maxBytes,
        share,
        signal,
        beforeSend() {
          beforeSend?.();
          progress.isSent = true;
        },
      });
    } catch (error) {
      throw refusal ?? error;
    } finally {
      tunnel.beforeWrite = undefined;
      share.release();
    }
  }

  /** What is wrong with the Pod or its node is thrown as `unsent`. */
  private async connect(endpoint: Endpoint, signal: Signal): Promise<Link> {
    const closing = new Cancellation();
    const stopFollowingRun = onAbort(this.closed, (reason) => closing.abort(reason));
    const stopFollowingRequest = onAbort(signal, (reason) => closing.abort(reason));
    const late = `no connection within ${CONNECT_MS / 1000} s`;
    const timer = setTimeout(() => closing.abort(new Error(late)), CONNECT_MS);
    try {
      signal.throwIfAborted();
      // A dial to the API server goes on until its own timeout, which says more than ours would.
      const tunnel = await unlessAborted(this.route.forward(endpoint, CONNECT_MS, closing), signal);
      tunnel.once('close', stopFollowingRun);
      const sockets = [await unlessAborted(this.secure(tunnel), closing)];
      const dial = async (): Promise<Socket> =>
        sockets.pop() ?? Promise.reject(new ConnectionError('unsent', 'the connection had closed'));
      const { tls, port } = this.target;
      const url = `${tls ? 'https' : 'http'}://${this.host}${typeof port === 'number' ? `:${port}` : ''}`;
      return { pod: endpoint.pod, tunnel, pool: new RequestPool(url, dial, () => {}) };
    } catch (error) {
      closing.abort(error);
      stopFollowingRun();
      const isUnreachable = error instanceof ConnectionError && error.failure === 'unreachable';
      if (isUnreachable || error instanceof LoginError || isApiError(error, 401, 403)) throw error;
      throw new ConnectionError('unsent', describeCause(error));
    } finally {
      clearTimeout(timer);
      stopFollowingRequest();
    }
  }

  private async secure(tunnel: PortForward): Promise<Socket> {
    const { tls } = this.target;
    if (!tls) return tunnel as unknown as Socket;
    const { ca, servername = this.host } = tls;
    const socket = connectTls({
      socket: tunnel,
      secureContext: secureContextOf({ ca }),
      // SNI may not carry an IP address.
      servername: servername && !isIP(servername) ? servername : undefined,
      checkServerIdentity: (_, certificate) =>
        servername ? checkServerIdentity(servername, certificate) : undefined,
      ALPNProtocols: ['http/1.1'],
      rejectUnauthorized: true,
    }).on('error', () => {});
    await once(socket, 'secureConnect');
    return socket;
  }

  private drop(): void {
    this.link?.tunnel.destroy();
    this.link = undefined;
  }

  /** It has no cause, from which the pool would conclude that the cluster may be failing. */
  private unavailable({ method }: ServiceCall, { isSent, problems }: Progress): ServiceUnavailableError {
    const service = `The Service ${this.target.namespace}/${this.target.name}`;
    const what = isSent ? `gave no usable answer to a ${method}` : 'cannot be reached';
    return new ServiceUnavailableError(
      isSent ? 'NoAnswer' : 'Unreachable',
      `${service} ${what}: ${problems.join('; ')}`,
    );
  }
}
