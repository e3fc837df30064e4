// trivy-operator's gauges, as Prometheus has them from two watchers and two workers. findings.test.ts runs this.
import { defineController, defineGauge, dropFields, on } from 'longshore';
import { expect, it, onTestFinished } from 'vitest';
import { configAudit } from '../../../functions/config-audit/controllers.ts';
import * as reports from '../../../functions/reports/index.ts';
import { vulnerabilitiesController } from '../../../functions/vulnerabilities/controller.ts';
import { readSettings } from '../../../functions/vulnerabilities/settings.ts';
import { startListener } from '../../../worker/gateway/listener.ts';
import { checkMetrics } from '../../../worker/model/samples.ts';
import { Metrics } from '../../../worker/model/metrics.ts';
import type { Harness } from '../../support/harness.ts';
import { evaluate, RELEASE } from '../../support/monitoring.ts';

const KINDS = [
  reports.VulnerabilityReport,
  reports.ExposedSecretReport,
  reports.ConfigAuditReport,
  reports.RbacAssessmentReport,
  reports.ClusterRbacAssessmentReport,
  reports.ClusterComplianceReport,
];
const controllerOf = (kinds, metrics) =>
  defineController({
    name: 'reports',
    watches: kinds.map((kind) => on(kind, { map: () => [] })),
    metrics,
    reconcile() {},
  });

function bundledGauges(env) {
  const controllers = [...configAudit({ env }), vulnerabilitiesController(readSettings(env), env)];
  checkMetrics(controllers);
  return controllers.flatMap(({ metrics }) => metrics);
}

/** Each number of `counts` is that of one severity, worst first. */
function report(kind, key: string, counts: number[], body: object, more = {}) {
  const [name, namespace] = key.split('/').reverse();
  const [owner, subject, container] = name.split('-');
  const { labels } = reports.labelsFor({ kind: owner.toUpperCase(), name: subject, namespace }, container);
  const names = ['critical', 'high', 'medium', 'low', 'unknown'];
  return kind.of({
    metadata: { namespace, name, labels: { ...labels, ...more } },
    report: {
      updateTimestamp: reports.timestamp(),
      scanner: { name: 'Trivy', vendor: 'Aqua Security', version: '1' },
      summary: Object.fromEntries(counts.map((count, i) => [`${names[i]}Count`, count])),
      ...body,
    },
  });
}
const image = (repository: string) => ({
  registry: { server: 'ghcr.io' },
  artifact: { repository, tag: '1', digest: 'sha256:a' },
});
const scanned = (repository: string) => ({ ...image(repository), os: {}, vulnerabilities: [] });
const compliance = {
  id: 'a',
  title: 'NSA',
  description: 'A "guide"',
  version: '1',
  platform: 'k8s',
  type: 'nsa',
};

const OBJECTS = [
  report(KINDS[0], 'shop/job-web-app', [1, 2, 3, 4, 5], scanned('web')),
  report(KINDS[0], 'bank/job-web-app', [10, 0, 0, 0, 0], scanned('web')),
  report(KINDS[0], 'bank/job-db-app', [0, 0, 0, 0, 0], scanned('clean')),
  ...reports.INCOMPLETE_LABELS.map((label, i) =>
    report(KINDS[0], `bank/job-unknown${i}-app`, [0, 0, 0, 0, 1], scanned('unknown'), { [label]: 'true' }),
  ),
  report(KINDS[1], 'shop/job-web-app', [1, 0, 2, 0], { ...image('web'), secrets: [] }),
  report(KINDS[2], 'shop/job-web', [0, 3, 4, 9], { checks: [] }),
  report(KINDS[3], 'shop/role-admin', [2, 1, 0, 0], { checks: [] }),
  report(KINDS[4], 'clusterrole-admin', [4, 0, 1, 0], { checks: [] }),
  reports.ClusterComplianceReport.of({
    metadata: { name: 'nsa' },
    spec: {
      cron: '0 * * * *',
      reportType: 'summary',
      compliance: { ...compliance, relatedResources: [], controls: [] },
    },
  }),
];

/** What the panels of Grafana's dashboard 17813 ask, and then the whole labels of each family. */
const OWN = 'sum without (cluster, controller, job, pod)';
const OF_IMAGE =
  'namespace="shop", name="job-web-app", resource_kind="JOB", resource_name="web", container_name="app", ' +
  'image_registry="ghcr.io", image_repository="web", image_tag="1", image_digest="sha256:a"';
