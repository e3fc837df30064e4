import { randomBytes } from 'node:crypto';
import { rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ConfigMap, defineController } from 'longshore';
import { expect, it } from 'vitest';
import { until } from '../../support/until.ts';
import { alpineImage } from './images.ts';
import {
  has,
  idsIn,
  note,
  podSpec,
  putPullSecret,
  putReplicaSet,
  scanning,
  WITH_SECRET,
  world,
} from './world.ts';

const failsWith = (pattern: RegExp) => (report: any) => expect(note(report, 'scan-error')).toMatch(pattern);

export function failureTests() {
  it('shows each failure, keeps what it knew, and recovers', async (context) => {
    const { registry, harness } = world;
    const scan = await scanning(context, ['faults'], { env: { OPERATOR_SCAN_JOB_RETRY_AFTER: '700ms' } });
    const named = (name: string) => `${registry.host}/${name}:1`;
    const put = (good: string) =>
      putReplicaSet('faults/web', podSpec({ good, absent: named('absent'), flag: '--help' }, WITH_SECRET));
    await putPullSecret('faults/pull');
    await put(named('musl'));
    await rename(join(scan.directory, 'trivy'), join(scan.directory, 'away'));
    await scan.start();
    await scan.when(
      'replicaset-web-good',
      failsWith(/^ScannerUnavailable: Trivy was not found .*LONGSHORE_TRIVY/),
    );
    await rename(join(scan.directory, 'away'), join(scan.directory, 'trivy'));

    const good = await scan.when('replicaset-web-good', (one) =>
      expect(idsIn(one)).toEqual(['CVE-2024-0001']),
    );
    expect([note(good, 'scan-error'), good.metadata.labels['longshore.dev/scan-failed']]).toEqual([
      undefined,
      undefined,
    ]);
    await scan.when('replicaset-web-flag', failsWith(/^InvalidImage: "--help" is not an image name$/));
    const absent = await scan.when('replicaset-web-absent', failsWith(/^ImageNotFound: .* answered 404/));
    expect(absent.metadata.labels['longshore.dev/scan-failed']).toBe('true');
    expect(absent.report).toMatchObject({
      summary: { unknownCount: 1 },
      vulnerabilities: [{ vulnerabilityID: 'SCAN-FAILED', title: expect.stringContaining('404') }],
    });

    await put(named('gone'));
    const kept = await scan.when('replicaset-web-good', failsWith(/^ImageNotFound/));
    expect([idsIn(kept), note(kept, 'outdated')]).toEqual([['SCAN-FAILED', 'CVE-2024-0001'], named('gone')]);
    const { artifact, updateTimestamp } = good.report;
    expect(kept.report).toMatchObject({
      artifact,
      updateTimestamp,
      summary: { highCount: 1, unknownCount: 1 },
    });
    await until(async () => {
      const parts = Object.fromEntries((await scan.findings('web'))!.parts.map((part) => [part.name, part]));
      expect(parts).toMatchObject({
        good: { error: expect.stringContaining('gone'), totals: { high: 1, unknown: 0 } },
        absent: { error: expect.stringContaining('404') },
      });
      const events = await harness.admin.list({ apiVersion: 'v1', kind: 'Event' }, { namespace: 'faults' });
      const message = expect.stringMatching(/^Container good: ImageNotFound/);
      expect(events).toContainEqual(
        expect.objectContaining({ type: 'Warning', reason: 'ScanFailed', message }),
      );
    });

    const runs = () => scan.app.metric('longshore_reconciles_total');
    const [writes, before] = [(await scan.app.writes()).length, await runs()];
    await until(async () => expect(await runs()).toBeGreaterThan(before + 1));
    expect(await scan.app.writes()).toHaveLength(writes);

    await put(named('clean'));
    const mended = await scan.when('replicaset-web-good', (one) => expect(idsIn(one)).toEqual([]));
    expect([mended.metadata.uid, note(mended, 'outdated')]).toEqual([good.metadata.uid, undefined]);
  });

  it('fails only the images that do not fit in the scratch disk, as layers or unpacked', async (context) => {
    const { registry } = world;
    const scan = await scanning(context, ['full'], {
      env: { LONGSHORE_VULNERABILITIES_SCRATCH_MEGABYTES: '3' },
    });
    const put = (name: string) =>
      putReplicaSet(`full/${name}`, podSpec(`${registry.host}/${name}:1`, WITH_SECRET));
    const isTooLarge = failsWith(
      /^ImageTooLarge: The image does not fit in the worker's 3 MB of scratch disk/,
    );
    await registry.push('large', alpineImage({}, { noise: randomBytes(3e6) }));
    await Promise.all([putPullSecret('full/pull'), scan.hold(), put('large'), put('zlib'), scan.start()]);
    await scan.when('replicaset-large-app', isTooLarge);

    const directory = await until(async () => /^TMPDIR=(.+)\n/m.exec(await scan.read('env'))![1]);
    await writeFile(join(directory, 'unpacked'), randomBytes(3e6));
    await scan.when('replicaset-zlib-app', isTooLarge);
    await Promise.all([scan.release(), put('musl')]);
    await scan.when('replicaset-musl-app', has('CVE-2024-0001'));
  });

  it('runs other functions during a scan, shows the next as pending, and ends it at the timeout', async (context) => {
    const seen: string[] = [];
    const other = defineController({
      name: 'other',
      for: ConfigMap,
      reconcile: (map) => void seen.push(map.metadata.name),
    });
    const env = { OPERATOR_SCAN_JOB_TIMEOUT: '4s', OPERATOR_CONCURRENT_SCAN_JOBS_LIMIT: '1' };
    const scan = await scanning(context, ['slow'], { env, others: [other] });
    await putPullSecret('slow/pull');
    await Promise.all([scan.app.startWatcher(), scan.app.startPool({ concurrency: 2 }), scan.hold()]);
    await putReplicaSet('slow/first', podSpec(`${world.registry.host}/musl:1`, WITH_SECRET));
    await until(async () => expect(await scan.scans()).toBe(1));
    await world.harness.admin.apply(ConfigMap.of({ metadata: { namespace: 'slow', name: 'meanwhile' } }));
    await putReplicaSet('slow/second', podSpec(`${world.registry.host}/zlib:1`, WITH_SECRET));
    await until(async () => {
      expect(seen).toContain('meanwhile');
      expect((await scan.findings('second'))?.parts).toMatchObject([{ pending: true }]);
    });
    expect(await scan.report('replicaset-second-app')).toBeUndefined();
    await scan.when('replicaset-first-app', failsWith(/^Timeout: The scan took over 4 s$/));
    await until(async () => expect(await scan.scans()).toBe(2));
  });
}
