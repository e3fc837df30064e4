// A small Elasticsearch: membership, voting, shard allocation, and the part of the API that orchestration uses. Every
// shard is written to all the time, so a copy that misses a moment is stale. `violations` lists what must never happen.

const EXCLUDE = 'cluster.routing.allocation.exclude._name';
const ENABLE = 'cluster.routing.allocation.enable';

/** A data directory. Its ID is the node's. */
export interface Disk {
  id: string;
  isUsed?: boolean;
}

export interface Process {
  name: string;
  disk: Disk;
  roles: string[];
  version: string;
  initialMasters: string[];
}

interface Copy {
  isPrimary: boolean;
  node?: Process;
  isStarted?: boolean;
  target?: Process;
}

export interface Shard {
  index: string;
  copies: Copy[];
  /** The disks that have every acknowledged document. */
  inSync: Set<Disk>;
}

/** True with the given probability. */
export type Chance = (probability: number) => boolean;

const isMaster = ({ roles }: Process) => roles.includes('master');
const isMajority = (some: unknown[], all: unknown[]) => some.length * 2 > all.length;
const isOlder = (a: Process, b: Process) => a.version.localeCompare(b.version, 'en', { numeric: true }) < 0;

export class ElasticsearchModel {
  uuid: string | undefined;
  running: Process[] = [];
  members: Process[] = [];
  /** Disks' IDs. */
  voters: string[] = [];
  votingExclusions: string[] = [];
  settings: Record<string, Record<string, string>> = { persistent: {}, transient: {} };
  shards: Shard[] = [];
  violations: string[] = [];
  /** After all masters were down, the routing table is empty for a moment. */
  private isRecovering = false;
  private readonly destroyed = new Set<string>();

  get hasMaster(): boolean {
    const votes = this.running.filter((node) => isMaster(node) && this.voters.includes(node.disk.id));
    return isMajority(votes, this.voters);
  }

  get health(): string {
    const down = this.shards.flatMap(({ copies }) => copies.filter(({ isStarted }) => !isStarted));
    return this.isRecovering || down.some(({ isPrimary }) => isPrimary)
      ? 'red'
      : down[0]
        ? 'yellow'
        : 'green';
  }

  shardsOn(name: string): Shard[] {
    return this.shards.filter(({ copies }) =>
      copies.some(({ node, target }) => [node?.name, target?.name].includes(name)),
    );
  }

  createIndex(index: string, replicas: number): void {
    const copies = Array.from({ length: replicas + 1 }, (_, at) => ({ isPrimary: at === 0 }));
    this.shards.push({ index, copies, inSync: new Set() });
  }

  start(process: Process): void {
    this.running.push(process);
  }

  stop(name: string): void {
    this.running = this.running.filter((node) => node.name !== name);
    this.members = this.members.filter((node) => node.name !== name);
    for (const { copies } of this.shards) {
      for (const copy of copies) {
        if (copy.target?.name === name) copy.target = undefined;
        if (copy.node?.name !== name) continue;
        Object.assign(copy, { node: undefined, target: undefined, isStarted: false });
        if (!copy.isPrimary) continue;
        for (const other of copies) if (!other.isStarted) other.node = undefined;
        const heir = copies.find(({ isStarted }) => isStarted);
        if (heir) [heir.isPrimary, copy.isPrimary] = [true, false];
      }
    }
    if (this.uuid && !this.running.some(isMaster)) this.isRecovering = true;
  }

  destroy(disk: Disk): void {
    this.destroyed.add(disk.id);
    for (const { index, inSync } of this.shards)
      if (inSync.delete(disk) && inSync.size === 0) this.violations.push(`data: ${index} is lost`);
    const left = this.voters.filter((id) => !this.destroyed.has(id));
    if (this.uuid && !isMajority(left, this.voters)) this.violations.push('quorum: it is lost for good');
  }

  tick(chance: Chance, rebalances = false): void {
    if (!this.hasMaster) return this.bootstrap();
    for (const node of this.running) {
      const isNeeded = isMaster(node) && this.voters.includes(node.disk.id);
      if (this.members.includes(node) || !(isNeeded || chance(0.5))) continue;
      this.members.push(node);
      node.disk.isUsed = true;
    }
    if (this.isRecovering && !chance(0.2)) return;
    this.isRecovering = false;
    if (chance(0.5)) this.reconfigure();
    for (const shard of this.shards) this.allocate(shard, chance, rebalances && this.health === 'green');
  }

  private bootstrap(): void {
    const blank = this.running.filter((node) => isMaster(node) && !node.disk.isUsed);
    for (const { initialMasters } of blank) {
      const found = blank.filter(({ name }) => initialMasters.includes(name));
      if (!isMajority(found, initialMasters)) continue;
      if (this.uuid) this.violations.push('bootstrap: a second cluster has formed');
      this.uuid = 'the-uuid';
      this.voters = initialMasters.map((name) => found.find((node) => node.name === name)?.disk.id ?? name);
      for (const { disk } of found) disk.isUsed = true;
      return;
    }
  }

