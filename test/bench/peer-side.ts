import { CONCURRENCY, type Deployment, type Member, poll, read, Side } from './side.ts';
import { metricTotal } from './usage.ts';

const RECONCILES = 'controller_runtime_reconcile_total';

/** The controller-runtime program in peer/. */
export class PeerSide extends Side {
  readonly name = 'peer';

  async launch({
    replicas = 1,
    concurrency = CONCURRENCY,
    waitMs = 0,
    leaseSeconds,
  }: Deployment = {}): Promise<void> {
    const command = [this.cluster.programs.peer, `--concurrency=${concurrency}`, `--wait=${waitMs}ms`];
    if (leaseSeconds) command.push(`--lease=${leaseSeconds}s`);
    while (this.members.length < replicas) await this.spawn('manager', command);
  }

  async idle(population = 0): Promise<void> {
    await poll('the peer is idle', async () => {
      const texts = await Promise.all(this.members.map((member) => read(member, '/metrics')));
      const leader = texts.find((text) => metricTotal(text, 'leader_election_master_status') === 1) ?? '';
      const total = (name: string) => metricTotal(leader, name);
      return (
        total('controller_runtime_max_concurrent_reconciles') > 0 &&
        total(RECONCILES) >= population &&
        total('workqueue_depth') + total('controller_runtime_active_workers') === 0
      );
    });
  }

  /** Adds a replica with a warm cache, and returns the leader. */
  async addStandby(population: number, deployment?: Deployment): Promise<Member> {
    await this.launch({ ...deployment, replicas: 2 });
    const [leader, standby] = this.members as [Member, Member];
    const queued = () => this.total('workqueue_adds_total', {}, [standby]);
    await poll('the standby has filled its cache', async () => (await queued()) >= population);
    return leader;
  }

  protected async askForResync(): Promise<void> {
    process.kill(this.members[0]!.pid, 'SIGUSR1');
  }

  reconciles(): Promise<number> {
    return this.total(RECONCILES);
  }
}
