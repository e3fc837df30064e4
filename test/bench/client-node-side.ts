import { CONCURRENCY, type Deployment, poll, read, Side } from './side.ts';
import { metricTotal } from './usage.ts';

/** The program in client-node/. It is always one process. */
export class ClientNodeSide extends Side {
  readonly name = 'client-node';

  async launch({ concurrency = CONCURRENCY, waitMs = 0 }: Deployment = {}): Promise<void> {
    const flags = [`--concurrency=${concurrency}`, `--wait=${waitMs}`];
    await this.spawn('manager', [process.execPath, this.cluster.programs.clientNode, ...flags]);
  }

  idle(): Promise<void> {
    return poll('client-node is idle', async () => {
      const text = await read(this.members[0]!, '/metrics');
      return metricTotal(text, 'synced') === 1 && metricTotal(text, 'unfinished') === 0;
    });
  }

  protected async askForResync(): Promise<void> {
    process.kill(this.members[0]!.pid, 'SIGUSR2');
  }

  reconciles(): Promise<number> {
    return this.total('reconciles_total');
  }
}
