import fc from 'fast-check';
import { ConfigMap, defineController, type FindingsPart, SEVERITIES } from 'longshore';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { worstOf } from '../../../worker/gateway/api/paging.ts';
import { parseKey } from '../../../worker/model/key.ts';
import { prepareFindings } from '../../../worker/reconcile/findings.ts';
import type { Occurrence } from '../../../worker/store/findings/findings.ts';
import { closeRedis, newCluster, openRedis, redis, type TestCluster } from '../../support/own-redis.ts';

const controller = defineController({ name: 'c', for: ConfigMap, findings: true, reconcile() {} });

beforeAll(() => openRedis());
afterAll(closeRedis);

const prepare = (key: string, parts: any, more = {}) =>
  prepareFindings(
    { controller, key: parseKey(key) },
    parts && { subject: { kind: ConfigMap, name: parseKey(key).name }, parts, ...more },
  );
const cves = (prefix: string, length: number) =>
  Array.from({ length }, (_, i) => ({
    id: `${prefix}-${i}`,
    severity: SEVERITIES[i % 5],
    detail: `lib${i}`,
  }));
const keysOf = (cluster: TestCluster) => redis.keys(`${cluster.base}lane:c:findings:*`);

async function openLane() {
  const cluster = newCluster('cluster-');
  const { epoch } = await cluster.assignments.join('watcher', { abilities: {}, watchers: ['watcher'] });
  async function hold(key: string) {
    await redis.hset(`${cluster.base}lane:c:keys`, key, 'running token');
    return { controller: 'c', key, token: 'token', epoch };
  }
  return {
    cluster,
    hold,
    publish: async (key: string, parts: FindingsPart[] | null, more = {}) =>
      cluster.findings.publish(await hold(key), prepare(key, parts, more)),
    counts: async (namespace?: string) =>
      (await cluster.findings.count([{ controller: 'c', streams: [] }], namespace))[0].counts,
    read: async (key: string) =>
      (await cluster.findings.about('c', { kind: 'ConfigMap', namespace: '', ...parseKey(key) }))[0],
  };
}

async function redisStat(section: string, name: string) {
  return Number(new RegExp(`${name}:(\\d+)`).exec(await redis.info(section))![1]);
}

test('500 workloads that share 5 images store 5 lists, and an unchanged publication sends and changes none', async () => {
  const { cluster, publish, counts } = await openLane();
  const images = ['A', 'B', 'C', 'D', 'E'].map((name) => cves(`CVE-${name}`, 1000));
  const publishAll = () =>
    Promise.all(Array.from({ length: 500 }, (_, i) => publish(`ns/w${i}`, [{ findings: images[i % 5] }])));
  await publishAll();
  expect(await counts()).toMatchObject({ critical: 100_000, subjects: 500, cut: 0 });
  expect(await cluster.findings.countOccurrences('c', 'cve-b-7')).toEqual({ total: 100, exact: true });
  const sizes = await Promise.all(
    (await keysOf(cluster)).map((key) => redis.memory('USAGE', key, 'SAMPLES', 0)),
  );
  expect(sizes.reduce((sum: number, size) => sum + size!, 0)).toBeLessThan(1.7e6);

  const before = await redis.hgetall(`${cluster.base}lane:c:findings:subjects`);
  const sent = await redisStat('stats', 'total_net_input_bytes');
  await publish('ns/w0', [{ findings: images[0].toReversed() }]);
  expect((await redisStat('stats', 'total_net_input_bytes')) - sent).toBeLessThan(1500);
  expect(await redis.hgetall(`${cluster.base}lane:c:findings:subjects`)).toEqual(before);
});

test('an alias finds its id for as long as any list has that', async () => {
  const { cluster, publish, read } = await openLane();
  const check = { id: 'KSV017', severity: 'high' as const, aliases: ['KSV-0017', 'AVD-KSV-0017'] };
  await publish('ns/a', [{ findings: [{ ...check, remedy: 'Do\tnot' }, ...cves('X', 1)] }]);
  await publish('ns/b', [{ findings: [check, { id: 'avd-ksv-0017', severity: 'low' }] }]);
  const keys = async (id: string) =>
    (await cluster.findings.occurrences('c', id, undefined, 9)).map(({ key }) => key).sort();
  expect((await read('ns/a')).lists[0][1]).toEqual({ ...check, detail: '', remedy: 'Do not' });
  expect(await keys('ksv-0017')).toEqual(['ns/a', 'ns/b']);
  expect(await cluster.findings.countOccurrences('c', 'ksv-0017')).toEqual({ total: 2, exact: true });
  expect(await keys('AVD-KSV-0017')).toEqual(['ns/b']);

  await publish('ns/b', null);
  expect(await keys('AVD-KSV-0017')).toEqual(['ns/a']);
  await publish('ns/a', null);
  expect(await keysOf(cluster)).toEqual([]);
});

