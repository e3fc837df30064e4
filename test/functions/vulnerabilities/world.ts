import { mkdir, readFile, realpath, rm, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { Redis } from 'ioredis';
import { Pod, ReplicaSet, Secret, ServiceAccount } from 'longshore';
import { expect, type TestContext } from 'vitest';
import { ExposedSecretReport, VulnerabilityReport } from '../../../functions/reports/index.ts';
import { vulnerabilitiesController } from '../../../functions/vulnerabilities/controller.ts';
import { readSettings } from '../../../functions/vulnerabilities/settings.ts';
import { findPrograms } from '../../../infra/sandbox/programs.ts';
import { installForeignCrds } from '../../support/foreign-crds.ts';
import { type Harness, startHarness } from '../../support/harness.ts';
import { dataIn } from '../../support/own-redis.ts';
import { alpineImage } from './images.ts';
import { ENCODED_LOGIN, type Registry, startRegistry } from './registry-server.ts';
import { type Advisory, writeDatabase } from './trivy-database.ts';
import { until } from '../../support/until.ts';

export const [MONDAY, TUESDAY] = ['2025-01-06T00:00:00.000Z', '2025-01-07T00:00:00.000Z'];
export const ADVISORIES: Advisory[] = [
  { id: 'CVE-2024-0001', name: 'musl', fixed: '1.2.5-r0', severity: 'HIGH' },
  { id: 'CVE-2024-0002', name: 'zlib', fixed: '1.3.1-r0', severity: 'CRITICAL' },
  { id: 'CVE-2024-0003', name: 'left-pad', npm: true, fixed: '1.3.0', severity: 'LOW' },
];
export const IMAGES = {
  musl: alpineImage({ musl: '1.2.4-r0' }),
  zlib: alpineImage({ zlib: '1.3.0-r0' }),
  clean: alpineImage({ musl: '1.2.5-r0' }),
};

/** Trivy runs at low priority, so it is slow beside other tests. */
const SCAN_WAIT_MS = 180_000;

export const world = {} as { harness: Harness; registry: Registry; redis: Redis; trivy: string };

export async function startWorld() {
  const harness = (world.harness = await startHarness());
  world.redis = new Redis(harness.redis.url);
  world.trivy = (await findPrograms(['trivy'])).trivy;
  // The wrappers lie where the programs of a conda environment do.
  await symlink(
    join(await realpath(world.trivy), '../../conda-meta'),
    join(harness.plane.directory, 'conda-meta'),
  );
  world.registry = await startRegistry(join(harness.plane.directory, 'registry'));
  for (const [name, image] of Object.entries(IMAGES)) await world.registry.push(name, image);
  // The strictest of the three schemas.
  await installForeignCrds(harness.admin, 'trivy-operator', [VulnerabilityReport]);
}

export async function stopWorld() {
  world.redis?.disconnect();
  await world.harness?.stop();
  await world.registry?.stop();
}

export const idsIn = (report: any) =>
  report?.report.vulnerabilities.map((entry: any) => entry.vulnerabilityID);
export const has =
  (...ids: string[]) =>
  (report: any) =>
    expect(idsIn(report)).toEqual(ids);
export const note = (report: any, name: string) => report?.metadata.annotations[`longshore.dev/${name}`];

/** Runs the real Trivy, notes each scan with its arguments and environment, and holds it while `hold` exists. */
const wrapper = (directory: string) => `#!/bin/sh
case "$*" in *--input=*) ;; *) exec '${world.trivy}' "$@";; esac
echo "start $*" >> '${directory}/scans'
env >> '${directory}/env'
while [ -e '${directory}/hold' ]; do sleep 0.05; done
'${world.trivy}' "$@"
status=$?
echo end >> '${directory}/scans'
exit $status
`;

type Variables = Record<string, string | undefined>;

/** An installation that is confined to namespaces, and can reach `hosts` and the registry alone. */
export async function scanning(
  context: TestContext,
  namespaces: string[],
  {
    env = {},
    hosts = [],
    others = [],
    isUpgraded = true,
  }: { env?: Variables; hosts?: string[]; others?: any[]; isUpgraded?: boolean } = {},
) {
  const { harness, registry, redis } = world;
  const { admin } = harness;
  if (isUpgraded) await admin.apply(ExposedSecretReport.crd());
  const home = namespaces[0]!;
  const directory = join(harness.plane.directory, `scanning-${home}`);
  await mkdir(directory);
  await writeFile(join(directory, 'trivy'), wrapper(directory), { mode: 0o755 });
  await writeDatabase(directory, ADVISORIES, MONDAY);
  const controllerWith = (changes: Variables) =>
    vulnerabilitiesController(
      readSettings({
        TMPDIR: directory,
        LONGSHORE_TRIVY: join(directory, 'trivy'),
        LONGSHORE_TRIVY_DB_DIR: directory,
        LONGSHORE_TRIVY_DOWNLOAD_DIR: join(directory, 'downloads'),
        LONGSHORE_TRIVY_DB_REPOSITORY: `${registry.host}/no-db:2`,
        LONGSHORE_TRIVY_JAVA_DB_REPOSITORY: `${registry.host}/no-java-db:1`,
        LONGSHORE_VULNERABILITIES_REGISTRIES: registry.host,
        LONGSHORE_VULNERABILITIES_HTTP_REGISTRIES: [registry.host, ...hosts].join(),
        ...env,
        ...changes,
      }),
    );
  const app = await harness.install([controllerWith({}), ...others], { namespaces, crds: false });
  context.onTestFinished(() => app.stop());
  for (const namespace of namespaces) {
    await admin.apply(ServiceAccount.of({ metadata: { name: 'default', namespace } }));
  }
  const read = (name: string) => readFile(join(directory, name), 'utf8').catch(() => '');
  const reports = (namespace = home) => admin.list(VulnerabilityReport, { namespace });
  const report = (name: string, namespace = home) => admin.get(VulnerabilityReport, `${namespace}/${name}`);

  return {
    app,
    directory,
    read,
    reports,
    report,
    start: () => Promise.all([app.startWatcher(), app.startPool()]),
    /** Waits for a report that `check` does not throw for. */
    when: (name: string, check: (report: any) => void, namespace = home) =>
      until(async () => {
        const found = await report(name, namespace);
        check(found);
        return found;
      }, SCAN_WAIT_MS),
    scans: async () => (await read('scans')).split('\n').filter((line) => line.startsWith('start')).length,
    hold: () => writeFile(join(directory, 'hold'), ''),
    release: () => rm(join(directory, 'hold')),
    /** A worker that shares nothing in memory with the others. */
    startWorker: (changes: Variables = {}) =>
      app.startPool({}, { controllers: [{ controller: controllerWith(changes), version: 'test' }] }),
    loseRedis: () =>
      redis.eval(
        `for _, key in ipairs(redis.call('KEYS', ARGV[1])) do redis.call('DEL', key) end`,
        0,
        `${app.name}:*`,
      ),
    async findings(name: string, kind = 'ReplicaSet', namespace = home) {
      const data = dataIn(redis, app.name, app.runtime.fleet.members()[0]!.id);
      return (await data.findings.about('vulnerabilities', { kind, namespace, name }))[0];
    },
  };
}

/** `images` is one image, for a container `app`, or several by container. */
export function podSpec(images: string | Record<string, string>, more: object = {}) {
  const entries = Object.entries(typeof images === 'string' ? { app: images } : images);
  return { containers: entries.map(([name, image]) => ({ name, image })), ...more };
}

export const WITH_SECRET = { imagePullSecrets: [{ name: 'pull' }] };

export function putReplicaSet(key: string, spec: any, metadata: object = {}) {
  const [namespace, name] = key.split('/') as [string, string];
  const labels = { app: name };
  return world.harness.admin.apply(
    ReplicaSet.of({
      metadata: { namespace, name, ...metadata },
      spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
    }),
  );
}

export const ownedBy = ({ apiVersion, kind, metadata: { name, uid } }: any) => ({
  ownerReferences: [{ apiVersion, kind, name, uid, controller: true }],
});

export function putPod(key: string, spec: any, metadata: object = {}) {
  const [namespace, name] = key.split('/') as [string, string];
  return world.harness.admin.apply(Pod.of({ metadata: { namespace, name, ...metadata }, spec }));
}

/** Says, as a kubelet would, what a Pod's container `app` runs. */
export function setImageId(key: string, imageID: string) {
  const containerStatuses = [{ name: 'app', image: 'any', imageID, ready: true, restartCount: 0 }];
  return world.harness.admin.patch(Pod, key, { status: { containerStatuses } }, 'status');
}

export function putPullSecret(key: string, auth = ENCODED_LOGIN, type = 'dockerconfigjson') {
  const [namespace, name] = key.split('/') as [string, string];
  const auths = { [world.registry.host]: { auth } };
  const stringData = { [`.${type}`]: JSON.stringify(type === 'dockercfg' ? auths : { auths }) };
  return world.harness.admin.apply(
    Secret.of({ metadata: { namespace, name }, type: `kubernetes.io/${type}`, stringData }),
  );
}

/** Every key and value in Redis as text, with shared results unpacked. */
export async function redisContents(prefix: string): Promise<string> {
  const reads: Record<string, (key: string) => Promise<unknown>> = {
    none: async () => '',
    string: (key) => world.redis.get(key),
    hash: (key) => world.redis.hgetall(key),
    list: (key) => world.redis.lrange(key, 0, -1),
    set: (key) => world.redis.smembers(key),
    zset: (key) => world.redis.zrange(key, 0, -1),
    stream: (key) => world.redis.xrange(key, '-', '+'),
  };
  const keys = await world.redis.keys(`${prefix}:*`);
  const values = await Promise.all(
    keys.map(async (key) => [key, await reads[await world.redis.type(key)]!(key)]),
  );
  return JSON.stringify(values).replace(/H4sI[\w+/=]+/g, (packed) =>
    gunzipSync(Buffer.from(packed, 'base64')).toString(),
  );
}