  /** An odd number of live masters, but three stay three while one is away. */
  private reconfigure(): void {
    const masters = this.members.filter(isMaster);
    const retired = masters
      .filter(({ name }) => this.votingExclusions.includes(name))
      .map(({ disk }) => disk.id);
    const live = masters.map(({ disk }) => disk.id).filter((id) => !retired.includes(id));
    const staying = this.voters.filter((id) => !retired.includes(id));
    const size = Math.max(live.length - (live.length % 2 ? 0 : 1), staying.length < 3 ? 1 : 3);
    const next = [...new Set([...staying.filter((id) => live.includes(id)), ...live, ...staying])].slice(
      0,
      size,
    );
    if (
      isMajority(
        next.filter((id) => live.includes(id)),
        next,
      )
    )
      this.voters = next;
  }

  private setting(name: string): string | undefined {
    return this.settings.transient[name] ?? this.settings.persistent[name];
  }

  private allocate(shard: Shard, chance: Chance, rebalances: boolean): void {
    const { copies, inSync } = shard;
    const primary = copies.find(({ isPrimary }) => isPrimary)!;
    const excluded = this.setting(EXCLUDE)?.split(',') ?? [];
    const enabled = this.setting(ENABLE) ?? 'all';
    const dataNodes = this.members.filter(({ roles }) => roles.includes('data'));
    const free = () => {
      const fit = dataNodes
        .filter((node) => !excluded.includes(node.name) && !(primary.node && isOlder(node, primary.node)))
        .filter((node) => !copies.some((copy) => copy.node === node || copy.target === node));
      return fit.find(() => chance(0.4)) ?? fit.at(-1);
    };
    for (const copy of [primary, ...copies.filter((each) => each !== primary)]) {
      const isEnabled = enabled === 'all' || (enabled === 'primaries' && copy.isPrimary);
      if (copy.target) {
        if (chance(0.3)) [copy.node, copy.target] = [copy.target, undefined];
      } else if (copy.isStarted) {
        if (isEnabled && (excluded.includes(copy.node!.name) || (rebalances && chance(0.05))))
          copy.target = free();
      } else if (copy.node) copy.isStarted = chance(0.3);
      // A primary is taken from a disk that has it, whatever the settings say.
      else if (copy.isPrimary && inSync.size > 0) copy.node = dataNodes.find(({ disk }) => inSync.has(disk));
      else if (isEnabled && (copy.isPrimary || primary.isStarted)) copy.node = free();
    }
    if (primary.isStarted)
      shard.inSync = new Set(copies.flatMap((copy) => (copy.isStarted ? [copy.node!.disk] : [])));
  }

  private state() {
    const rows = this.shards.flatMap(({ index, copies }) =>
      copies.flatMap(({ isPrimary: primary, node, isStarted, target }) => {
        const row = (on: Process | undefined, state: string) => ({
          index,
          shard: 0,
          primary,
          state,
          node: on?.disk.id ?? null,
        });
        if (target) return [row(node, 'RELOCATING'), row(target, 'INITIALIZING')];
        return [row(node, isStarted ? 'STARTED' : node ? 'INITIALIZING' : 'UNASSIGNED')];
      }),
    );
    const rowsOn = (id: string | null) => (this.isRecovering ? [] : rows.filter(({ node }) => node === id));
    return {
      cluster_uuid: this.uuid,
      blocks: this.isRecovering
        ? { global: { 1: { description: 'state not recovered / initialized' } } }
        : undefined,
      nodes: Object.fromEntries(this.members.map(({ disk, name, roles }) => [disk.id, { name, roles }])),
      metadata: {
        cluster_coordination: {
          last_committed_config: this.voters,
          last_accepted_config: this.voters,
          voting_config_exclusions: this.votingExclusions.map((name) => ({ node_name: name })),
        },
      },
      routing_nodes: {
        unassigned: rowsOn(null),
        nodes: Object.fromEntries(this.members.map(({ disk }) => [disk.id, rowsOn(disk.id)])),
      },
    };
  }

  answer(method: string, url: string, body?: any): { status: number; text: string } {
    const json = (value: unknown, status = 200) => ({ status, text: JSON.stringify(value) ?? '' });
    if (!this.hasMaster) return json({ error: { type: 'master_not_discovered_exception' } }, 503);
    const route = `${method} ${url
      .split(/[/?]/, 3)
      .slice(0, url.startsWith('/_cluster') ? 3 : 2)
      .join('/')}`;
    switch (route) {
      case 'GET /_cluster/state':
        return json(this.state());
      case 'GET /_cluster/health':
        return json({ status: this.health, number_of_in_flight_fetch: 0, delayed_unassigned_shards: 0 });
      case 'GET /_cluster/settings':
        return json(this.settings);
      case 'PUT /_cluster/settings':
        for (const [layer, values] of Object.entries<any>(body)) {
          for (const [name, value] of Object.entries<string | null>(values))
            if (value === null) delete this.settings[layer][name];
            else this.settings[layer][name] = value;
        }
        return json({ acknowledged: true });
      case 'POST /_flush':
        return json({ _shards: {} });
      case 'POST /_cluster/voting_config_exclusions':
        // The vote moves later, as it does when this request has timed out.
        this.votingExclusions = [...new Set([...this.votingExclusions, /node_names=([^&]+)/.exec(url)![1]])];
        return json(undefined);
      case 'DELETE /_cluster/voting_config_exclusions':
        this.votingExclusions = [];
        return json(undefined);
      default:
        return json({ error: `no handler for ${route}` }, 400);
    }
  }
}