test('an uncovered subject is listed, and counted apart from the clean and the failed', async () => {
  const { cluster, publish, counts } = await openLane();
  await publish('ns/clean', [{ findings: [] }]);
  await publish('ns/failed', [{ findings: [], error: 'no' }]);
  await publish('ns/scratch', [{ findings: [] }, { findings: [], uncovered: '' }]);
  const keys = async (only?: 'uncovered') =>
    (await cluster.findings.ranking('c', { only }).after('', 'first', 9)).map(({ key }) => key);
  expect(await counts()).toMatchObject({ subjects: 3, failed: 1, uncovered: 1 });
  expect(await keys()).toEqual(['ns/failed', 'ns/scratch']);
  expect(await keys('uncovered')).toEqual(['ns/scratch']);
  await publish('ns/scratch', [{ findings: [] }]);
  expect(await keys('uncovered')).toEqual([]);
});

test('a workload has the findings of its revisions, latest first, and built-in subjects stand apart', async () => {
  const { cluster, publish, counts } = await openLane();
  const { findings } = cluster;
  const parts = [{ findings: cves('X', 1) }];
  const of = (number: number) => ({ revisionOf: { kind: 'Deployment', name: 'web', number } });
  const revisions = async () =>
    (await findings.about('c', { kind: 'Deployment', namespace: 'ns', name: 'web' })).map(({ key }) => key);
  await publish('ns/a', parts, of(9));
  await publish('ns/b', parts, of(10));
  await publish('ns-2/role', parts, { builtIn: true });
  expect(await revisions()).toEqual(['ns/b', 'ns/a']);
  await publish('ns/a', parts, of(11));
  expect(await revisions()).toEqual(['ns/a', 'ns/b']);

  const ranked = async (filter: object) =>
    (await findings.ranking('c', filter).after('', 'first', 9)).map(({ key }) => key);
  expect(await counts()).toMatchObject({ critical: 3, builtIn: { critical: 1, subjects: 1 } });
  expect([await ranked({}), await ranked({ builtIn: true })]).toEqual([['ns/a', 'ns/b'], ['ns-2/role']]);
  for (const [filter, keys] of [
    [{}, ['ns/a', 'ns/b', 'ns-2/role']],
    [{ withBuiltIn: false }, ['ns/a', 'ns/b']],
    [{ namespace: 'ns' }, ['ns/a', 'ns/b']],
    [{ namespace: 'ns-2' }, ['ns-2/role']],
  ] as const) {
    expect((await findings.occurrences('c', 'X-0', undefined, 9, filter)).map(({ key }) => key)).toEqual(
      keys,
    );
    expect(await findings.countOccurrences('c', 'X-0', filter)).toEqual({ total: keys.length, exact: true });
  }
  for (const key of ['ns/a', 'ns/b', 'ns-2/role']) await publish(key, null);
  expect(await keysOf(cluster)).toEqual([]);
});

test('a search finds parts of names, worst first, and says when it has stopped early', async () => {
  const { cluster, publish } = await openLane();
  await publish('shop/clean-cart', []);
  await publish('shop/x', [{ findings: cves('X', 2) }], { revisionOf: { kind: 'Deployment', name: 'Cart' } });
  await publish('bank/cart.%', [{ findings: [], error: 'no' }]);
  async function search(text: string, filter = {}, most = {}) {
    const found = await cluster.findings.search('c', filter, text, { read: 9, found: 9, ...most });
    return [...(await found.after('', 'first', 9)).map(({ key }) => key), found.isExact];
  }
  expect(await search('cART')).toEqual(['shop/x', 'bank/cart.%', 'shop/clean-cart', true]);
  expect(await search(' deploy  shop/ca')).toEqual(['shop/x', true]);
  expect(await search('t.%')).toEqual(['bank/cart.%', true]);
  expect([await search('named'), await search('999')]).toEqual([[true], [true]]);
  expect(await search('cart', { only: 'failed' })).toEqual(['bank/cart.%', true]);
  expect(await search('cart', { namespace: 'shop', severity: 'unknown' })).toEqual(['shop/x', true]);
  expect(await search('cart', {}, { found: 1 })).toEqual(['shop/x', false]);
  expect(await search('clean', {}, { read: 2 })).toEqual([false]);
});

