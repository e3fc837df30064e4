// The model of Elasticsearch inside a model of StatefulSets, Pods and claims, on which the real `plan` and the real
// calls to Elasticsearch's API are run. It judges each step by what is true, and not by what was observed.
import {
  changeCluster,
  isClusterStep,
  readCluster,
} from '../../../../functions/elastic/orchestration/api.ts';
import {
  type Claim,
  type LiveSet,
  type NodePod,
  type NodeSet,
  type Observation,
  ordinalOf,
  setOf,
  total,
} from '../../../../functions/elastic/orchestration/observation.ts';
import {
  type KubeStep,
  plan,
  type Plan,
  windDown,
} from '../../../../functions/elastic/orchestration/plan.ts';
import { type Disk, ElasticsearchModel } from '../../../support/elasticsearch-model.ts';

export interface SetSpec {
  name: string;
  count: number;
  roles: string[];
  /** `crash` and `pending` make Pods that do just that. */
  config?: string;
  size?: number;
}

type Pod = NodePod & { readyAt: number; initialMasters?: string[]; disk?: Disk };

const TICK_MS = 5000;
class CutOff extends Error {}

export class World {
  readonly es = new ElasticsearchModel();
  spec = {
    version: '8.19.0',
    sets: [] as SetSpec[],
    maxUnavailable: 1,
    maxSurge: Infinity,
    ownsClaims: true,
  };
  uuid: string | undefined;
  initialMasters: string[] = [];
  saved: { set: LiveSet; original: LiveSet }[] = [];
  sets: LiveSet[] = [];
  pods: Pod[] = [];
  claims: (Claim & { disk: Disk })[] = [];
  /** The writes so far, such as `deletePod a-0`. */
  log: string[] = [];
  last!: Plan;
  rebalances = false;
  /** Bad templates work after all, as when an image appears. */
  isHealed = false;
  isEphemeral = false;
  /** The spec is refused or paused. */
  isStopped = false;
  private now = 1e12;
  private disks = 0;

  constructor(private seed: number) {}

  random = (): number => {
    this.seed = (this.seed + 0x6d2b79f5) | 0;
    let mixed = Math.imul(this.seed ^ (this.seed >>> 15), 1 | this.seed);
    mixed = (mixed + Math.imul(mixed ^ (mixed >>> 7), 61 | mixed)) ^ mixed;
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  };
  chance = (probability: number): boolean => this.random() < probability;
  pick = <T>(items: T[]): T => items[Math.floor(this.random() * items.length)];

  get desired(): NodeSet[] {
    const { version, sets } = this.spec;
    return sets.map(({ name, count: replicas, roles, config, size = 1 }) => {
      const sizes: NodeSet['sizes'] = this.isEphemeral ? {} : { data: size };
      return { name, replicas, roles, version, digest: `${version} ${roles} ${config}`, sizes };
    });
  }

  /** Kubernetes' controllers, the kubelets and Elasticsearch each get on a little. */
  tick(): void {
    const { chance } = this;
    this.now += TICK_MS;
    for (const set of this.sets) if (chance(0.7)) this.syncSet(set);
    for (const pod of this.pods) this.syncPod(pod);
    for (const claim of this.claims) {
      if (claim.state === 'growing' && chance(0.3)) claim.state = 'bound';
      if (claim.state !== 'terminating' || this.pods.some(({ name }) => name === claim.node) || chance(0.5))
        continue;
      this.claims = this.claims.filter((other) => other !== claim);
      this.es.destroy(claim.disk);
    }
    this.es.tick(chance, this.rebalances);
  }

  private syncSet(set: LiveSet): void {
    set.isChanging = false;
    const own = this.pods.filter(({ name }) => setOf(name) === set.name);
    for (const pod of own) if (ordinalOf(pod.name) >= set.replicas) pod.state = 'terminating';
    for (let ordinal = 0; ordinal < set.replicas; ordinal++) {
      const name = `${set.name}-${ordinal}`;
      const claim = this.claims.find(({ node }) => node === name);
      if (own.some((pod) => pod.name === name) || claim?.state === 'terminating') continue;
      const disk = claim?.disk ?? { id: `disk${++this.disks}` };
      if (!claim && !this.isEphemeral)
        this.claims.push({
          name: `data-${name}`,
          node: name,
          template: 'data',
          size: set.sizes.data,
          state: 'unbound',
          isOwned: false,
          disk,
        });
      const { version, roles, digest } = set;
      this.pods.push({
        name,
        version,
        roles,
        digest,
        disk,
        state: 'pending',
        isEphemeral: this.isEphemeral,
        readyAt: this.now,
      });
    }
  }

