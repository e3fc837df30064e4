import { CronJob, Deployment, Job, Node, Pod } from 'longshore';
import { expect, it } from 'vitest';
import { VulnerabilityReport } from '../../../functions/reports/index.ts';
import { plan } from '../../../worker/tools/plan.ts';
import { until } from '../../support/until.ts';
import { alpineImage, indexOf } from './images.ts';
import { writeDatabase } from './trivy-database.ts';
import {
  has,
  IMAGES,
  MONDAY,
  note,
  ownedBy,
  podSpec,
  putPod,
  putPullSecret,
  putReplicaSet,
  redisContents,
  scanning,
  setImageId,
  WITH_SECRET,
  world,
} from './world.ts';

export function reportTests() {
  it('reports on what really runs, in every sort of container, and on current revisions alone', async (context) => {
    const { registry, harness } = world;
    const { admin } = harness;
    const scan = await scanning(context, ['shop']);
    await putPullSecret('shop/pull');
    const leftPad = { 'app/node_modules/left-pad/package.json': '{"name":"left-pad","version":"1.0.0"}' };
    const amd64 = alpineImage({ musl: '1.2.4-r0' }, leftPad);
    const index = indexOf({ amd64, arm64: IMAGES.zlib });
    await registry.push('web', IMAGES.clean, 'old');
    const image = await registry.push('web', index);
    const revision = (number: number) => ({
      annotations: { 'deployment.kubernetes.io/revision': `${number}` },
    });
    const labels = { app: 'web' };
    const deployment = await admin.apply(
      Deployment.of({
        metadata: { namespace: 'shop', name: 'web', ...revision(1) },
        spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: podSpec(image) } },
      }),
    );
    const initContainers = [{ name: 'init', image: `${registry.host}/clean:1` }];
    const spec = podSpec(image, { ...WITH_SECRET, initContainers });
    const set = await putReplicaSet('shop/web-1', spec, { ...revision(1), ...ownedBy(deployment) });

    const { controllers, fleet, log } = scan.app.runtime;
    const planned = await plan({
      controllers: [controllers[0]!.controller],
      cluster: fleet.members()[0]!,
      log,
    });
    expect(planned.changes.map(({ after }) => after!.metadata.name)).toContain('replicaset-web-1-app');
    expect(planned.failures).toEqual([]);
    expect(await scan.scans()).toBe(0);

    await scan.start();
    const first = await scan.when('replicaset-web-1-app', has('CVE-2024-0001', 'CVE-2024-0003'));
    expect(first.metadata.ownerReferences).toMatchObject([{ uid: set.metadata.uid }]);
    expect(first.report).toMatchObject({
      scanner: { name: 'Trivy', version: expect.stringMatching(/^0\.70\.\d+$/) },
      registry: { server: registry.host },
      artifact: { repository: 'web', tag: '1', digest: index.digest },
      os: { family: 'alpine', name: '3.19.0' },
      summary: { criticalCount: 0, highCount: 1, mediumCount: 0, lowCount: 1, unknownCount: 0 },
      vulnerabilities: [
        {
          resource: 'musl',
          installedVersion: '1.2.4-r0',
          fixedVersion: '1.2.5-r0',
          severity: 'HIGH',
          score: 7.5,
        },
        { resource: 'left-pad', packageType: 'node-pkg', publishedDate: '2024-01-02T00:00:00Z' },
      ],
    });
    await scan.when('replicaset-web-1-init', has());

    await admin.apply(Node.of({ metadata: { name: 'arm', labels: { 'kubernetes.io/arch': 'arm64' } } }));
    await putPod('shop/web-1-a', { ...spec, nodeName: 'arm' }, ownedBy(set));
    await setImageId('shop/web-1-a', `docker-pullable://${registry.host}/web@${index.digest}`);
    const onArm = await scan.when('replicaset-web-1-app', has('CVE-2024-0002'));
    expect([onArm.metadata.uid, note(onArm, 'platform')]).toEqual([first.metadata.uid, 'linux/arm64']);
    await setImageId('shop/web-1-a', `${registry.host}/web@${IMAGES.clean.digest}`);
    expect((await scan.when('replicaset-web-1-app', has())).report.artifact.digest).toBe(IMAGES.clean.digest);

    const ephemeralContainers = [{ name: 'debug', image: `${registry.host}/zlib:1` }];
    await admin.patch(Pod, 'shop/web-1-a', { spec: { ephemeralContainers } }, 'ephemeralcontainers');
    const debug = await scan.when('replicaset-web-1-debug', has('CVE-2024-0002'));
    await admin.patch(VulnerabilityReport, `shop/${debug.metadata.name}`, {
      report: { vulnerabilities: [] },
    });
    await scan.when('replicaset-web-1-debug', has('CVE-2024-0002'));

    const template = { spec: podSpec(image, { ...WITH_SECRET, restartPolicy: 'Never' }) };
    const cronJob = await admin.apply(
      CronJob.of({
        metadata: { namespace: 'shop', name: 'nightly' },
        spec: { schedule: '@daily', jobTemplate: { spec: { template } } },
      }),
    );
    const jobMetadata = { namespace: 'shop', name: 'nightly-1', ...ownedBy(cronJob) };
    const job = await admin.apply(Job.of({ metadata: jobMetadata, spec: { template } }));
    await putPod('shop/nightly-1-a', template.spec, ownedBy(job));
    await setImageId('shop/nightly-1-a', `${registry.host}/web@${IMAGES.zlib.digest}`);
    await scan.when('cronjob-nightly-app', has('CVE-2024-0002'));

    await putReplicaSet('shop/web-2', podSpec(image, WITH_SECRET), {
      ...revision(2),
      ...ownedBy(deployment),
    });
    await until(async () => {
      expect((await scan.reports()).map(({ metadata }) => metadata.name)).toEqual([
        'cronjob-nightly-app',
        'replicaset-web-2-app',
      ]);
      expect(await scan.findings('web-1')).toBeUndefined();
    });
    expect(await scan.scans()).toBe(3);
  });

  it('cuts a result that etcd would refuse, and after a loss of Redis neither scans nor writes', async (context) => {
    const scan = await scanning(context, ['large']);
    const severityOf = (i: number) => (i % 100 === 99 ? 'CRITICAL' : i % 10 === 9 ? 'HIGH' : 'LOW');
    const advisories = Array.from({ length: 6000 }, (_, i) => ({
      id: `CVE-2023-${10_000 + i}`,
      name: 'musl',
      fixed: '9-r0',
      severity: severityOf(i),
      title: 'A <long> & "wordy" title, in Français',
    }));
    await writeDatabase(scan.directory, advisories, MONDAY);
    await putPullSecret('large/pull');
    await putReplicaSet('large/big', podSpec(`${world.registry.host}/musl:1`, WITH_SECRET));
    await scan.start();
    const report = await scan.when('replicaset-big-app', (one) => expect(one).toBeDefined());

    const { summary, vulnerabilities } = report.report;
    expect(summary).toMatchObject({ criticalCount: 60, highCount: 540, lowCount: 5400 });
    expect(vulnerabilities.length + Number(note(report, 'omitted'))).toBe(6000);
    expect(vulnerabilities.map(({ severity }: any) => severity[0]).join('')).toMatch(/^C{60}H{540}L+$/);
    const bytes = Buffer.byteLength(JSON.stringify(report).replace(/[<>&]/g, '\\u0000'));
    expect(bytes).toBeGreaterThan(980_000);
    expect(bytes).toBeLessThanOrEqual(1_000_000);
    const uncut = { ...report.report, vulnerabilities: advisories.map(() => vulnerabilities.at(-1)) };
    const whole = { ...report, metadata: { namespace: 'large', name: 'whole' }, report: uncut };
    await expect(world.harness.admin.create(whole)).rejects.toThrow(/too large|larger than max/i);

    const totals = { critical: 60, high: 540, low: 5400 };
    await until(async () =>
      expect((await scan.findings('big'))?.parts).toMatchObject([{ name: 'app', totals }]),
    );
    await scan.app.settled();
    const writes = (await scan.app.writes()).length;
    await scan.loseRedis();
    await until(async () =>
      expect((await scan.findings('big'))?.lists[0]).toHaveLength(vulnerabilities.length),
    );
    await scan.app.settled();
    expect([await scan.scans(), (await scan.app.writes()).length]).toEqual([1, writes]);
    const contents = await redisContents(scan.app.name);
    expect(contents).toContain('criticalCount');
    expect(contents).not.toContain('wordy');
  });
}