test('after any publications, totals, order, pages and occurrences are those of the last ones', async () => {
  const finding = fc.record({
    id: fc.constantFrom('X-1', 'X-10', 'ü "%.*'),
    severity: fc.constantFrom(...SEVERITIES),
  });
  const part = fc.record({
    findings: fc.array(finding, { maxLength: 3 }),
    error: fc.constantFrom(undefined, 'no'),
  });
  const step = fc.tuple(
    fc.nat(2),
    fc.constantFrom('a/1', 'a/2', 'a/2 x', 'a-b/1', 'b/ü'),
    fc.option(fc.array(part, { maxLength: 2 })),
  );
  const property = fc.asyncProperty(
    fc.array(step, { maxLength: 25, size: 'max' }),
    fc.nat(4),
    async (steps, least) => {
      const lanes = [await openLane(), await openLane(), await openLane()];
      const model = new Map<string, FindingsPart[]>();
      for (const [lane, key, parts] of steps) {
        await lanes[lane].publish(key, parts);
        if (parts) model.set(`${lane} ${key}`, parts);
        else model.delete(`${lane} ${key}`);
      }
      const rows = [...model].map(([name, parts]) => {
        const all = parts.flatMap(({ findings }) => findings);
        const totals = SEVERITIES.map((severity) => all.filter((it) => it.severity === severity).length);
        const failed = Number(parts.some(({ error }) => error));
        return {
          name,
          totals,
          failed,
          order: `${[...totals, failed].map((n) => 9 - n).join('')}${name}`,
          all,
        };
      });

      for (const namespace of [undefined, 'a']) {
        const here = rows.filter(({ name }) => name.startsWith(namespace ? '0 a/' : '0 '));
        expect(await lanes[0].counts(namespace)).toMatchObject({
          subjects: here.length,
          high: here.reduce((sum, { totals }) => sum + totals[1], 0),
          failed: here.filter(({ failed }) => failed).length,
        });
      }

      const ranked = lanes.map(({ cluster }, i) => ({
        place: String(i),
        ranking: cluster.findings.ranking('c', { severity: SEVERITIES[least] }),
      }));
      const listed: string[] = [];
      for (let cursor: string | null | undefined; cursor !== null;) {
        const page = await worstOf(ranked, 3, cursor);
        listed.push(...page.items.map(({ lane, published }) => `${lane.place} ${published.key}`));
        cursor = page.next;
      }
      const wanted = rows.filter(({ totals }) => totals.slice(0, least + 1).some(Boolean));
      expect(listed).toEqual(wanted.sort((a, b) => (a.order < b.order ? -1 : 1)).map(({ name }) => name));

      for (const id of ['X-1', 'ü "%.*']) {
        const found: Occurrence[] = [];
        while (
          found.length <
          found.push(...(await lanes[0].cluster.findings.occurrences('c', id, found.at(-1), 1)))
        );
        const having = rows.filter(({ name, all }) => name[0] === '0' && all.some((it) => it.id === id));
        expect(new Set(found.map(({ key }) => `0 ${key}`))).toEqual(new Set(having.map(({ name }) => name)));
        expect(
          found.every(({ findings }) => findings.length > 0 && findings.every((it) => it.id === id)),
        ).toBe(true);
        expect((await lanes[0].cluster.findings.countOccurrences('c', id)).total).toBe(found.length);
      }

      for (const [lane, key] of steps) await lanes[lane].publish(key, null);
      for (const { cluster } of lanes) expect(await keysOf(cluster)).toEqual([]);
    },
  );
  await fc.assert(property, { seed: 7, numRuns: 25 });
});

test('a run that has lost its lock or its epoch changes nothing', async () => {
  const { cluster, hold, publish, counts } = await openLane();
  await publish('ns/a', [{ findings: cves('OLD', 1) }]);
  const held = await hold('ns/a');
  const late = prepare('ns/a', [{ findings: cves('NEW', 10) }]);
  await cluster.findings.publish({ ...held, token: 'earlier' }, late);
  await cluster.findings.publish({ ...held, token: 'earlier' }, 'withdraw');
  await cluster.mirror.endEpoch(held.epoch);
  await cluster.findings.publish(held, late);
  expect(await counts()).toMatchObject({ critical: 1, high: 0 });
});

