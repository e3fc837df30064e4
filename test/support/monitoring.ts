// The chart's alerts and dashboard, and promtool to evaluate them.
import { execFile } from 'node:child_process';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { render } from './chart.ts';
import { findDebianProgram } from './debian-programs.ts';

/** What the ServiceMonitors and the Prometheus Operator put on every series of the default release. */
export const RELEASE = { namespace: 'longshore-system', job: 'longshore' };

export interface Series {
  name: string;
  labels: Record<string, string>;
  /** In promtool's notation, one a minute: `1x9` is ten ones, and `0+5x9` rises by five. */
  values: string;
}

export interface Situation {
  name: string;
  series: Series[];
  /** By minute, all the alerts that fire then. */
  firing?: Record<number, string[]>;
  /** Queries that must find something at the tenth minute. */
  answers?: string[];
}

export async function renderMonitoring(given: any = {}, values = {}, release = {}) {
  const parts = ['serviceMonitor', 'rules', 'dashboard'];
  const monitoring = Object.fromEntries(parts.map((part) => [part, { enabled: true, ...given[part] }]));
  const objects = await render({ ...values, monitoring }, release);
  const { data } = objects.find(({ metadata }) => metadata.labels.grafana_dashboard);
  const dashboard = JSON.parse(Object.values<string>(data)[0]);
  return {
    objects,
    monitors: objects.filter(({ kind }) => kind === 'ServiceMonitor'),
    rules: objects.find(({ kind }) => kind === 'PrometheusRule').spec.groups[0].rules as any[],
    dashboard,
    /** The panels' queries as Grafana would send them, with all clusters and controllers chosen. */
    queries: (dashboard.panels as any[]).flatMap(({ targets = [] }) =>
      targets.map(({ expr, legendFormat }) => ({
        expr: expr.replaceAll('$__rate_interval', '5m').replace(/\$(cluster|controller)/g, '.*'),
        legend: legendFormat,
      })),
    ) as { expr: string; legend: string }[],
  };
}

function unitTest({ name, series, firing = {}, answers = [] }: Situation) {
  const selector = (labels: object) =>
    `{${Object.entries(labels).map(([label, value]) => `${label}=${JSON.stringify(value)}`)}}`;
  return {
    name,
    interval: '1m',
    input_series: series.map((each) => ({ series: each.name + selector(each.labels), values: each.values })),
    promql_expr_test: [
      ...Object.entries(firing).map(([minute, alerts]) => ({
        expr: 'group by (alertname) (ALERTS{alertstate="firing"})',
        eval_time: `${minute}m`,
        exp_samples: alerts.map((alertname) => ({ labels: selector({ alertname }), value: 1 })),
      })),
      ...answers.map((query) => ({
        expr: `group(${query})`,
        eval_time: '10m',
        exp_samples: [{ labels: '{}', value: 1 }],
      })),
    ],
  };
}

/** Runs `promtool test rules`, and rejects with its account of what differs. `extra` has tests in its own format. */
export async function evaluate(
  rules: object[],
  situations: Situation[],
  extra: object[] = [],
): Promise<void> {
  const { program, env } = await findDebianProgram('promtool');
  const cwd = await mkdtemp(join(tmpdir(), 'longshore-rules-'));
  try {
    const tests = [...situations.map(unitTest), ...extra];
    await writeFile(join(cwd, 'rules.json'), JSON.stringify({ groups: [{ name: 'longshore', rules }] }));
    await writeFile(join(cwd, 'tests.json'), JSON.stringify({ rule_files: ['rules.json'], tests }));
    await promisify(execFile)(program, ['test', 'rules', 'tests.json'], {
      cwd,
      env: { ...env, GOGC: '400' },
    });
  } finally {
    await rm(cwd, { recursive: true });
  }
}