const ANSWERS = {
  'sum(trivy_image_vulnerabilities)': { '': 27 },
  'sum(trivy_image_exposedsecrets)': { '': 3 },
  'sum(trivy_resource_configaudits)': { '': 16 },
  'sum(trivy_clusterrole_clusterrbacassessments)': { '': 5 },
  'sum by (severity) (trivy_image_vulnerabilities)': severities(11, 2, 3, 4, 7),
  'sum by (severity) (trivy_resource_configaudits)': severities(0, 3, 4, 9),
  'sum by (severity) (trivy_role_rbacassessments)': severities(2, 1, 0, 0),
  'sum by (namespace) (trivy_image_vulnerabilities)': { 'namespace="shop"': 15, 'namespace="bank"': 12 },
  'sum by (namespace) (trivy_image_exposedsecrets)': { 'namespace="shop"': 3 },
  // An image whose scan failed or covered nothing has no zero.
  'sum by (image_repository, image_tag) (trivy_image_vulnerabilities{severity="Critical"})': {
    'image_repository="web", image_tag="1"': 11,
    'image_repository="clean", image_tag="1"': 0,
  },
  [`${OWN} (trivy_image_vulnerabilities == 2)`]: { [`${OF_IMAGE}, severity="High"`]: 2 },
  [`${OWN} (trivy_image_exposedsecrets == 2)`]: { [`${OF_IMAGE}, severity="Medium"`]: 2 },
  [`${OWN} (trivy_resource_configaudits == 9)`]: {
    'namespace="shop", name="job-web", resource_kind="JOB", resource_name="web", severity="Low"': 9,
  },
  'sum by (title, description, status) (trivy_cluster_compliance)': {
    'title="NSA", description="A \\"guide\\"", status="Fail"': 2,
    'title="NSA", description="A \\"guide\\"", status="Pass"': 0,
  },
};

function severities(...counts: number[]) {
  const names = ['Critical', 'High', 'Medium', 'Low', 'Unknown'];
  return Object.fromEntries(counts.map((count, i) => [`severity="${names[i]}"`, count]));
}

export function testReportMetrics(harnessOf: () => Harness) {
  it("answers the queries of trivy-operator's dashboard, and counts nothing twice in a rollout", async () => {
    expect(bundledGauges({ OPERATOR_METRICS_FINDINGS_ENABLED: 'false' })).toEqual([]);
    const harness = harnessOf();
    const controller = controllerOf(KINDS, bundledGauges({}));
    const app = await harness.install([controller, ...KINDS]);
    onTestFinished(() => app.stop());
    await Promise.all(OBJECTS.map((object) => harness.admin.apply(object)));
    await harness.admin.patch(
      reports.ClusterComplianceReport,
      'nsa',
      { status: { summary: { failCount: 2 } } },
      'status',
    );

    const urls: string[] = [];
    async function start(role: 'startWatcher' | 'startPool', more = {}) {
      const runtime = { ...app.runtime, metrics: new Metrics(), ...more };
      const listener = await startListener(runtime, { host: '127.0.0.1', port: 0 }, { probes: new Map() });
      onTestFinished(() => listener.close());
      urls.push(`${listener.url}/metrics`);
      await app[role]({}, runtime);
      return runtime;
    }
    const roles = ['startWatcher', 'startWatcher', 'startPool', 'startPool'] as const;
    const runtimes = await Promise.all(roles.map((role) => start(role)));
    /** As the ServiceMonitors have it: a series' own labels win over its target's. */
    async function scrape() {
      const texts = await Promise.all(urls.map(async (url) => (await fetch(url)).text()));
      return texts.flatMap((text, pod) =>
        [...text.matchAll(/^(trivy_\w+)\{(.*)\} (\S+)$/gm)].map(([, name, own, values]) => {
          const target = Object.entries({ ...RELEASE, pod }).filter(([label]) => !own.includes(`,${label}=`));
          return { series: `${name}{${own},${target.map(([label, it]) => `${label}="${it}"`)}}`, values };
        }),
      );
    }
    let series = [];
    await expect.poll(async () => (series = await scrape())).toHaveLength(35);
    const promql_expr_test = Object.entries(ANSWERS).map(([expr, samples]) => ({
      expr,
      exp_samples: Object.entries(samples).map(([labels, value]) => ({ labels: `{${labels}}`, value })),
    }));
    await evaluate([], [], [{ input_series: series, promql_expr_test }]);

    // A stalled watcher still believes that it holds what another has taken.
    for (const { metrics } of runtimes) {
      const { served } = metrics.custom;
      const id = `${app.runtime.fleet.members()[0].id} reports`;
      if (!served.has(id)) served.set(id, 'replaced');
    }
    await expect.poll(scrape).toHaveLength(35);

    // Another version mirrors the kind in a stream of its own.
    const kind = dropFields(KINDS[2], 'report.scanner');
    const { type: _, ...options } = controller.metrics.find((gauge) => gauge.for === KINDS[2]);
    const next = controllerOf([kind], [defineGauge({ ...options, for: kind })]);
    await start('startWatcher', { controllers: [{ ...app.runtime.controllers[0], controller: next }] });
    const audits = async () => (await scrape()).filter(({ series }) => series.includes('configaudits{'));
    await expect.poll(audits).toHaveLength(4);
  });
}
