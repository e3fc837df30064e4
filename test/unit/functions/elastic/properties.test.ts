// Random lives of a cluster: edits, failures, stale observations and cut-offs. `ELASTIC_SEEDS=2000` tries more of them.
import { afterEach, expect, test, vi } from 'vitest';
import { setOf, total } from '../../../../functions/elastic/orchestration/observation.ts';
import { STAGES } from '../../../../functions/elastic/orchestration/plan.ts';
import { REMOVAL_RULES, RESTART_RULES } from '../../../../functions/elastic/orchestration/rules.ts';
import { type SetSpec, World } from './world.ts';

const SEEDS = Number(process.env.ELASTIC_SEEDS ?? 40);
const EXCLUDE = 'cluster.routing.allocation.exclude._name';
const ROLES = [['master', 'data'], ['master', 'data'], ['master'], ['data'], ['data']];

afterEach(() => vi.restoreAllMocks());

const keepsRoles = ({ desired, sets }: World, { name, roles }: World['pods'][0]) =>
  [...desired, ...sets].every((set) => set.name !== setOf(name) || set.roles.join() === roles.join());

/** Makes one edit that leaves a master, and two data nodes for a shard's two copies. */
function edit(world: World, name: string): void {
  const { spec, pick } = world;
  const sets = structuredClone(spec.sets);
  const set = pick(sets);
  const fresh = (): SetSpec => ({ name, count: pick([1, 2, 3]), roles: pick(ROLES) });
  // A set whose removal has not ended may be brought back.
  const gone = world.sets.find((live) => !sets.some((each) => each.name === live.name));
  // Two sets that swap roles can each wait for the other, and a Pod that is being replaced gets new roles undrained.
  const mayChangeRoles =
    world.pods.length === total(world.sets) &&
    world.pods.every((pod) => pod.state !== 'terminating' && keepsRoles(world, pod));
  pick([
    () => (set.count = pick([0, 1, 2, 3, 4])),
    () => (set.count = pick([1, 2, 3, 5])),
    () => (set.name = name),
    () => (set.config = pick([name, name, name, 'crash', 'pending'])),
    () => sets.forEach((each) => (each.config = name)),
    () => mayChangeRoles && (set.roles = pick(ROLES)),
    () => (set.size = (set.size ?? 1) + 1),
    () => sets.length < 3 && sets.push(fresh()),
    () => sets.splice(sets.indexOf(set), 1),
    () => gone && sets.push({ name: gone.name, count: 2, roles: gone.roles, size: gone.sizes.data }),
    () => (spec.version = spec.version.replace(/\d+$/, (patch) => String(Number(patch) + 1))),
    () => (spec.version = spec.version.replace(/\d+$/, (patch) => String(Number(patch) + 1))),
    () =>
      Object.assign(spec, { maxUnavailable: pick([0, 1, 2, 3, Infinity]), maxSurge: pick([0, 1, Infinity]) }),
    () => (spec.ownsClaims = !spec.ownsClaims),
  ])();
  const having = (role: string) =>
    sets.reduce((sum, { roles, count }) => sum + (roles.includes(role) ? count : 0), 0);
  if (having('master') >= 1 && having('data') >= 2) spec.sets = sets;
}

/** No failure destroys a disk, and none gives a node other roles, so whatever is lost is lost by a step. */
function fail(world: World): void {
  const { pods, claims, desired, es, pick } = world;
  const isWhole = claims.every(({ node }) => desired.some(({ name }) => name === setOf(node)));
  const pod = pick(pods);
  if (!pod) return;
  pick([
    () => es.stop(pod.name),
    () => es.stop(pod.name),
    () => pods.forEach(({ name }) => es.stop(name)),
    () => keepsRoles(world, pod) && (pod.state = 'terminating'),
    () => isWhole && pods.every((each) => keepsRoles(world, each)) && world.recreate(),
  ])();
}

