// `cis` and `vulnerabilities` in a release of their own, set up as their pages say. Trivy and the registry are real.
// kube-bench.sh stands in for kube-bench.
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { inject, test } from 'vitest';
import { ENCODED_LOGIN, LOGIN } from '../../functions/vulnerabilities/registry-server.ts';
import { recordedLog } from '../../support/kube-bench.ts';
import type { Host } from './host.ts';
import { nameOf, namespaceOn, WAIT } from './namespace.ts';
import { REGISTRY } from './node.ts';
import { object } from './stack-cluster.ts';

const small = { resources: { requests: { cpu: '10m', memory: '192Mi' } } };
const VALUES = {
  functions: ['cis', 'vulnerabilities'],
  namespaces: ['shop', 'cis-scans'],
  cis: { namespace: 'cis-scans' },
  env: {
    LONGSHORE_REPORTS_EXCLUDE_NAMESPACES: 'cis-scans',
    LONGSHORE_VULNERABILITIES_REGISTRIES: REGISTRY,
    LONGSHORE_VULNERABILITIES_HTTP_REGISTRIES: REGISTRY,
    LONGSHORE_TRIVY_DB_REPOSITORY: `${REGISTRY}/trivy-db:2`,
  },
  pools: {
    vulnerabilities: { ...small, env: { TRIVY_USERNAME: LOGIN.username, TRIVY_PASSWORD: LOGIN.password } },
  },
  watcher: { replicas: 1 },
  worker: { replicas: 1 },
  gateway: { enabled: false },
};

/** The image has no program, so it runs one of the host's. */
function webPod() {
  const path = join(inject('programs').packages, 'usr/bin/catatonit');
  const volumeMounts = [{ name: 'pause', mountPath: '/pause' }];
  const spec = {
    imagePullSecrets: [{ name: 'registry' }],
    containers: [{ name: 'web', image: `${REGISTRY}/shop/web:1`, command: ['/pause', '-P'], volumeMounts }],
    volumes: [{ name: 'pause', hostPath: { path } }],
  };
  return object('Pod', 'web', { spec });
}

export function testScans(host: () => Host): void {
  const [system, shop, scans] = ['security', 'shop', 'cis-scans'].map((namespace) =>
    namespaceOn(() => ({ host: host(), namespace })),
  );
  const inRegistry = (name: string) => host().path(`registry/${name}`);

  async function startShop(): Promise<void> {
    const server = [join(import.meta.dirname, 'registry.ts'), REGISTRY, inRegistry('')];
    host().startDaemon(process.execPath, '--import=tsx', ...server);
    await host().waitFor('test', '-s', inRegistry('digest'));
    await shop.kubectl('wait', '--for=create', WAIT, 'serviceaccount/default');
    const stringData = {
      '.dockerconfigjson': JSON.stringify({ auths: { [REGISTRY]: { auth: ENCODED_LOGIN } } }),
    };
    await shop.apply(
      object('Secret', 'registry', { type: 'kubernetes.io/dockerconfigjson', stringData }),
      webPod(),
    );
    await shop.kubectl('wait', '--for=condition=Ready', WAIT, 'pod/web');
  }

  test('a node and a private image get their reports, though both workers are killed mid-scan', async ({
    expect,
    onTestFailed,
  }) => {
    onTestFailed(async () => {
      console.log(await system.kubectl('get', 'pods,events', '--all-namespaces'));
      console.log(
        await system.kubectl('logs', '--selector=app.kubernetes.io/instance', '--prefix', '--tail=15'),
      );
    });
    const holds = [inRegistry('hold'), host().path('root/var/lib/kubelet/hold')];
    mkdirSync(inRegistry(''));
    for (const hold of holds) writeFileSync(hold, '');
    await Promise.all([system.create(), shop.create('privileged'), scans.create('privileged')]);
    await startShop();
    await system.deploy(VALUES);

    await expect.poll(() => existsSync(inRegistry('held'))).toBe(true);
    await expect
      .poll(async () => (await scans.get('pods')).items)
      .toMatchObject([{ status: { phase: 'Running' } }]);
    const [job] = (await scans.get('jobs')).items;
    const workers = await system.podsOf('worker');
    expect(workers).toHaveLength(2);
    await Promise.all(workers.map(system.crash));
    expect((await shop.get('vuln,ciskubebenchreports')).items).toEqual([]);
    for (const hold of holds) rmSync(hold);

    await shop.kubectl('wait', '--for=create', WAIT, 'vuln/pod-web-web');
    expect((await shop.get('vuln/pod-web-web')).report).toMatchObject({
      scanner: { version: expect.stringMatching(/^\d+\.\d+\.\d+$/) },
      registry: { server: REGISTRY },
      artifact: { repository: 'shop/web', digest: readFileSync(inRegistry('digest'), 'utf8') },
      vulnerabilities: [{ vulnerabilityID: 'CVE-2024-0001', resource: 'musl', severity: 'HIGH' }],
    });

    await shop.kubectl('wait', '--for=create', WAIT, 'exposedsecrets/pod-web-web');
    const exposed = await shop.get('exposedsecrets/pod-web-web');
    expect(exposed.report.secrets).toMatchObject([{ target: '/app/.env', ruleID: 'github-pat' }]);
    expect(JSON.stringify(exposed)).not.toContain('ghp_');

    await scans.kubectl('wait', '--for=create', WAIT, 'ciskubebenchreport/host');
    const { metadata, report } = await scans.get('ciskubebenchreport/host');
    const { total_pass: passCount, total_fail: failCount } = JSON.parse(recordedLog('worker')).Controls[0];
    expect(report.summary).toMatchObject({ passCount, failCount });
    // The scan that the killed worker began is the one that was collected.
    expect(metadata.annotations['longshore.dev/cis-job']).toBe(job.metadata.uid);
    await expect.poll(() => scans.kubectl('get', 'jobs,pods', '--output=name')).toBe('');

    const killed = '--for=jsonpath={.status.containerStatuses[0].lastState.terminated.exitCode}=137';
    await system.kubectl('wait', killed, WAIT, ...workers.map((pod) => `pod/${nameOf(pod)}`));
  });
}
