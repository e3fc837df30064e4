// Proves what an operator relies on: that the chart's alerts and panels match the metrics of real processes, and that
// Redis is used as docs/reference/redis-layout.md says. Each test has an installation of its own.
import { readFile } from 'node:fs/promises';
import { Redis } from 'ioredis';
import { defineController, onSchedule, Secret } from 'longshore';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { freePort } from '../../../infra/sandbox/process.ts';
import { startRedis } from '../../../infra/sandbox/redis.ts';
import { clusterSecret } from '../../../worker/fleet/cluster-secret.ts';
import { memberOf, SimpleFleet } from '../../../worker/fleet/members.ts';
import { readRedisSettings } from '../../../worker/manager/settings/redis.ts';
import { rbacOf } from '../../../worker/manifests/rbac.ts';
import { DeployedFunction } from '../../../worker/model/deployed.ts';
import { drain } from '../../../worker/pool/drain.ts';
import { LAYOUT_VERSION } from '../../../worker/store/constants.ts';
import { ADMIN_TOKEN } from '../../support/api.ts';
import { compiled } from '../../support/compiled-functions.ts';
import { deployedFrom } from '../../support/deployed.ts';
import { type FleetRig, startFleetRig } from '../../support/fleet.ts';
import { SYSTEM_NAMESPACE } from '../../support/harness.ts';
import { evaluate, renderMonitoring } from '../../support/monitoring.ts';
import note from '../../support/note-function.ts';
import { NOTE_FUNCTION, notesIn } from '../../support/notes.ts';
import { CHANNELS_ACL, RESTRICTED_ACL, startRestricted } from '../../support/redis-topologies.ts';
import { anotherProcess } from '../../support/registrations.ts';
import { inRedis } from '../../support/site-fleet.ts';
import { Site, sitesIn } from '../../support/sites.ts';
import { Backend } from '../../support/webhook-kinds.ts';
import busy from './busy-function.ts';
import { lasting, type Sample, scrape, unknownNames } from './samples.ts';

const PAGE = await readFile(new URL('../../../docs/reference/redis-layout.md', import.meta.url), 'utf8');
const NEWER = LAYOUT_VERSION + 1;
const REFUSAL = `layout ${NEWER}, and this Longshore knows layout ${LAYOUT_VERSION}: upgrade it, or give it another --redis-prefix`;
const TYPES = { Hash: 'hash', 'Sorted set': 'zset', Set: 'set', List: 'list', String: 'string' };

let harness: FleetRig;
let redis: Redis;

beforeAll(async () => {
  harness = await startFleetRig({ members: 0 });
  redis = new Redis(harness.redis.url);
});

afterAll(async () => {
  redis.disconnect();
  await harness.stop();
});

/** The rows of the page's tables of keys, each under the stem that its section gives. */
function documentedKeys() {
  return PAGE.split(/^#+ /m).flatMap((section) => {
    const stem = /start with `PREFIX:(\S+)`/.exec(section)?.[1];
    const rows = section.matchAll(/^\| (`.+?`) +\| (Hash|Sorted set|Set|List|String) /gm);
    return [...rows].flatMap(([, names, type]) =>
      [...names.matchAll(/`(.+?)`/g)].map(([, name]) => {
        const literal = (stem + name).replace(/[{}.]/g, '\\$&');
        const pattern = literal.replace('STREAM', '.+').replace(/\b[A-Z]{2,}\b/g, '[^:]*');
        return { name: stem + name, pattern: new RegExp(`^${pattern}$`), type: TYPES[type] };
      }),
    );
  });
}

/** Every key that matches, with its exact contents. */
async function dump(pattern: string) {
  const keys = await redis.keys(pattern);
  return Object.fromEntries(await Promise.all(keys.map(async (key) => [key, await redis.dumpBuffer(key)])));
}

