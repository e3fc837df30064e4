import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ServiceAccount } from 'longshore';
import { expect, it } from 'vitest';
import { VulnerabilityReport } from '../../../functions/reports/index.ts';
import { memberOf, SimpleFleet } from '../../../worker/fleet/members.ts';
import { until } from '../../support/until.ts';
import { alpineImage } from './images.ts';
import { ENCODED_LOGIN, LOGIN, startFront } from './registry-server.ts';
import {
  idsIn,
  IMAGES,
  note,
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

/** Listing hundreds of reports at each poll would take the CPU from the workers that write them. */
async function countReports(namespace: string): Promise<number> {
  const { apiVersion, plural } = VulnerabilityReport;
  const path = `/apis/${apiVersion}/namespaces/${namespace}/${plural}?limit=1`;
  const { items, metadata } = await world.harness.admin.request('GET', path);
  return items.length + (metadata.remainingItemCount ?? 0);
}

export function sharingTests() {
  it.sequential(
    'scans 5 images once for 500 workloads in two clusters, two at a time on three workers',
    async (context) => {
      const front = await startFront(world.registry);
      context.onTestFinished(front.stop);
      const env = {
        OPERATOR_CONCURRENT_SCAN_JOBS_LIMIT: '2',
        OPERATOR_EXPOSED_SECRET_SCANNER_ENABLED: 'false',
      };
      const scan = await scanning(context, ['east', 'west'], { env, hosts: [front.host] });
      const { runtime } = scan.app;
      const { client } = runtime.fleet.members()[0]!;
      const members = ['east', 'west'].map((name) => memberOf({ name, client, namespaces: [name] }));
      runtime.fleet = new SimpleFleet(runtime.fleet.home, members);
      for (let i = 0; i < 5; i++)
        await world.registry.push(`many/${i}`, alpineImage({ musl: `1.2.${i}-r0` }));
      await Promise.all([
        scan.app.startWatcher(),
        scan.startWorker(),
        scan.startWorker(),
        scan.startWorker(),
      ]);

      await scan.hold();
      const put = (i: number) =>
        putReplicaSet(`${i % 2 ? 'east' : 'west'}/w${i}`, podSpec(`${front.host}/many/${i % 5}:1`));
      await Promise.all(Array.from({ length: 500 }, (_, i) => put(i)));
      await until(async () => expect(await scan.scans()).toBe(2));
      await scan.release();
      // Sooner than the two minutes after which a key that was never woken asks again.
      await until(async () => {
        expect(
          await scan.app.metric('longshore_reconciles_total', { result: 'success' }),
        ).toBeGreaterThanOrEqual(500);
        expect((await countReports('east')) + (await countReports('west'))).toBe(500);
      }, 100_000);

      const reports = [...(await scan.reports('east')), ...(await scan.reports('west'))];
      expect(new Set(reports.map((report) => idsIn(report).join()))).toEqual(new Set(['CVE-2024-0001']));
      expect(new Set(reports.map(({ report }) => report.vulnerabilities[0].installedVersion)).size).toBe(5);
      expect(await scan.scans()).toBe(5);
      let running = 0;
      const lines = (await scan.read('scans')).trim().split('\n');
      expect(Math.max(...lines.map((line) => (running += line === 'end' ? -1 : 1)))).toBe(2);
      const count = (pattern: RegExp) => front.requests.filter(({ line }) => pattern.test(line)).length;
      expect(count(/blobs/)).toBe(10);
      expect(count(/^GET .*manifests/)).toBeLessThanOrEqual(15);
      expect(count(/^HEAD/)).toBeLessThanOrEqual(30);
    },
  );

  it('gives a private result only to those who can pull it, and keeps their logins to itself', async (context) => {
    const { registry, harness } = world;
    // It has the private image's manifest, and other layers.
    const pretender = await startFront(
      registry,
      ({ url }, answer) => url!.includes('/blobs/') && answer.end('other'),
    );
    const mirror = await startFront(registry);
    context.onTestFinished(() => [pretender, mirror].forEach(({ stop }) => stop()));
    const dockerConfig = join(harness.plane.directory, 'docker');
    await mkdir(dockerConfig);
    const auths = { [registry.host]: { auth: ENCODED_LOGIN } };
    await writeFile(join(dockerConfig, 'config.json'), JSON.stringify({ auths }));
    const helper = join(dockerConfig, '..', 'docker-credential-test');
    const answer = JSON.stringify({ Username: LOGIN.username, Secret: LOGIN.password });
    await writeFile(helper, `#!/bin/sh\necho '${answer}'\n`, { mode: 0o755 });
    const rule = { helper, registries: [registry.host], clusters: ['*/*'], namespaces: ['granted'] };
    const env = {
      LONGSHORE_VULNERABILITIES_LOGINS: JSON.stringify([rule]),
      DOCKER_CONFIG: dockerConfig,
      TRIVY_USERNAME: LOGIN.username,
      TRIVY_PASSWORD: LOGIN.password,
    };
    const scan = await scanning(context, ['owner', 'other', 'granted'], {
      env,
      hosts: [pretender.host, mirror.host],
    });
    const image = `${registry.host}/zlib:1`;
    const wrong = btoa('puller:wrong-5b1d0e');
    const failing = async (name: string, pattern: RegExp) => {
      const report = await scan.when(
        name,
        (one) => expect(note(one, 'scan-error')).toMatch(pattern),
        'other',
      );
      expect(idsIn(report)).toEqual(['SCAN-FAILED']);
    };

    await putReplicaSet('other/early', podSpec(`${pretender.host}/zlib:1`));
    await scan.start();
    await failing('replicaset-early-app', /^InvalidImage: What the registry sent is not/);

    await putPullSecret('owner/stale', wrong);
    await putPullSecret('owner/pull');
    await putPullSecret('owner/legacy', ENCODED_LOGIN, 'dockercfg');
    const account = {
      metadata: { namespace: 'owner', name: 'robot' },
      imagePullSecrets: [{ name: 'legacy' }],
    };
    await harness.admin.apply(ServiceAccount.of(account));
    const imagePullSecrets = ['absent', 'stale', 'pull'].map((name) => ({ name }));
    await putReplicaSet('owner/listed', podSpec(image, { imagePullSecrets }));
    await putReplicaSet('owner/robot', podSpec(image, { serviceAccountName: 'robot' }));
    for (const name of ['listed', 'robot']) {
      await scan.when(`replicaset-${name}-app`, (report) => expect(idsIn(report)).toEqual(['CVE-2024-0002']));
    }

    await putReplicaSet('granted/web', podSpec(image));
    await scan.when('replicaset-web-app', (one) => expect(idsIn(one)).toEqual(['CVE-2024-0002']), 'granted');

    await putPullSecret('other/stale', wrong);
    await putReplicaSet('other/none', podSpec(image, WITH_SECRET));
    await putReplicaSet('other/wrong', podSpec(image, { imagePullSecrets: [{ name: 'stale' }] }));
    await putReplicaSet('other/late', podSpec(`${pretender.host}/zlib@${IMAGES.zlib.digest}`));
    await putReplicaSet('other/mirrored', podSpec(`${mirror.host}/zlib:1`));
    await putPod('other/forged', podSpec(`${mirror.host}/absent:1`));
    await setImageId('other/forged', `${registry.host}/zlib@${IMAGES.zlib.digest}`);
    await failing('replicaset-none-app', /^Unauthorized: .*no login matches it.*Secret pull$/);
    await failing('replicaset-wrong-app', /^Unauthorized: .*no login was accepted/);
    await failing('replicaset-late-app', /^InvalidImage/);
    await failing('pod-forged-app', /^ImageNotFound: .*manifests\/sha256/);
    await scan.when(
      'replicaset-mirrored-app',
      (one) => expect(idsIn(one)).toEqual(['CVE-2024-0002']),
      'other',
    );
    expect(await scan.scans()).toBe(1);

    await scan.app.settled();
    const events = () => harness.admin.list({ apiVersion: 'v1', kind: 'Event' }, { namespace: 'other' });
    const places = [
      [await redisContents(scan.app.name), '"vulnerabilityID":"CVE-2024-0002"'],
      [JSON.stringify(scan.app.logs), 'no login was accepted'],
      [JSON.stringify([await scan.reports('owner'), await scan.reports('other')]), 'SCAN-FAILED'],
      [JSON.stringify(await events()), 'no login was accepted'],
      [await scan.read('scans'), '--input=image'],
      [await scan.read('env'), 'TMPDIR='],
      [await scan.app.metrics.registry.metrics(), 'vulnerabilities'],
    ];
    const stored = btoa(JSON.stringify({ auths }));
    for (const [text, expected] of places) {
      expect(text).toContain(expected);
      for (const secret of [LOGIN.password, ENCODED_LOGIN, stored, wrong, 'wrong-5b1d0e', dockerConfig]) {
        expect(text).not.toContain(secret);
      }
    }
    expect(await scan.read('scans')).not.toContain('zlib');
    expect([...pretender.requests, ...mirror.requests].filter(({ authorization }) => authorization)).toEqual(
      [],
    );
  });
}