  private syncPod(pod: Pod): void {
    const { es, chance } = this;
    const { name, roles, version } = pod;
    if (pod.state === 'terminating') {
      if (!chance(0.3)) return;
      es.stop(name);
      if (pod.isEphemeral) es.destroy(pod.disk!);
      this.pods = this.pods.filter((other) => other !== pod);
      return;
    }
    const has = (fault: string) => !this.isHealed && pod.digest!.endsWith(fault);
    if (!has('pending') && !es.running.some((node) => node.name === name) && chance(0.3)) {
      const claim = this.claims.find(({ node }) => node === name);
      if (claim?.state === 'unbound') claim.state = 'bound';
      pod.state = has('crash') ? 'failing' : 'starting';
      const initialMasters = this.uuid ? [] : this.initialMasters;
      if (!has('crash')) es.start({ name, roles, version, disk: pod.disk!, initialMasters });
    }
    if (es.hasMaster && es.members.some((node) => node.name === name)) {
      if (pod.state === 'ready' || chance(0.6)) Object.assign(pod, { state: 'ready', readyAt: this.now });
    } else if (this.now - pod.readyAt > 300_000) pod.state = 'failing';
    else if (pod.state === 'ready' && chance(0.5)) pod.state = 'starting';
  }

  /** The resource is deleted and made again, and its claims are kept. */
  recreate(): void {
    Object.assign(this, { uuid: undefined, initialMasters: [], saved: [], sets: [] });
    for (const pod of this.pods) pod.state = 'terminating';
  }

  /** One run. With `isStale`, the world moves on before each request. It dies after `writes` writes. */
  async run({ isStale = false, writes = Infinity } = {}): Promise<Plan> {
    const pass = () => isStale && [1, 2].forEach(() => this.tick());
    const wrote = (text: string) => {
      this.log.push(text);
      if (--writes === 0) throw new CutOff();
    };
    const request = async (method: string, path: string, options?: { body?: unknown }) => {
      pass();
      const answer = this.es.answer(method, path, options?.body);
      if (method !== 'GET') wrote(`${method} ${path.split('?')[0]}`);
      if (method !== 'GET' && answer.status !== 200) throw new CutOff();
      return answer;
    };
    const objects = this.observe();
    const isReachable = this.pods.some(({ state }) => state === 'ready');
    const cluster = isReachable ? await readCluster({ request }, this.now) : 'no Pod is ready';
    this.last = (this.isStopped ? windDown : plan)({ ...objects, cluster });
    try {
      for (const step of this.last.steps) {
        if (isClusterStep(step)) await changeCluster({ request }, step, this.now);
        else {
          pass();
          if (!this.isAsRead(step, objects)) break;
          this.judge(step, isStale || (typeof cluster === 'string' && this.isUnready(step)));
          this.change(step);
          wrote(Object.values(step).join(' '));
        }
      }
    } catch (error) {
      if (!(error instanceof CutOff)) throw error;
    }
    return this.last;
  }

  /** Runs until `isDone`, which by default is a lasting end: Ready, or Stalled. */
  async settle(isDone?: () => unknown): Promise<Plan> {
    for (let [runs, same] = [0, 0]; runs < 1500; runs++) {
      this.tick();
      const { phase, steps } = await this.run();
      same = phase === 'Ready' ? same + 20 : phase === 'Stalled' && steps.length === 0 ? same + 1 : 0;
      if (isDone ? isDone() : same > 130) return this.last;
    }
    throw new Error(`convergence: it is still at "${this.last.message}"`);
  }

  private observe(): Omit<Observation, 'cluster'> {
    const copies = <T>(objects: T[]) => objects.map((object) => ({ ...object }));
    const { desired, uuid, initialMasters } = this;
    const saved = this.saved.map(({ set, original }) => ({
      name: set.name,
      hasOriginal: this.sets.includes(original),
    }));
    const objects = { sets: copies(this.sets), pods: copies(this.pods), claims: copies(this.claims) };
    return {
      ...this.spec,
      ...objects,
      desired,
      uuid,
      initialMasters,
      saved,
      hasForeignClaims: false,
      hasRemnants: false,
    };
  }

  private isUnready(step: KubeStep): boolean {
    return (
      step.do === 'deletePod' && this.pods.some(({ name, state }) => name === step.name && state !== 'ready')
    );
  }

  /** The preconditions of a write to a Pod or a claim. */
  private isAsRead(step: KubeStep, read: Omit<Observation, 'cluster'>): boolean {
    const find = ({ pods, claims }: typeof read | World) =>
      [...pods, ...claims].find(({ name }) => 'name' in step && name === step.name);
    const [before, now] = [find(read), find(this)] as (Pod | undefined)[];
    return before?.state === now?.state && before?.digest === now?.digest;
  }

  private change(step: KubeStep): unknown {
    if (step.do === 'bootstrap') return (this.initialMasters = step.masters);
    if (step.do === 'recordUuid') return Object.assign(this, { uuid: step.uuid, initialMasters: [] });
    const named = <T extends { name: string }>(objects: T[]) =>
      objects.find(({ name }) => name === step.name)!;
    const [set, desired, claim] = [named(this.sets), named(this.desired), named(this.claims)];
    switch (step.do) {
      case 'applySet': {
        const next = {
          ...(desired ?? set),
          sizes: (set ?? desired).sizes,
          replicas: step.replicas,
          isChanging: true,
        };
        return set ? Object.assign(set, next) : this.sets.push(next);
      }
      case 'saveSet':
        return this.saved.push({ set: { ...set, sizes: desired.sizes, isChanging: true }, original: set });
      case 'restoreSet':
        return this.sets.push({ ...this.saved[0].set });
      case 'forgetSet':
        return this.saved.shift();
      case 'deleteSet':
      case 'orphanSet':
        for (const pod of this.pods)
          if (step.do === 'deleteSet' && setOf(pod.name) === set.name) pod.state = 'terminating';
        return (this.sets = this.sets.filter((other) => other !== set));
      case 'deletePod':
        return (named(this.pods).state = 'terminating');
      case 'deleteClaim':
        return (claim.state = 'terminating');
      case 'growClaim':
        return Object.assign(claim, {
          state: 'growing',
          size: this.desired.find(({ name }) => name === step.set)!.sizes.data,
        });
      default:
        return (claim.isOwned = step.do === 'ownClaim');
    }
  }

