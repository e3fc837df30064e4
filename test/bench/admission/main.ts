// `npm run bench:admission`. docs/reference/performance.md has the method.
import { randomUUID } from 'node:crypto';
import { Agent, request } from 'node:https';
import { setTimeout as delay } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { Command, InvalidArgumentError, Option } from 'commander';
import { Pod, ServiceAccount, ValidatingWebhookConfiguration } from 'longshore';
import { freePort } from '../../../infra/sandbox/process.ts';
import type { Admin } from '../../support/admin.ts';
import { startHarness, SYSTEM_NAMESPACE } from '../../support/harness.ts';
import { describeRun } from '../environment.ts';
import { replaceSection } from '../report/document.ts';
import { formatNumber, percentile } from '../report/statistics.ts';
import { meterCpu } from '../usage.ts';
import policies from './policies.ts';

const TARGET_MS = 5;
const WARM_UP_SECONDS = 4;
const ROWS = [
  { title: '`validate`', path: '/validate/without-read', answer: '"allowed":true' },
  { title: '`mutate`, which adds a sidecar', path: '/mutate/without-read', answer: '"patch":' },
  { title: '`validate`, which reads the Namespace', path: '/validate/pod-policy', answer: '"allowed":true' },
];

function parseCount(text: string): number {
  if (/^[1-9]\d{0,3}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Give a whole number from 1 to 9999.');
}

/** A Deployment's Pod, with the defaults, the token volume and the managed fields that the API server gives it. */
async function reviewOfPod(admin: Admin): Promise<Buffer> {
  const namespace = 'store';
  await admin.createNamespace(namespace, { team: 'shop' });
  await admin.apply(ServiceAccount.of({ metadata: { namespace, name: 'default' } }));
  const probe = { httpGet: { path: '/healthz', port: 8080 } };
  const container = (name: string) => ({
    name,
    image: `registry.example.com/shop/${name}:1.2.3`,
    env: Array.from({ length: 12 }, (_, i) => ({ name: `SETTING_${i}`, value: `value-of-setting-${i}` })),
    resources: { requests: { cpu: '100m', memory: '128Mi' }, limits: { memory: '256Mi' } },
    securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: ['ALL'] } },
    volumeMounts: [{ name: 'settings', mountPath: '/etc/settings' }],
  });
  const serving = (name: string) => ({ ...container(name), livenessProbe: probe, readinessProbe: probe });
  const pod = Pod.of({
    metadata: {
      name: 'web-5d4f8c7b9-x2k4q',
      labels: { app: 'web', 'app.kubernetes.io/part-of': 'store', 'pod-template-hash': '5d4f8c7b9' },
      annotations: { 'prometheus.io/scrape': 'true' },
      ownerReferences: [
        { apiVersion: 'apps/v1', kind: 'ReplicaSet', name: 'web-5d4f8c7b9', uid: randomUUID() },
      ],
    },
    spec: {
      initContainers: [container('migrate')],
      containers: [serving('web'), serving('cache')],
      volumes: [{ name: 'settings', configMap: { name: 'web' } }],
    },
  });
  const object = await admin.request('POST', `/api/v1/namespaces/${namespace}/pods?dryRun=All`, pod);
  const userInfo = {
    username: 'system:serviceaccount:kube-system:replicaset-controller',
    groups: ['system:serviceaccounts', 'system:serviceaccounts:kube-system', 'system:authenticated'],
  };
  const asked = { uid: randomUUID(), operation: 'CREATE', namespace, userInfo, object, oldObject: null };
  return Buffer.from(
    JSON.stringify({ apiVersion: 'admission.k8s.io/v1', kind: 'AdmissionReview', request: asked }),
  );
}

function post(agent: Agent, port: number, path: string, review: Buffer): Promise<string> {
  const headers = { 'content-type': 'application/json' };
  return new Promise((resolve, reject) => {
    request({ host: '127.0.0.1', port, path, method: 'POST', headers, agent }, (response) => {
      let answer = '';
      response.on('data', (chunk) => (answer += chunk)).on('end', () => resolve(answer));
    })
      .on('error', reject)
      .end(review);
  });
}

/** Each call is made when it is due, whether or not the earlier ones have ended, and is timed from then. */
async function openLoop(rate: number, seconds: number, call: () => Promise<void>): Promise<number[]> {
  const startedAt = performance.now();
  const latencies: number[] = [];
  const calls: Promise<unknown>[] = [];
  let failure: unknown;
  for (let sent = 0; sent < rate * seconds && !failure; sent++) {
    const dueAt = startedAt + (sent * 1000) / rate;
    while (performance.now() < dueAt) await delay(1);
    calls.push(
      call().then(
        () => latencies.push(performance.now() - dueAt),
        (error: unknown) => (failure = error),
      ),
    );
  }
  await Promise.all(calls);
  if (failure) throw failure;
  return latencies;
}

const { rate, seconds, record } = new Command('npm run bench:admission --')
  .description('Measures the time in which a gateway answers the review of a Pod')
  .option('--rate <count>', 'reviews a second', parseCount, 500)
  .option('--seconds <count>', 'of each row, after its warm-up', parseCount, 10)
  .addOption(new Option('--record', 'updates docs/reference/performance.md').conflicts(['rate', 'seconds']))
  .parse()
  .opts<{ rate: number; seconds: number; record?: boolean }>();

const { date, commit, machine, versions } = await describeRun([]);
const harness = await startHarness({ auditPolicy: undefined });
try {
  const review = await reviewOfPod(harness.admin);
  const app = await harness.install(policies);
  const port = await freePort();
  const functions = fileURLToPath(new URL('policies.ts', import.meta.url));
  const gateway = app.spawn([
    'serve',
    '--functions',
    functions,
    '--webhook-url',
    `https://127.0.0.1:${port}`,
  ]);
  await gateway.ready();
  const name = `${app.name}.${SYSTEM_NAMESPACE}.longshore.dev`;
  const { webhooks } = await harness.admin.get(ValidatingWebhookConfiguration, name);
  const agent = new Agent({ keepAlive: true, maxSockets: 64, ca: atob(webhooks[0].clientConfig.caBundle) });

  const lines = [
    `| ${formatNumber(rate)} reviews a second | Median, ms | p99, ms | Longest, ms | Gateway's CPU for each, ms | p99 under ${TARGET_MS} ms |`,
    '| --- | --: | --: | --: | --: | --- |',
  ];
  for (const { title, path, answer } of ROWS) {
    async function call() {
      const given = await post(agent, port, path, review);
      if (!given.includes(answer)) throw new Error(`${path} answered ${given}`);
    }
    await openLoop(rate, Math.min(WARM_UP_SECONDS, seconds), call);
    const cpu = meterCpu({ gateway: [gateway.pid] });
    const latencies = await openLoop(rate, seconds, call);
    const [median, p99, longest] = [0.5, 0.99, 1].map((share) => percentile(latencies, share));
    const figures = [median!, p99!, longest!, cpu().gateway! / latencies.length].map(formatNumber);
    lines.push(`| ${[title, ...figures, p99! < TARGET_MS ? 'met' : 'missed'].join(' | ')} |`);
  }
  agent.destroy();
  const text = `${lines.join('\n')}\n\n${seconds} s of each, with a review of ${formatNumber(review.length / 1000)} kB, on ${date} at ${commit}: ${machine}.\n${versions}.`;
  console.log(text);
  if (record) await replaceSection('admission', text);
} finally {
  await harness.stop();
}