describe.concurrent('monitoring', () => {
  test('alerts and panels name only what real processes expose, and fire on real faults', async ({
    expect,
    onTestFinished,
  }) => {
    const [chart, server, port] = await Promise.all([renderMonitoring(), startRedis(), freePort()]);
    await inRedis({ ...harness, redis: server }, (redis) => redis.config('SET', 'maxmemory', '1gb'));
    const app = await harness.install([busy, Backend], {
      namespaces: ['watched'],
      redis: { REDIS_URL: server.url },
      fleet: { hub: true, allowedServers: '127.0.0.1', tenants: ['shop'] },
    });
    onTestFinished(async () => {
      await app.stop();
      await server.stop();
    });
    const east = await harness.register(harness, {
      tenant: 'shop',
      name: 'east',
      namespaces: ['east'],
      definitions: [busy],
      server: harness.plane.server,
    });
    const identity = { systemNamespace: SYSTEM_NAMESPACE, serviceAccount: app.name };
    const hub = { sources: ['longshore'], tenants: ['shop'] };
    const rbac = rbacOf([busy, Backend], {
      ...identity,
      namespaces: ['watched'],
      hub,
      deployedFunctions: true,
    });
    for (const object of [DeployedFunction.crd(), ...rbac]) await harness.admin.apply(object);
    app.env.LONGSHORE_FUNCTIONS = `${compiled('busy-function')},${compiled('webhook-kinds')}`;
    const processes = {
      watcher: app.spawn(['watch']),
      worker: app.spawn(['work']),
      gateway: app.spawn(['serve', '--webhook-url', `https://127.0.0.1:${port}`], {
        LONGSHORE_API_TOKEN: ADMIN_TOKEN,
      }),
    };
    const put = (text: string) =>
      harness.admin.apply(Site.of({ metadata: { namespace: 'watched', name: text }, spec: { text } }));
    const review = (host: string) =>
      harness.admin.apply(
        Backend.of({ metadata: { namespace: 'watched', name: host }, spec: { host, port: 1 } }),
      );

    let samples: Sample[] = [];
    /** Scrapes until, for each metric, the samples with the given labels reach the given greatest value. */
    async function scrapeUntil(...wanted: [name: string, value: number, labels?: object][]) {
      const greatest = (name: string, labels: object = {}) =>
        Math.max(
          ...samples
            .filter((sample) => sample.name === `longshore_${name}`)
            .filter((sample) =>
              Object.entries(labels).every(([label, value]) => sample.labels[label] === value),
            )
            .map(({ value }) => value),
        );
      const read = async () => {
        samples = await scrape(processes);
        return wanted.map(([name, , labels]) => [name, greatest(name, labels)]);
      };
      await expect.poll(read, { interval: 500 }).toEqual(wanted.map(([name, value]) => [name, value]));
      return samples;
    }

    await Promise.all(Object.values(processes).map((child) => child.ready()));
    await Promise.all([put('plain'), review('sound')]);
    await app.settled();
    const healthy = await scrapeUntil(
      ['findings', 1],
      ['processes', 1, { role: 'watcher' }],
      ['processes', 1, { role: 'worker' }],
      ['clusters', 2, { state: 'active' }],
      ['redis_memory_limit_bytes', 2 ** 30],
      ['over_quota', 0, { cluster: 'shop/east' }],
      ['not_ready_objects', 0, { cluster: 'shop/east' }],
      [
        'token_expiry_timestamp_seconds',
        JSON.parse(atob(east.token.split('.')[1])).exp,
        { cluster: 'shop/east' },
      ],
    );

    await Promise.all([put('invalid'), put('unscannable')]);
    await expect.poll(() => review('throws').catch(String)).toContain('webhook');
    await harness.admin.apply({
      ...clusterSecret({ tenant: 'shop', name: 'broken', kubeconfig: east.kubeconfig }),
      stringData: { kubeconfig: 'none' },
    });
    await east.setMode('paused');
    const withoutBundle = await harness.admin.apply(
      deployedFrom('lost', '', { installation: app.name }).function,
    );
    const troubled = await scrapeUntil(
      ['function_problem', 1, { function: 'lost', reason: 'LoadFailed' }],
      ['failing_keys', 1],
      ['failed_scans', 1],
      ['registration_problem', 1, { cluster: 'shop/broken' }],
      ['clusters', 1, { state: 'refused' }],
      ['clusters', 1, { state: 'paused' }],
    );

    await harness.admin.delete(Secret, 'shop/broken');
    await harness.admin.delete(withoutBundle, `${SYSTEM_NAMESPACE}/lost`);
    await server.kill();
    const absent = -Infinity;
    const withoutRedis = await scrapeUntil(
      ['redis_up', 0],
      ['ready', 0, { component: 'watcher' }],
      ['ready', 1, { component: 'gateway' }],
      ['processes', absent],
      ['redis_memory_bytes', absent],
      ['registration_problem', absent],
      ['function_problem', absent],
    );

    const all = [...healthy, ...troubled];
    const variables = chart.dashboard.templating.list.slice(1).map(({ query }) => query);
    expect([
      ...chart.rules.flatMap(({ expr, annotations }) => unknownNames(expr, annotations.summary, all)),
      ...chart.queries.flatMap(({ expr, legend }) => unknownNames(expr, legend, all)),
      ...variables.flatMap((query) => unknownNames(query.replace(/, (\w+)\)$/, ' by ($1)'), '', all)),
    ]).toEqual([]);

    const misspelt = 'sum by (lane) (longshore_due{job="longshore"} + longshore_streams{state="stuck"})';
    expect(unknownNames(misspelt, '{{cluster}}', all)).toHaveLength(4);

    // The alert on slow webhooks is left out, because their duration depends on the machine's load.
    const rules = chart.rules.filter(({ alert }) => alert !== 'LongshoreWebhookSlow');
    const firing = (...names: string[]) => names.map((name) => `Longshore${name}`);
    await evaluate(rules, [
      {
        name: 'healthy',
        series: lasting(healthy),
        firing: { 31: [] },
        answers: chart.queries.map(({ expr }) => expr.replace(' > 0', '')),
      },
      {
        name: 'troubled',
        series: lasting(troubled),
        firing: { 31: firing('KeysFailing', 'RegistrationProblem', 'FunctionProblem', 'WebhookErrors') },
      },
      { name: 'without Redis', series: lasting(withoutRedis), firing: { 3: firing('RedisUnavailable') } },
    ]);
  });
});

