import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { freePort, retryLostPort, startServer } from '../../../infra/sandbox/process.ts';
import { alpineImage, databaseArtifact } from './images.ts';
import { LOGIN } from './registry-server.ts';
import { databaseFiles, writeDatabase } from './trivy-database.ts';
import { until } from '../../support/until.ts';
import {
  ADVISORIES,
  has,
  IMAGES,
  MONDAY,
  note,
  podSpec,
  putPullSecret,
  putReplicaSet,
  scanning,
  TUESDAY,
  WITH_SECRET,
  world,
} from './world.ts';

const NEWER = [...ADVISORIES, { id: 'CVE-2025-0004', name: 'musl', fixed: '1.2.9-r0', severity: 'MEDIUM' }];
const FAR_OFF = '2999-01-01T00:00:00Z';

const put = (key: string, name: string) =>
  putReplicaSet(key, podSpec(`${world.registry.host}/${name}:1`, WITH_SECRET));

export function databaseTests() {
  it('moves on to a newer database, and a worker with the older one does not move back', async (context) => {
    const scan = await scanning(context, ['mixed'], { env: { LONGSHORE_TRIVY_DB_CHECK_INTERVAL: '500ms' } });
    await putPullSecret('mixed/pull');
    await put('mixed/web', 'musl');
    await scan.start();
    const first = await scan.when('replicaset-web-app', has('CVE-2024-0001'));
    const newer = join(scan.directory, 'newer');
    await writeDatabase(newer, NEWER, TUESDAY);
    const worker = await scan.startWorker({ LONGSHORE_TRIVY_DB_DIR: newer });
    const second = await scan.when('replicaset-web-app', has('CVE-2024-0001', 'CVE-2025-0004'));
    expect([second.metadata.uid, note(second, 'database')]).toEqual([first.metadata.uid, TUESDAY]);

    await worker.stop();
    const runs = () => scan.app.metric('longshore_reconciles_total');
    const before = await runs();
    await until(async () => expect(await runs()).toBeGreaterThan(before + 1));
    expect(await scan.report('replicaset-web-app')).toEqual(second);
    expect(await scan.scans()).toBe(2);
  });

  it('renews a report in place at its TTL, and so follows a tag that has moved', async (context) => {
    const scan = await scanning(context, ['ttl'], { env: { OPERATOR_SCANNER_REPORT_TTL: '2s' } });
    await putPullSecret('ttl/pull');
    await world.registry.push('moving', IMAGES.musl);
    await put('ttl/web', 'moving');
    await scan.start();
    const first = await scan.when('replicaset-web-app', has('CVE-2024-0001'));
    await world.registry.push('moving', IMAGES.zlib);
    const second = await scan.when('replicaset-web-app', has('CVE-2024-0002'));
    expect(second.metadata.uid).toBe(first.metadata.uid);
    expect(await scan.scans()).toBe(2);
  });

  it('downloads its databases, and replaces one under a running scan', async (context) => {
    const { registry } = world;
    const javaMetadata = JSON.stringify({ Version: 1, UpdatedAt: MONDAY, NextUpdate: FAR_OFF });
    const javaIndex = databaseArtifact('javadb', { 'trivy-java.db': '', 'metadata.json': javaMetadata });
    const publish = (files: any) => registry.push('trivy-db', databaseArtifact('db', files), '2');
    const env = {
      LONGSHORE_TRIVY_DB_DIR: undefined,
      LONGSHORE_TRIVY_DB_REPOSITORY: await publish(databaseFiles(ADVISORIES, MONDAY)),
      LONGSHORE_TRIVY_JAVA_DB_REPOSITORY: await registry.push('trivy-java-db', javaIndex),
      LONGSHORE_TRIVY_DB_CHECK_INTERVAL: '400ms',
      TRIVY_USERNAME: LOGIN.username,
      TRIVY_PASSWORD: LOGIN.password,
    };
    const scan = await scanning(context, ['download'], { env });
    const editions = async () => {
      const [home] = await readdir(join(scan.directory, 'downloads'));
      return (await readdir(join(scan.directory, 'downloads', home!)))
        .map((name) => name.slice(0, -7))
        .sort();
    };
    const downloads = () => scan.app.logs.filter(({ msg }) => msg.startsWith('Downloaded'));
    await putPullSecret('download/pull');
    await Promise.all([scan.start(), scan.hold()]);
    await put('download/web', 'musl');
    await until(async () => expect(await scan.scans()).toBe(1));

    await publish(databaseFiles(NEWER, TUESDAY, FAR_OFF));
    // It takes the run of another key to find the database due.
    await put('download/idle', 'absent');
    await until(() => expect(downloads().at(-1)).toMatchObject({ version: TUESDAY }));
    await until(async () => expect(await editions()).toEqual(['db', 'db']));
    await scan.release();
    await scan.when('replicaset-web-app', has('CVE-2024-0001', 'CVE-2025-0004'));
    await until(async () => expect(await editions()).toEqual(['db']));
    expect(scan.app.logs.filter(({ reason }) => reason && reason !== 'ImageNotFound')).toEqual([]);

    const emptyJar = Buffer.concat([Buffer.from('PK\x05\x06'), Buffer.alloc(18)]);
    await registry.push('java', alpineImage({ zlib: '1.3.0-r0' }, { 'app/app.jar': emptyJar }));
    await put('download/java', 'java');
    await scan.when('replicaset-java-app', has('CVE-2024-0002'));
    expect(await editions()).toEqual(['db', 'java-db']);
    expect(downloads().filter(({ version }) => version === TUESDAY)).toHaveLength(1);
    expect(await scan.read('env')).not.toContain(LOGIN.password);
  });

  it("uses a Trivy server with its token, and lets no image pass for another's layer there", async (context) => {
    const { harness, registry, trivy } = world;
    const cache = join(harness.plane.directory, 'trivy-server');
    await writeDatabase(cache, NEWER, TUESDAY);
    const token = 'server-token-77ab';
    const url = await retryLostPort(async () => {
      const address = `127.0.0.1:${await freePort()}`;
      const args = ['server', `--listen=${address}`, `--cache-dir=${cache}`, '--skip-db-update'];
      const env = { TRIVY_TOKEN: token, TRIVY_SKIP_VERSION_CHECK: 'true', TRIVY_DISABLE_TELEMETRY: 'true' };
      const answers = () =>
        fetch(`http://${address}/healthz`).then(
          ({ ok }) => ok,
          () => false,
        );
      const server = await startServer(
        { program: trivy, args, env, logFile: join(cache, 'log') },
        answers,
        {},
      );
      context.onTestFinished(() => server.kill());
      return `http://${address}`;
    });
    const env = {
      LONGSHORE_TRIVY_DB_DIR: undefined,
      LONGSHORE_TRIVY_SERVER: url,
      OPERATOR_SCAN_JOB_RETRY_AFTER: '1s',
    };
    const scan = await scanning(context, ['served'], { env });
    await putPullSecret('served/pull');
    await put('served/web', 'musl');
    const [, refused] = await Promise.all([
      scan.app.startWatcher(),
      scan.startWorker({ LONGSHORE_TRIVY_TOKEN: 'wrong' }),
    ]);
    await scan.when('replicaset-web-app', (one) =>
      expect(note(one, 'scan-error')).toMatch(/^ScannerFailed: .*invalid token/),
    );
    await refused.stop();

    await scan.startWorker({ LONGSHORE_TRIVY_TOKEN: token });
    const report = await scan.when('replicaset-web-app', has('CVE-2024-0001', 'CVE-2025-0004'));
    expect(note(report, 'database')).toBe(TUESDAY);
    expect(await scan.read('scans')).not.toContain(token);

    await registry.push('future', alpineImage({ musl: '1.2.4-r0' }, { 'etc/alpine-release': '3.190.0\n' }));
    await registry.push('mended', alpineImage({ musl: '1.2.9-r0' }));
    await Promise.all([put('served/future', 'future'), put('served/clean', 'mended')]);
    await scan.when('replicaset-future-app', has('NOT-COVERED'));
    await scan.when('replicaset-clean-app', has());

    await registry.push('borrowed', alpineImage({}, {}, IMAGES.musl.layerId));
    await put('served/borrowed', 'borrowed');
    const borrowed = await scan.when('replicaset-borrowed-app', has('SCAN-FAILED'));
    expect(note(borrowed, 'scan-error')).toMatch(/^InvalidImage: .*does not name the layers/);
  });
}
