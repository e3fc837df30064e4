import { join } from 'node:path';
import { freePort, retryLostPort, startServer, type Subprocess } from '../../infra/sandbox/process.ts';
import type { Cluster } from './cluster.ts';

export interface Delay extends Subprocess {
  /** The target's URL, with the proxy's port. */
  url: string;
}

/** Starts the proxy of delay/main.go, which adds `ms` to each round trip to a loopback URL. */
export function startDelay(cluster: Cluster, target: string, ms: number): Promise<Delay> {
  return retryLostPort(async () => {
    const [{ host }, address] = [new URL(target), `127.0.0.1:${await freePort()}`];
    const { pid, kill } = await startServer(
      {
        program: cluster.programs.delay,
        args: [`-listen=${address}`, `-target=${host}`, `-round-trip=${ms}ms`],
        logFile: join(cluster.plane.directory, 'delay.log'),
      },
      (log) => log.includes('listening'),
      { onCrash: cluster.onCrash },
    );
    return { url: target.replace(host, address), pid, kill };
  });
}
