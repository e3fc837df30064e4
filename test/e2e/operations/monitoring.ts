// The chart's alerts and panels, held against what a real watcher, worker and gateway expose.
import { Secret } from 'longshore';
import { test } from 'vitest';
import { freePort } from '../../../infra/sandbox/process.ts';
import { startRedis } from '../../../infra/sandbox/redis.ts';
import { clusterSecret } from '../../../worker/fleet/cluster-secret.ts';
import { ADMIN_TOKEN } from '../../support/api.ts';
import busy from '../../support/busy-function.ts';
import type { CliProcess } from '../../support/cli-process.ts';
import { compiled } from '../../support/compiled-functions.ts';
import { evaluate, RELEASE, renderMonitoring, type Series } from '../../support/monitoring.ts';
import { inRedis } from '../../support/site-fleet.ts';
import { Site } from '../../support/sites.ts';
import { Backend } from '../../support/webhook-kinds.ts';
import { harness } from './world.ts';

type Sample = Omit<Series, 'values'> & { value: number };

const labelsIn = (text = '') => [...text.matchAll(/(\w+)(=~?|!=)"([^"]*)"/g)];

/** As Prometheus would store it, with `up` and the labels of the target. */
async function scrape(processes: Record<string, CliProcess>): Promise<Sample[]> {
  const scrapes = Object.entries(processes).map(async ([component, child]) => {
    const answer = await child.fetch('/metrics', { headers: { authorization: `Bearer ${ADMIN_TOKEN}` } });
    const text = `${await answer.text()}\nup ${Number(answer.ok)}`;
    return [...text.matchAll(/^(up|longshore_\w+|process_\w+)(?:\{(.*)\})? (\S+)$/gm)].map(
      ([, name, labels, value]) => {
        const own = Object.fromEntries(labelsIn(labels).map(([, label, , text]) => [label, text]));
        return { name, labels: { ...RELEASE, component, pod: component, ...own }, value: Number(value) };
      },
    );
  });
  return (await Promise.all(scrapes)).flat();
}

/** What a query, or the text that shows its results, names and no sample has. */
function unknownNames(expr: string, text: string, samples: Sample[]): string[] {
  const grouping = [...expr.matchAll(/\b(?:by|on) \((.*?)\)/g)].flatMap(
    ([, list]) => list.match(/\w+/g) ?? [],
  );
  const shown = [...text.matchAll(/(?:\{\{|\$labels\.)(\w+)/g)].map(([, label]) => label);
  const known = new Set<string>();
  const unknown: string[] = [];
  for (const [selector, name, matchers] of expr.matchAll(/(\w+)\{(.*?)\}/g)) {
    const matching = samples.filter(
      (sample) =>
        sample.name === name &&
        labelsIn(matchers).every(([, label, operator, value]) =>
          operator === '=' ? sample.labels[label] === value : label in sample.labels,
        ),
    );
    if (matching.length === 0) unknown.push(selector);
    for (const { labels } of matching) for (const label in labels) known.add(label);
  }
  return [
    ...unknown,
    ...grouping.filter((label) => !known.has(label)).map((label) => `${label} in ${expr}`),
    ...shown.filter((label) => !grouping.includes(label)).map((label) => `${label} in ${text}`),
  ];
}

/** Gauges stay as they were scraped, and counters go on at that much a minute. */
const lasting = (samples: Sample[]): Series[] =>
  samples.map(({ value, ...series }) => ({
    ...series,
    values: /_(total|bucket|sum|count)$/.test(series.name) ? `0+${value}x31` : `${value}x31`,
  }));

export function monitoringTests() {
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
    const troubled = await scrapeUntil(
      ['failing_keys', 1],
      ['failed_scans', 1],
      ['registration_problem', 1, { cluster: 'shop/broken' }],
      ['clusters', 1, { state: 'refused' }],
      ['clusters', 1, { state: 'paused' }],
    );

    await harness.admin.delete(Secret, 'shop/broken');
    await server.kill();
    const absent = -Infinity;
    const withoutRedis = await scrapeUntil(
      ['redis_up', 0],
      ['ready', 0, { component: 'watcher' }],
      ['ready', 1, { component: 'gateway' }],
      ['processes', absent],
      ['redis_memory_bytes', absent],
      ['registration_problem', absent],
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

    // How long the webhooks took depends on this machine's load.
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
        firing: { 31: firing('KeysFailing', 'RegistrationProblem', 'WebhookErrors') },
      },
      { name: 'without Redis', series: lasting(withoutRedis), firing: { 3: firing('RedisUnavailable') } },
    ]);
  });
}
