// The chart's monitoring as Helm renders it. test/e2e/operations holds it against real processes' metrics.
import { readFile } from 'node:fs/promises';
import { beforeAll, describe, expect, it } from 'vitest';
import { render } from '../../../support/chart.ts';
import { evaluate, RELEASE, renderMonitoring, type Series } from '../../../support/monitoring.ts';

const DAY = 86_400;
const LANE = 'cluster=east controller=rbac';
const REDIS_DOWN = {
  '* redis_up': '0',
  '* processes role=watcher': '',
  'watcher ready': '0',
  'worker ready': '0',
};

/** A busy, sound release, as `COMPONENT METRIC LABELS`. `*` is every component, and `+N` rises by N a minute. */
const HEALTHY = {
  '* up': '1',
  '* ready': '1',
  '* redis_up': '1',
  '* processes role=watcher': '1',
  '* redis_memory_bytes server=master': '70',
  '* redis_memory_limit_bytes server=master': '100',
  [`* due_work ${LANE}`]: '900',
  [`* queue_depth ${LANE} state=running`]: '4',
  [`* failing_keys ${LANE}`]: '0',
  [`* not_ready_objects ${LANE}`]: '0',
  [`* progressing_objects ${LANE}`]: '40',
  [`* longest_progress_seconds ${LANE}`]: '3600',
  [`* stuck_runs ${LANE}`]: '0',
  '* worker_mismatches worker=a': '0',
  '* over_quota cluster=east': '0',
  '* quota_usage_ratio cluster=east resource=bytes': '0.79',
  [`* findings_complete ${LANE}`]: '1',
  [`* failed_scans ${LANE}`]: '0',
  '* token_expiry_timestamp_seconds cluster=east': String(15 * DAY),
  '* token_renewing cluster=east': '0',
  '* token_expiry_timestamp_seconds cluster=eks': String(DAY),
  '* token_renewing cluster=eks': '1',
  'watcher streams cluster=east state=watching': '3',
  'watcher streams cluster=east state=refused': '0',
  'watcher streams cluster=east state=failing': '0',
  'worker breaker_state cluster=east': '0',
  'worker api_requests_total cluster=east code=200': '+100',
  'worker api_requests_total cluster=east code=409': '+50',
  'worker api_requests_total cluster=east code=500': '+5',
  'gateway webhook_requests_total webhook=sites result=allowed': '+100',
  'gateway webhook_requests_total webhook=sites result=denied': '+100',
  'gateway webhook_requests_total webhook=sites result=error': '+1',
  'gateway webhook_seconds_bucket webhook=sites le=0.1': '+200',
  'gateway webhook_seconds_bucket webhook=sites le=5': '+201',
  'gateway webhook_seconds_bucket webhook=sites le=+Inf': '+201',
  'gateway webhook_registered': '1',
  'gateway webhook_certificate_expiry_timestamp_seconds host=hooks': String(15 * DAY),
};

/** For each alert, what differs from HEALTHY when it, and no other, fires. An empty value removes a series. */
const FAULTS = {
  NoWatcher: { '* processes role=watcher': '0', '* worker_mismatches worker=a': '1' },
  RedisUnavailable: REDIS_DOWN,
  RedisMemoryHigh: { '* redis_memory_bytes server=master': '85' },
  NoGateway: { 'gateway up': '' },
  ProcessDown: { 'worker up': '0' },
  ProcessNotReady: { 'worker ready': '0', 'worker redis_up': '0' },
  WorkStalled: { [`* queue_depth ${LANE} state=running`]: '0', 'worker breaker_state cluster=east': '' },
  Backlog: { [`* due_work ${LANE}`]: '1001' },
  KeysFailing: { [`* failing_keys ${LANE}`]: '1' },
  ObjectsNotReady: { [`* not_ready_objects ${LANE}`]: '1 1 0 0 0 1 1 0 0 0 1' },
  ProgressSlow: { [`* longest_progress_seconds ${LANE}`]: '3601' },
  RunsStuck: { [`* stuck_runs ${LANE}`]: '1 1 1 1 0 1' },
  WorkerMismatch: { '* worker_mismatches worker=a': '1' },
  StreamRefused: { 'watcher streams cluster=east state=refused': '1' },
  StreamFailing: { 'watcher streams cluster=east state=failing': '1 1 1 0 1 1 1 0 1' },
  OverQuota: { '* over_quota cluster=east': '1 0 1' },
  QuotaNearlyUsed: { '* quota_usage_ratio cluster=east resource=bytes': '0.81' },
  ClusterUnreachable: {
    'worker breaker_state cluster=east': '2',
    [`* queue_depth ${LANE} state=running`]: '0',
  },
  ApiErrors: { 'worker api_requests_total cluster=east code=429': '+20' },
  RegistrationProblem: { '* registration_problem cluster=shop/west': '1' },
  FunctionProblem: { '* function_problem function=site reason=LoadFailed': '1' },
  TokenExpiring: { '* token_expiry_timestamp_seconds cluster=east': String(13 * DAY) },
  WebhookErrors: { 'gateway webhook_requests_total webhook=sites result=error': '+20' },
  WebhookSlow: { 'gateway webhook_seconds_bucket webhook=sites le=0.1': '+150' },
  WebhookNotRegistered: { 'gateway webhook_registered': '0' },
  WebhookCertificateExpiring: { 'gateway webhook_certificate_expiry_timestamp_seconds host=hooks': `${DAY}` },
  FindingsIncomplete: { [`* findings_complete ${LANE}`]: '0' },
  ScansFailing: { [`* failed_scans ${LANE}`]: '2' },
};