/** Throws the first violation. */
async function live(seed: number): Promise<void> {
  const world = new World(seed);
  const { es, spec, chance, pick } = world;
  const check = (isSo: boolean, what: string) => {
    const violation = es.violations[0] ?? (isSo ? undefined : what);
    if (violation)
      throw new Error(
        `${violation}\nSeed ${seed}: ${world.last.message}\n${world.log.slice(-12).join('\n')}\n${JSON.stringify(spec)}`,
      );
  };
  spec.maxUnavailable = pick([1, 1, 2, Infinity]);
  spec.sets = pick([
    [{ name: 'a', count: pick([2, 3, 5]), roles: ['master', 'data'] }],
    [
      { name: 'm', count: pick([1, 3]), roles: ['master'] },
      { name: 'd', count: pick([2, 4]), roles: ['data'] },
    ],
  ]);
  await world.settle(() => world.uuid);
  const own: typeof es.settings = { persistent: {}, transient: {} };
  if (chance(0.5)) own[pick(['persistent', 'transient'])][EXCLUDE] = 'theirs';
  if (chance(0.5)) own[pick(['persistent', 'transient'])]['cluster.routing.allocation.enable'] = 'all';
  es.settings = structuredClone(own);
  for (const [index, replicas] of [0, 1, 1, 1].entries()) es.createIndex(`i${index}`, replicas);

  world.rebalances = true;
  for (let moment = 0; moment < 300; moment++) {
    // A resource that is made again must name the sets whose claims it is to use.
    if (world.uuid && chance(0.04)) edit(world, `s${moment}`);
    if (chance(0.02)) fail(world);
    if (chance(0.01)) es.createIndex(`late${moment}`, pick([0, 1]));
    if (chance(0.7)) world.tick();
    await world.run({ isStale: chance(0.15), writes: pick([1, 2, Infinity, Infinity]) });
    check(true, '');
  }

  // Whatever state that has led to, sound templates and the default budget must get the cluster out of it.
  Object.assign(world, { rebalances: false, isHealed: true });
  Object.assign(spec, { maxUnavailable: 1, maxSurge: Infinity });
  const { phase } = await world.settle().catch((error) => check(false, error.message) as never);
  check(phase === 'Ready', 'convergence: it stalls');
  const wanted = world.desired.flatMap(({ name, replicas, digest, sizes }) =>
    Array.from({ length: replicas }, (_, at) => `${name}-${at} ${digest} ${sizes.data} ${spec.ownsClaims}`),
  );
  const found = world.claims.map(
    ({ node, size, isOwned }) =>
      `${node} ${world.pods.find(({ name }) => name === node)?.digest} ${size} ${isOwned}`,
  );
  check(found.sort().join() === wanted.sort().join(), `convergence: it has ${found}`);
  check(world.sets.length === spec.sets.length && world.saved.length === 0, 'convergence: a set is left');
  check(
    JSON.stringify([es.settings, es.votingExclusions]) === JSON.stringify([own, []]),
    'settings: they are not as the user left them',
  );
  const writes = world.log.length;
  await world.settle(() => es.health === 'green');
  check(world.log.length === writes, 'silence: it writes when converged');
}

test(
  'no data is lost, quorum and budget hold, and the cluster converges and falls silent',
  { timeout: 3_600_000 },
  async () => {
    for (let seed = 1; seed <= SEEDS; seed++) await live(seed);
  },
);

const without = (table: any, rule: string) => () => vi.spyOn(table, rule).mockReturnValue(undefined);
/** The stage decides as if this were so. */
const misled = (stage: keyof typeof STAGES, change: (view: any) => object) => () => {
  const original = STAGES[stage];
  vi.spyOn(STAGES, stage).mockImplementation((view) => original({ ...view, ...change(view) }));
};
const noVoters = ({ cluster }: any) =>
  typeof cluster === 'string' ? {} : { cluster: { ...cluster, voters: [] } };

// The search starts at a seed that is known to find the fault.
test.each([
  ['a node need not be empty', without(REMOVAL_RULES, 'empty'), 'data', 1],
  ['a node goes while shards are unassigned', without(REMOVAL_RULES, 'allAssigned'), 'data', 20],
  ['a node loses its data role undrained', without(RESTART_RULES, 'drained'), 'data', 22],
  ['a last copy is restarted', without(RESTART_RULES, 'lastCopy'), 'availability', 14],
  ['health is ignored', without(RESTART_RULES, 'health'), 'health', 1],
  ['removals have no budget', without(REMOVAL_RULES, 'budget'), 'budget', 10],
  ['restarts have no budget', without(RESTART_RULES, 'budget'), 'budget', 1],
  ['growth has no budget', misled('applySets', () => ({ maxSurge: Infinity })), 'budget', 7],
  ['masters restart together', without(RESTART_RULES, 'oneMaster'), 'masters', 10],
  ['a master goes with its vote', misled('scaleDown', noVoters), 'quorum', 5],
  ['restarts have no order', without(RESTART_RULES, 'order'), 'order', 2],
  ['kept claims are overlooked', misled('bootstrap', () => ({ claims: [] })), 'bootstrap', 1],
  ['allocation is not resumed', without(STAGES, 'resume'), 'convergence', 1],
])('the properties fail if %s', async (_, breakRule, property, first) => {
  breakRule();
  let violation = '';
  for (let seed = first; seed < first + 100 && !violation.startsWith(property); seed++)
    await live(seed).catch((error) => (violation = error.message));
  expect(violation).toMatch(new RegExp(`^${property}:`));
});
