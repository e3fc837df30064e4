// What is reported on: revisions, digests, secrets, and images in which Trivy examines nothing.
import { Node, Pod, ReplicaSet } from 'longshore';
import { expect, it } from 'vitest';
import { ExposedSecretReport } from '../../../functions/reports/index.ts';
import { until } from '../../support/until.ts';
import { alpineImage, imageOf, indexOf } from './images.ts';
import {
  has,
  IMAGES,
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

const TOKEN = `ghp_${'a1B2'.repeat(9)}`;
const LEAKY = alpineImage(
  { musl: '1.2.4-r0' },
  { 'app/.env': `DB=near-7c1f\nPASS=beside-9d2e TOKEN=${TOKEN}\n` },
);
const LEAK = { target: '/app/.env', ruleID: 'github-pat', severity: 'CRITICAL', match: 'line 2' };

const secretsOf = (key: string) => world.harness.admin.get(ExposedSecretReport, key);

/** It must run before the others, since it installs the CRD that they need. */
export function secretTest() {
  it.sequential(
    'reports secrets without their values, and vulnerabilities even while that CRD is missing',
    async (context) => {
      const { registry, harness } = world;
      const scan = await scanning(context, ['leak'], { isUpgraded: false });
      await putPullSecret('leak/pull');
      await putReplicaSet('leak/web', podSpec(await registry.push('leaky', LEAKY), WITH_SECRET));
      await scan.start();
      await scan.when('replicaset-web-app', has('CVE-2024-0001'));
      expect(JSON.stringify(scan.app.logs)).toMatch(/does not serve exposedsecretreports/);

      await harness.admin.apply(ExposedSecretReport.crd());
      const [report, findings] = await until(async () => {
        const found = [await secretsOf('leak/replicaset-web-app'), await scan.findings('web')] as any[];
        expect(found[0].report).toMatchObject({ summary: { criticalCount: 1 }, secrets: [LEAK] });
        expect(found[1].parts).toMatchObject([{ name: 'app', totals: { critical: 1, high: 1 } }]);
        return found;
      });
      expect(await scan.scans()).toBe(1);
      expect(JSON.stringify(findings)).toMatch(/in \/app\/.env, line 2.*Upgrade musl to 1.2.5-r0/);
      const stored = await redisContents(scan.app.name);
      expect(stored).toContain('github-pat');
      expect(stored + JSON.stringify([report, scan.app.logs])).not.toMatch(/a1B2a1B2|near-7c1f|beside-9d2e/);
    },
  );
}

export function coverageTests() {
  it('looks for secrets alone without a database, and shows a failure without counting it', async (context) => {
    const env = {
      OPERATOR_VULNERABILITY_SCANNER_ENABLED: 'false',
      OPERATOR_EXPOSED_SECRET_SCANNER_ENABLED: 'true',
      LONGSHORE_TRIVY_DB_DIR: undefined,
    };
    const scan = await scanning(context, ['secrets'], { env });
    await putPullSecret('secrets/pull');
    const images = {
      app: await world.registry.push('leaky', LEAKY),
      env: await world.registry.push(
        'leaky-env',
        imageOf({ app: 'static' }, undefined, { Env: [`TOKEN=${TOKEN}`] }),
      ),
      gone: `${world.registry.host}/absent:1`,
    };
    await putReplicaSet('secrets/web', podSpec(images, WITH_SECRET));
    await scan.start();
    await until(async () => {
      expect((await secretsOf('secrets/replicaset-web-app')).report.secrets).toMatchObject([LEAK]);
      expect((await secretsOf('secrets/replicaset-web-env')).report.secrets).toMatchObject([
        { target: 'the image config', ruleID: 'github-pat' },
      ]);
      expect((await secretsOf('secrets/replicaset-web-gone')).report).toMatchObject({
        summary: { lowCount: 0 },
        secrets: [{ ruleID: 'SCAN-FAILED' }],
      });
    });
    expect(await scan.reports()).toEqual([]);
  });

  it('marks an image whose packages Trivy does not examine', async (context) => {
    const scan = await scanning(context, ['bare']);
    const leftPad = { 'app/node_modules/left-pad/package.json': '{"name":"left-pad","version":"1.0.0"}' };
    const cases = {
      scratch: [imageOf({ app: 'static' }), /recognises no packages/],
      fedora: [
        imageOf({ 'etc/fedora-release': 'Fedora release 39\n', ...leftPad }),
        /no advisories .* fedora 39/,
      ],
      sid: [imageOf({ 'etc/debian_version': 'forky/sid\n' }), /no advisories .* debian forky/],
      future: [
        alpineImage({ musl: '1.2.4-r0' }, { 'etc/alpine-release': '3.190.0\n' }),
        /no advisories .* 3.190/,
      ],
      stripped: [alpineImage({}), /no list of system packages/],
    } as const;
    const images: Record<string, string> = {
      node: await world.registry.push('bare/node', imageOf(leftPad)),
      clean: `${world.registry.host}/clean:1`,
    };
    for (const [name, [image]] of Object.entries(cases))
      images[name] = await world.registry.push(`bare/${name}`, image);
    await putPullSecret('bare/pull');
    const redHat = imageOf({
      'etc/redhat-release': 'Red Hat Enterprise Linux release 19.0 (Future)\n',
      'var/lib/rpmmanifest/container-manifest-2':
        'zlib\t1.2-1.el19\t0\t0\tRed Hat, Inc.\t(none)\t1\tx86_64\t0\tzlib-1.2-1.el19.src.rpm\n',
    });
    await putReplicaSet('bare/rhel', podSpec(await world.registry.push('bare/rhel', redHat), WITH_SECRET));
    await putReplicaSet('bare/web', podSpec(images, WITH_SECRET));
    await scan.start();
    await scan.when('replicaset-rhel-app', (one) => expect(note(one, 'scan-error')).toMatch(/CPE indices/));
    await scan.when('replicaset-web-clean', has());
    await scan.when('replicaset-web-node', has('CVE-2024-0003'));
    await scan.when('replicaset-web-fedora', has('NOT-COVERED', 'CVE-2024-0003'));
    for (const [name, [, reason]] of Object.entries(cases)) {
      const report = await scan.when(`replicaset-web-${name}`, (one) =>
        expect(note(one, 'uncovered')).toMatch(reason),
      );
      expect([
        report.metadata.labels['longshore.dev/not-covered'],
        report.report.summary.unknownCount,
      ]).toEqual(['true', 1]);
    }
    await until(async () => {
      const { parts } = (await scan.findings('web'))!;
      expect(
        parts
          .filter(({ uncovered }) => uncovered)
          .map(({ name }) => name)
          .sort(),
      ).toEqual(Object.keys(cases).sort());
      expect(parts.map(({ totals }) => totals.unknown)).toEqual(Object.keys(images).map(() => 0));
    });
  });

  it('reports every digest and platform that runs, and every revision that has Pods', async (context) => {
    const { registry, harness } = world;
    const { admin } = harness;
    const scan = await scanning(context, ['mixed-nodes']);
    const key = (name: string) => `mixed-nodes/${name}`;
    const names = (...expected: string[]) =>
      until(async () =>
        expect(
          (await scan.reports()).map(({ metadata }) => metadata.name.replace('replicaset-', '')),
        ).toEqual(expected),
      );
    await putPullSecret(key('pull'));
    const index = indexOf({ amd64: IMAGES.musl, arm64: IMAGES.zlib });
    const spec = podSpec(await registry.push('agent', index), WITH_SECRET);
    const rollout = {
      apiVersion: 'argoproj.io/v1alpha1',
      kind: 'Rollout',
      metadata: { name: 'agent', uid: 'rollout' },
    };
    const revision = (number: number) => ({
      ...ownedBy(rollout),
      annotations: { 'example.com/revision': '4f2a9c1', 'rollout.argoproj.io/revision': `${number}` },
    });
    const scale = async (name: string, replicas: number) => {
      await admin.patch(ReplicaSet, key(name), { spec: { replicas } });
      await admin.patch(ReplicaSet, key(name), { status: { replicas } }, 'status');
    };
    const set = await putReplicaSet(key('old'), spec, revision(1));
    await scale('old', 2);
    for (const architecture of ['amd64', 'arm64']) {
      await admin.apply(
        Node.of({ metadata: { name: architecture, labels: { 'kubernetes.io/arch': architecture } } }),
      );
      await putPod(key(architecture), { ...spec, nodeName: architecture }, ownedBy(set));
      await setImageId(key(architecture), `${registry.host}/agent@${index.digest}`);
    }
    await scan.start();
    const first = await scan.when('replicaset-old-app', has('CVE-2024-0001'));
    await scan.when('replicaset-old-app.2', has('CVE-2024-0002'));
    await until(async () =>
      expect((await scan.findings('old'))!.parts).toMatchObject(
        [IMAGES.musl, IMAGES.zlib].map(({ digest }) => ({
          name: 'app',
          image: `${registry.host}/agent:1@${digest}`,
        })),
      ),
    );
    expect(await scan.findings('agent', 'Rollout')).toMatchObject({ revisionOf: { number: 1 } });

    await putReplicaSet(key('new'), spec, revision(2));
    await names('new-app', 'old-app', 'old-app.2');
    expect(await scan.report('replicaset-old-app')).toEqual(first);
    await admin.patch(Pod, key('amd64'), { status: { phase: 'Failed' } }, 'status');
    await scan.when('replicaset-old-app', has('CVE-2024-0002'));
    // The rollout is aborted, the workload is scaled to zero, and then it is rolled back.
    await scale('new', 0);
    await names('old-app');
    await scale('old', 0);
    await names('new-app');
    await admin.patch(ReplicaSet, key('old'), { metadata: revision(3) });
    await names('old-app');
    expect(await scan.scans()).toBe(2);
    const asked = (await scan.app.requests()).map(({ resource }) => resource);
    expect(asked.filter((resource) => ['nodes', 'deployments'].includes(resource!))).toEqual(['nodes']);
  });
}