/** The last of each value's words goes on for `minutes`. */
function seriesOf(changes: object, minutes: number, release = RELEASE): Series[] {
  const all = new Map<string, Series>();
  for (const [line, value] of [...Object.entries(HEALTHY), ...Object.entries(changes)]) {
    const [who, metric, ...pairs] = line.split(' ');
    for (const component of who === '*' ? ['watcher', 'worker', 'gateway'] : [who]) {
      const own = Object.fromEntries(pairs.map((pair) => pair.split('=')));
      all.set([component, metric, ...pairs].join(), {
        name: metric === 'up' ? metric : `longshore_${metric}`,
        labels: { ...release, component, pod: `${component}-0`, ...own },
        values: value && `${value.replace(/^\+/, '0+')}x${minutes}`,
      });
    }
  }
  return [...all.values()].filter(({ values }) => values);
}

const minutesOf = (duration: string) => parseInt(duration) * (duration.endsWith('h') ? 60 : 1);

let chart: Awaited<ReturnType<typeof renderMonitoring>>;
beforeAll(async () => void (chart = await renderMonitoring()));

describe('the alerts', () => {
  it('each fire alone on their fault, and not before their time', async () => {
    expect(chart.rules.map(({ alert }) => alert).sort()).toEqual(
      Object.keys(FAULTS)
        .map((name) => `Longshore${name}`)
        .sort(),
    );
    const situations = chart.rules.map(({ alert, for: duration }) => {
      const wait = minutesOf(duration);
      // Late enough for an alert that should be held back to show itself.
      const end = Math.max(wait + 2, 17);
      const series = seriesOf(FAULTS[alert.replace('Longshore', '')], end);
      return { name: alert, series, firing: { [wait - 1]: [], [wait + 2]: [alert], [end]: [alert] } };
    });
    await evaluate(chart.rules, situations);
  });

  it('stay quiet when all is well, and tell silence from health', async () => {
    const scaledToZero = seriesOf(
      { [`* due_work ${LANE}`]: '0', [`* queue_depth ${LANE} state=running`]: '0' },
      20,
    );
    const briefJobs = seriesOf(
      { ...FAULTS.WorkStalled, [`* due_work ${LANE}`]: `${'9 3 '.repeat(11)}9` },
      20,
    );
    const neighbour = seriesOf({ ...FAULTS.KeysFailing, ...FAULTS.ProcessDown }, 35, {
      ...RELEASE,
      job: 'other',
    });
    await evaluate(chart.rules, [
      { name: 'healthy', series: seriesOf({}, 125), firing: { 20: [], 125: [] } },
      {
        name: 'no work and no worker',
        series: scaledToZero.filter(({ labels }) => labels.component !== 'worker'),
        firing: { 20: [] },
      },
      { name: 'Jobs that end between scrapes', series: briefJobs, firing: { 20: [] } },
      { name: 'a short outage', series: seriesOf({ '* redis_up': '1 0 0 1' }, 5), firing: { 2: [], 3: [] } },
      { name: "another release's faults", series: [...seriesOf({}, 35), ...neighbour], firing: { 35: [] } },
      {
        name: 'nothing is scraped',
        series: neighbour,
        firing: { 6: ['LongshoreNoWatcher', 'LongshoreNoGateway'] },
      },
    ]);
  });

  it('take thresholds, times, labels and a runbook from the values', async () => {
    const { rules, monitors } = await renderMonitoring(
      {
        rules: {
          alertLabels: { team: 'platform' },
          runbookUrl: 'https://docs.example.com/operations',
          alerts: {
            LongshoreBacklog: { threshold: 0, for: '1m', severity: 'page' },
            LongshoreKeysFailing: { enabled: false },
          },
        },
      },
      { gateway: { enabled: false }, webhooks: { enabled: false } },
    );
    const gone = chart.rules.filter(({ alert }) => !rules.some((rule) => rule.alert === alert));
    expect(gone.map(({ alert }) => alert)).toEqual(['LongshoreKeysFailing', 'LongshoreNoGateway']);
    expect(monitors).toHaveLength(1);
    const expected = {
      exp_labels: { ...RELEASE, cluster: 'east', controller: 'rbac', severity: 'page', team: 'platform' },
      exp_annotations: {
        summary: '7 keys of rbac wait for a worker in east.',
        runbook_url: 'https://docs.example.com/operations#longshorebacklog',
      },
    };
    const series =
      'longshore_due_work{namespace="longshore-system",job="longshore",cluster="east",controller="rbac"}';
    const test = {
      interval: '1m',
      input_series: [{ series, values: '7x2' }],
      alert_rule_test: [{ eval_time: '1m', alertname: 'LongshoreBacklog', exp_alerts: [expected] }],
    };
    await evaluate(rules, [], [test]);
  });

  it.for([
    [{ Backlog: {} }, 'monitoring.rules.alerts.Backlog is no alert'],
    [{ LongshoreNoWatcher: { threshold: 1 } }, 'LongshoreNoWatcher.threshold cannot be set'],
    [{ LongshoreBacklog: { for: 'soon' } }, /LongshoreBacklog.for/],
  ] as const)('refuse the change %j', async ([alerts, message]) => {
    await expect(renderMonitoring({ rules: { alerts } })).rejects.toThrow(message);
  });

  it('each have a section in the docs that gives their severity and time', async () => {
    const page = await readFile(new URL('../../../../docs/operate/operations.md', import.meta.url), 'utf8');
    const sections = [...page.matchAll(/^### (Longshore\w+)\n\n(\w+) after (\d+) (m|h)/gm)];
    expect(
      sections.map(([, name, severity, n, unit]) => [name, severity.toLowerCase(), n + unit]).sort(),
    ).toEqual(chart.rules.map((rule) => [rule.alert, rule.labels.severity, rule.for]).sort());
  });
});

describe('the ServiceMonitors', () => {
  it("select each process's Service once, at a port that it has", () => {
    const scraped = chart.monitors.flatMap(({ spec: { selector, endpoints } }) =>
      chart.objects
        .filter(({ kind, metadata: { labels }, spec }) => {
          const [{ key, values }] = selector.matchExpressions;
          return (
            kind === 'Service' &&
            Object.entries(selector.matchLabels).every(([label, value]) => labels[label] === value) &&
            values.includes(labels[key]) &&
            spec.ports.some(({ name }) => name === endpoints[0].port)
          );
        })
        .map(({ metadata }) => metadata.name),
    );
    const deployments = chart.objects.filter(({ kind }) => kind === 'Deployment');
    expect(scraped.sort()).toEqual(['longshore-gateway', 'longshore-watcher', 'longshore-worker-rbac']);
    expect(deployments.map(({ metadata }) => metadata.name)).toEqual(expect.arrayContaining(scraped));
    for (const { spec } of chart.monitors)
      expect(spec.endpoints[0].relabelings).toMatchObject([
        { targetLabel: 'job', replacement: RELEASE.job },
        { targetLabel: 'component' },
      ]);
  });

  it("send a hub's gateway alone a token, which is never the administrator's by default", async () => {
    const values = { hub: { enabled: true }, gateway: { tlsSecret: 'tls' } };
    await expect(renderMonitoring({}, values)).rejects.toThrow(
      'monitoring.serviceMonitor.tokenSecret must name',
    );
    const { monitors } = await renderMonitoring({ serviceMonitor: { tokenSecret: 'scraper' } }, values);
    const [others, gateway] = monitors.map(({ spec }) => spec.endpoints[0]);
    expect(gateway).toEqual({
      ...others,
      scheme: 'https',
      authorization: { credentials: { name: 'scraper', key: 'token' } },
      tlsConfig: {
        serverName: 'longshore-gateway.longshore-system.svc',
        ca: { secret: { name: 'tls', key: 'ca.crt' } },
      },
    });
    expect([others.scheme, others.authorization]).toEqual([undefined, undefined]);
  });
});

it("lays the dashboard's panels out within the grid, with none on another", () => {
  const { panels } = chart.dashboard;
  const cells = panels.flatMap(({ gridPos: { x, y, w, h } }) => {
    expect(x + w).toBeLessThanOrEqual(24);
    return Array.from({ length: w * h }, (_, i) => `${x + (i % w)},${y + Math.floor(i / w)}`);
  });
  expect(new Set(cells).size).toBe(cells.length);
  expect(new Set(panels.map(({ id }) => id)).size).toBe(panels.length);
  expect(panels.length).toBeGreaterThan(20);
});

it('renders none of this unless asked', async () => {
  expect(JSON.stringify(await render())).not.toMatch(/monitoring\.coreos\.com|grafana/);
});