test('a key that waits for its turn leaves the lane incomplete, until it has published', async () => {
  const { cluster, hold, publish } = await openLane();
  await redis.hset(`${cluster.base}resync:c`, { wanted: 1, done: 1 });
  const gap = async () => (await cluster.findings.count([{ controller: 'c', streams: [] }]))[0].gap;
  expect(await gap()).toBeUndefined();
  await cluster.findings.publish(await hold('ns/a'), 'wait');
  expect(await gap()).toBe('unrun');
  await publish('ns/a', []);
  await cluster.findings.publish(await hold('ns/a'), 'wait');
  expect(await gap()).toBeUndefined();
});

test('long lists are cut least severe first, and keep their true totals', async () => {
  const { cluster, hold, publish, read, counts } = await openLane();
  await publish('ns/one', [{ findings: cves('A', 6000), totals: { low: 9000, high: 1 } }]);
  const { lists, parts } = await read('ns/one');
  expect([lists[0].length, lists[0].filter(({ severity }) => severity === 'unknown').length]).toEqual([
    5000, 200,
  ]);
  expect(parts[0].totals).toMatchObject({ high: 1200, low: 9000, unknown: 1200 });

  const many: any = prepare(
    'ns/many',
    [10, 5000, 5000, 5000, 5000, 5000].map((n) => ({ findings: cves('A', n) })),
  );
  expect(many.parts.map(({ listed }) => listed)).toEqual([10, 3998, 3998, 3998, 3998, 3998]);

  const held = await hold('ns/late');
  const late = prepare('ns/late', [{ findings: cves('B', 10) }], { version: 'v1' });
  await cluster.findings.publish(held, late, 5009);
  expect(await read('ns/late')).toMatchObject({ lists: [[]], counts: { critical: 2, cut: 1 } });
  expect((await cluster.findings.published('c', held.key))?.version).toBeUndefined();
  await cluster.findings.publish(held, late, 5010);
  expect([(await cluster.findings.published('c', held.key))?.version, (await counts()).cut]).toEqual([
    'v1',
    1,
  ]);
});

test('any text is stored as text, and a failure without words is still a failure', async () => {
  const { publish, read } = await openLane();
  const findings = [{ id: 'A', severity: 'low', detail: 'x\nB\tcritical\t\ud800' }] as const;
  await publish('ns/a', [{ name: '\udc00"\\', error: '', findings }]);
  expect(await read('ns/a')).toMatchObject({
    parts: [{ name: '"\\', error: 'The scan failed' }],
    lists: [[{ id: 'A', detail: 'x B critical' }]],
  });
});

test.each([
  [[{ findings: [{ id: 'A', severity: 'HIGH' }] }], /parts.0.findings.0.severity: .*"high"/],
  [[{ findings: [{ id: 'A\tB', severity: 'low' }] }], /id: must have no control characters/],
  [[{ findings: [], totals: { low: -1 } }], /totals.low/],
  [[{ findings: [], eror: 'x' }], /eror/],
  [Array.from({ length: 101 }, () => ({ findings: [] })), /parts: .*100/],
  [undefined, /the publication/],
])('a wrong publication is refused with its cause: %#', (parts, cause) => {
  expect(() => prepare('ns/a', parts)).toThrow(cause);
});

test('a controller must declare its findings, and name the namespace of a subject', () => {
  const undeclared = { controller: { ...controller, findings: undefined }, key: { name: 'a' } };
  expect(() => prepareFindings(undeclared, null)).toThrow(/add `findings: true`/);
  expect(() => prepare('/a', [])).toThrow(/ConfigMap "a" needs a namespace/);
});

test('the findings of a controller go when it is disabled, or loaded by no watcher for long', async () => {
  const { cluster, publish } = await openLane();
  await publish('ns/a', [{ findings: cves('A', 3) }]);
  await cluster.workqueue.closeLanes(['c']);
  expect(await keysOf(cluster)).toEqual([]);

  await publish('ns/a', [{ findings: cves('A', 3) }]);
  const forgetAfterLong = async (wanted: string[]) => {
    await redis.zadd(`${cluster.base}publishers`, 0, 'c');
    await cluster.findings.forgetUnused(wanted, 60_000);
    return (await keysOf(cluster)).length;
  };
  expect([await forgetAfterLong(['c']), await forgetAfterLong([])]).toEqual([6, 0]);
});