describe.concurrent('the Redis layout', () => {
  test('documents every key that a busy installation makes, with its type', async ({
    expect,
    onTestFinished,
  }) => {
    // Many keys last for less than a millisecond, so the test listens to the keyspace events of a server of its own.
    const server = await startRestricted(`${RESTRICTED_ACL} ${CHANNELS_ACL}`);
    const listener = new Redis(server.env.REDIS_URL!.replace('tenant', 'default'));
    const clock = defineController({ name: 'clock', triggers: [onSchedule('@every 5s')], reconcile() {} });
    const app = await harness.install([busy, clock], { namespaces: ['busy', 'observed'], redis: server.env });
    onTestFinished(async () => {
      await app.stop();
      listener.disconnect();
      await server.stop();
    });
    const made = new Map<string, string>();
    const typeOf = { h: 'hash', z: 'zset', l: 'list', r: 'list', sadd: 'set', set: 'string' };
    listener.on('pmessage', (_pattern, channel: string, key: string) => {
      const command = channel.split(':')[1];
      if (/^(hset|hincrby|zadd|zincr|[lr]push|sadd|set)$/.test(command))
        made.set(key, typeOf[command] ?? typeOf[command[0]]);
    });
    await server.node.call('CONFIG', 'SET', 'notify-keyspace-events', 'EA');
    await listener.psubscribe('__keyevent@0__:*');

    const lone = await anotherProcess(app, {}, onTestFinished);
    await expect.poll(() => lone.members()[0]!.isProvisional).toBeUndefined();
    await lone.close();
    const { home } = app.runtime.fleet;
    app.runtime.fleet = new SimpleFleet(home, [
      memberOf({ ...home, name: 'east', namespaces: ['busy'] }),
      memberOf({ ...home, name: 'west', namespaces: ['observed'] }, { mode: 'observe' }),
    ]);
    const put = (name: string, text: string, namespace = 'busy') =>
      harness.admin.apply(Site.of({ metadata: { namespace, name }, spec: { text } }));
    await put('listed', 'plain');
    await put('withheld', 'plain', 'observed');
    await Promise.all([app.startWatcher(), app.startPool({ shutdownGrace: 0 })]);
    await app.settled();
    for (const text of ['invalid', 'throws', 'unscannable', 'holds']) await put(text, text);
    await put('waits', 'holds');
    const has = (end: string) => [...made.keys()].some((key) => key.endsWith(end));
    await expect.poll(() => has(':findings:awaited')).toBe(true);
    for (const name of ['holds', 'waits']) await put(name, 'plain');

    const documented = documentedKeys();
    // These keys appear only after a worker's death, a relist, a lease that is handed on, or with tenants.
    const rare = /:(deaths|listed:STREAM|turns|calls|quotas)$/;
    const unseen = () =>
      documented
        .filter(
          ({ name, pattern }) =>
            !rare.test(name) && ![...made.keys()].some((key) => pattern.test(key.slice(app.name.length + 1))),
        )
        .map(({ name }) => name);
    await expect.poll(unseen).toEqual([]);

    const undocumented = [...made].filter(([key, type]) => {
      const rest = key.replace(`${app.name}:`, '');
      if (/^queue:\{(busy|clock)\}:/.test(rest)) return false;
      return !documented.some((row) => row.pattern.test(rest) && row.type === type);
    });
    expect(undocumented).toEqual([]);
    expect(PAGE).toContain(`This is layout ${LAYOUT_VERSION}.`);
  });

  test('is refused by watcher, worker, gateway and drain if it is newer, and they change nothing', async ({
    expect,
  }) => {
    const app = await harness.install([note], { namespaces: ['newer'] });
    app.env.LONGSHORE_FUNCTIONS = NOTE_FUNCTION;
    const notes = notesIn(harness.admin, 'newer');
    await notes.write('a', 'text');
    // Only the fleet's keyspace states the layout, because a newer layout may name the cluster's keyspace otherwise.
    await redis.hset(`${app.name}:{fleet}:meta`, 'layout', NEWER);
    await redis.zadd(`${app.name}:{workers}:alive`, 1, 'a newer worker');
    const before = await dump(`${app.name}:*`);

    const standing = [app.spawn(['watch']), app.spawn(['work'])];
    const gateway = app.spawn(['serve'], { LONGSHORE_API_TOKEN: ADMIN_TOKEN });
    const brief = app.spawn(['work', '--drain']);
    for (const child of standing) {
      await expect.poll(() => child.unready()).toContain(REFUSAL);
      const errors = () => child.logs.filter(({ level }) => level === 'error');
      await expect.poll(errors).toMatchObject([{ msg: expect.stringContaining(REFUSAL) }]);
    }
    const headers = { authorization: `Bearer ${ADMIN_TOKEN}` };
    const answer = await gateway.fetch('/api/v1/workers', { headers });
    expect([answer.status, await answer.text()]).toEqual([503, expect.stringContaining(REFUSAL)]);
    expect(await (await gateway.fetch('/metrics')).text()).toMatch(/^longshore_redis_up 0$/m);
    expect([await brief.exited, brief.stdout]).toEqual([1, '']);
    expect(brief.stderr).toMatch(new RegExp(`^error: Cannot drain.*${REFUSAL}$`, 'm'));

    expect(await Promise.all([standing[1].stop(), gateway.stop()])).toEqual([0, 0]);
    expect(await dump(`${app.name}:*`)).toEqual(before);
    expect(await app.writes()).toEqual([]);

    // Once that data is gone, the same watcher carries on.
    await redis.del(Object.keys(before));
    await app.startPool();
    await expect.poll(() => notes.copyOf('a')).toBe('text');
    await app.stop();
  });

  test("is refused by watcher, worker and drain if it is newer in one cluster's keyspace alone", async ({
    expect,
  }) => {
    const { app } = await sitesIn(harness);
    await redis.hset(`${app.name}:{${app.runtime.fleet.members()[0].id}}:meta`, 'layout', NEWER);
    const before = await dump(`${app.name}:{*.*`);
    for (const role of [await app.startWatcher(), await app.startPool()])
      await expect.poll(() => role.unready()).toContain(REFUSAL);
    await expect(drain(app.runtime, { concurrency: 1 })).rejects.toThrow(REFUSAL);
    await app.stop();
    expect(await dump(`${app.name}:{*.*`)).toEqual(before);
  });

  test('keeps two installations apart, under the ACL of the docs', async ({ expect, onTestFinished }) => {
    const rules = /^user \S+ on >\S+ (.*)$/m.exec(PAGE)![1];
    const server = await startRestricted(rules.replaceAll('longshore', 'a'));
    const { password } = new URL(server.env.REDIS_URL!);
    const theirRules = rules.replaceAll('longshore', 'a.b').split(' ');
    await server.node.call('ACL', 'SETUSER', 'other', 'on', `>${password}`, ...theirRules);
    const keysOf = (prefix: string): Promise<string[]> => server.node.call('KEYS', `${prefix}:{same.*`);

    // One prefix starts the other, and the cluster and the controller have the same names in both.
    async function install(prefix: string, user: string) {
      const sites = await sitesIn(harness);
      const { runtime } = sites.app;
      const REDIS_URL = server.env.REDIS_URL!.replace('tenant', user);
      const member = memberOf({ ...runtime.fleet.home, name: 'same' });
      const fleet = new SimpleFleet(runtime.fleet.home, [member]);
      Object.assign(runtime, { fleet, redis: readRedisSettings({ redisPrefix: prefix }, { REDIS_URL }) });
      await sites.put('home', prefix);
      await sites.app.start();
      return { ...sites, leave: () => fleet.drop(member.id) };
    }
    const [short, long] = await Promise.all([install('a', 'tenant'), install('a.b', 'other')]);
    const client = new Redis(server.env.REDIS_URL!, { enableReadyCheck: false, disableClientInfo: true });
    onTestFinished(async () => {
      client.disconnect();
      await Promise.all([short.app.stop(), long.app.stop()]);
      await server.stop();
    });
    expect([await short.text('home'), await long.text('home')]).toEqual(['a', 'a.b']);
    await expect(client.hgetall('a.b:{fleet}:meta')).rejects.toThrow('NOPERM');

    const objects = (await keysOf('a.b')).filter((key) => key.includes(':objects:'));
    expect(objects).not.toEqual([]);
    const lists = await long.app.metric('longshore_relists_total');
    short.leave();
    await expect.poll(() => keysOf('a')).toEqual([]);
    expect(await keysOf('a.b')).toEqual(expect.arrayContaining(objects));
    await long.put('home', 'still served');
    await expect.poll(() => long.text('home')).toBe('still served');
    expect(await long.app.metric('longshore_relists_total')).toBe(lists);
    for (const { runs, namespace } of [short, long])
      expect(runs.filter((run) => run.namespace !== namespace)).toEqual([]);
  });

  test.for(['a:b', 'a*', 'a?', '[a]', '{a}', 'a b'])('refuses the prefix %s', (redisPrefix, { expect }) => {
    expect(() => readRedisSettings({ redisPrefix }, { REDIS_URL: harness.redis.url })).toThrow(
      /--redis-prefix .*must be at most 63 letters/,
    );
  });
});