  /** A run is blind if it is stale, or has no master to ask about an unready Pod. It then answers only for what is lasting. */
  private judge(step: KubeStep, isBlind: boolean): void {
    const { es, spec, desired } = this;
    const forbid = (isSo: unknown, what: string) =>
      isSo && es.violations.push(`${what} (${Object.values(step).join(' ')})`);
    forbid(step.do === 'bootstrap' && es.uuid, 'bootstrap: it is done again');
    if (step.do !== 'applySet' && step.do !== 'deletePod') return;
    const isWithin = (name: string, sets: NodeSet[]) =>
      sets.some((set) => set.name === setOf(name) && ordinalOf(name) < set.replicas);
    const stays = (name: string) =>
      isWithin(name, this.sets) && this.pods.some((pod) => pod.name === name && pod.state !== 'terminating');
    const isRemoval = step.do === 'applySet';
    const going = this.pods.filter(({ name }) =>
      isRemoval
        ? setOf(name) === step.name && ordinalOf(name) >= step.replicas && stays(name)
        : name === step.name,
    );
    for (const { name, disk } of isRemoval ? going : []) {
      forbid(
        es.shards.some(({ inSync }) => inSync.has(disk!)),
        `data: ${name} is removed with a copy that is in sync`,
      );
      forbid(isWithin(name, desired), `spec: ${name} is wanted`);
    }
    if (isRemoval) {
      const added = step.replicas - (this.sets.find(({ name }) => name === step.name)?.replicas ?? 0);
      const isForData = this.claims.some(({ node }) => node === `${step.name}-${step.replicas - 1}`);
      forbid(
        added > 0 && !isForData && total(this.sets) + added > total(desired) + spec.maxSurge,
        'budget: maxSurge is exceeded',
      );
    }
    const serving = es.members.filter(({ name }) => stays(name));
    const lost = serving.filter(({ name }) => going.some((pod) => pod.name === name));
    if (isBlind || lost.length === 0) return;
    const left = serving.filter((node) => !lost.includes(node));
    const masters = this.pods.filter(({ roles }) => roles.includes('master'));
    const wanted = desired.find(({ name }) => name === setOf(lost[0].name));
    const isUpgrade = !isRemoval && lost[0].version !== spec.version;
    const isMixed = this.pods.some(({ version }) => version !== spec.version);
    if (
      !isRemoval &&
      isMixed &&
      masters.length <= 2 &&
      this.pods.every(({ name }) => isWithin(name, desired))
    )
      return;
    forbid(left.length < total(desired) - spec.maxUnavailable, 'budget: maxUnavailable is exceeded');
    const votes = left.filter(({ disk }) => es.voters.includes(disk.id));
    const isVoter = lost.some(({ disk }) => es.voters.includes(disk.id));
    const isForGood = isRemoval || !wanted?.roles.includes('master');
    forbid(
      isVoter && (isForGood || (masters.length > 2 && votes.length * 2 <= es.voters.length)),
      'quorum: a needed voter goes',
    );
    const isMaster = lost.some(({ roles }) => roles.includes('master'));
    const lostMasters = es.members.filter((node) => node.roles.includes('master') && !left.includes(node));
    forbid(isMaster && lostMasters.length > 1, 'masters: two go at once');
    if (isRemoval) return;
    forbid(!isWithin(step.name, desired), 'order: a leaving node is rolled');
    const isBehind = ({ roles, version, name }: (typeof left)[0]) =>
      !roles.includes('master') &&
      version !== spec.version &&
      isWithin(name, desired) &&
      desired.some((set) => set.name === setOf(name) && set.roles.includes('data'));
    forbid(isUpgrade && isMaster && left.some(isBehind), 'order: a master is upgraded before a data node');
    forbid(
      es.health === 'red' || (es.health === 'yellow' && !isUpgrade && this.pods.length > 1),
      `health: it is ${es.health}`,
    );
    for (const { index, copies } of es.shardsOn(step.name)) {
      forbid(!wanted?.roles.includes('data'), `data: ${index} is on a node that gives up its data role`);
      const isCovered = copies.some(({ node, isStarted }) => isStarted && left.includes(node!));
      forbid(
        copies.length > 1 && this.pods.length > 1 && !isCovered,
        `availability: ${index} loses its last started copy`,
      );
    }
  }
}
