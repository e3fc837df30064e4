import { mkdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { Namespace, Node, Pod, ReplicaSet, RoleBinding, Secret } from 'longshore';
import { expect, it, onTestFinished } from 'vitest';
import { cisController } from '../../functions/cis/controller.ts';
import { readCisSettings } from '../../functions/cis/settings.ts';
import { configAudit } from '../../functions/config-audit/controllers.ts';
import { FleetRBACDefinition, fleetRbacControllers } from '../../functions/rbac/fleet/index.ts';
import { rbacControllers, RBACDefinition } from '../../functions/rbac/index.ts';
import { CISKubeBenchReport, ConfigAuditReport, VulnerabilityReport } from '../../functions/reports/index.ts';
import { stackControllers } from '../../functions/stack/controllers.ts';
import { Stack } from '../../functions/stack/resources.ts';
import { readSettings as readStackSettings } from '../../functions/stack/settings.ts';
import { vulnerabilitiesController } from '../../functions/vulnerabilities/controller.ts';
import { readSettings as readScanSettings } from '../../functions/vulnerabilities/settings.ts';
import { createScratchDirectory } from '../../infra/os/scratch-directory.ts';
import { findPrograms } from '../../infra/sandbox/programs.ts';
import { type Sandbox, type SandboxOptions, startSandbox } from '../../worker/testing/index.ts';
import { ENCODED_LOGIN, startRegistry } from '../functions/vulnerabilities/registry-server.ts';
import { writeDatabase } from '../functions/vulnerabilities/trivy-database.ts';
import { ADVISORIES, IMAGES, MONDAY, podSpec, WITH_SECRET } from '../functions/vulnerabilities/world.ts';
import { gitRepository } from '../support/git.ts';
import { benchLog } from '../support/kube-bench.ts';
import { startKubelet } from '../support/kubelet.ts';
import { pulumiFixture } from '../support/pulumi.ts';

/** It counts the writes to a report, of which coalesced changes need fewer. */
const SEAL = 'metadata.annotations.longshore.dev/report-seal';

async function start(options: SandboxOptions) {
  const sandbox = await startSandbox(options);
  onTestFinished(sandbox.stop);
  return sandbox;
}

async function crashTest(sandbox: Sandbox, ...args: Parameters<Sandbox['crashTest']>) {
  const show = (report) => console.log(expect.getState().currentTestName, { ...report, findings: undefined });
  await sandbox.crashTest(...args).then(show, (error) => {
    if (error.report) show(error.report);
    throw error;
  });
}

const bindings = (group: string, clusterRole: string) => [
  {
    name: 'team',
    subjects: [{ kind: 'Group' as const, name: group }],
    clusterRoleBindings: [{ clusterRole }],
  },
];

const workload = (image: string) =>
  ReplicaSet.of({
    metadata: { name: 'web' },
    spec: {
      replicas: 0,
      selector: { matchLabels: { app: 'web' } },
      template: { metadata: { labels: { app: 'web' } }, spec: podSpec(image, WITH_SECRET) },
    },
  });

it('rbac', async () => {
  const sandbox = await start({ controllers: rbacControllers() });
  const namespace = (team: string) => Namespace.of({ metadata: { name: 'web', labels: { team } } });
  const deployer = {
    name: 'deployer',
    subjects: [{ kind: 'ServiceAccount' as const, name: 'deployer', namespace: 'default' }],
    roleBindings: [{ clusterRole: 'edit', namespaceSelector: { matchLabels: { team: 'web' } } }],
  };
  const definition = (group: string, role: string) =>
    RBACDefinition.of({ metadata: { name: 'web' }, rbacBindings: [...bindings(group, role), deployer] });
  await sandbox.apply(namespace('web'));
  await crashTest(sandbox, [
    () => sandbox.apply(definition('developers', 'view')),
    () => sandbox.apply(definition('testers', 'edit')),
    async () => {
      expect(await sandbox.list(RoleBinding, { namespace: 'web' })).toHaveLength(1);
      await sandbox.apply(namespace('data'));
    },
    () => sandbox.delete(RBACDefinition, 'web'),
  ]);
});

it('fleet-rbac', async () => {
  const controllers = [...rbacControllers(), ...fleetRbacControllers()];
  const sandbox = await start({ controllers, clusters: { east: { labels: { env: 'prod' } } } });
  const put = (group: string) => () =>
    sandbox.apply(
      FleetRBACDefinition.of({
        metadata: { name: 'team' },
        spec: { clusterSelector: { matchLabels: { env: 'prod' } }, rbacBindings: bindings(group, 'view') },
      }),
    );
  await crashTest(sandbox, [
    put('developers'),
    put('testers'),
    () => sandbox.delete(FleetRBACDefinition, 'team'),
  ]);
});

it('config-audit', async () => {
  const controllers = configAudit({ env: { WATCH_NAMESPACE: 'default' } });
  const sandbox = await start({ controllers, namespaces: ['default'] });
  await crashTest(
    sandbox,
    [
      () => sandbox.apply(workload('nginx:latest')),
      () => sandbox.apply(workload('nginx:1.27')),
      () => sandbox.delete(ConfigAuditReport, 'replicaset-web'),
      () => sandbox.delete(ReplicaSet, 'web'),
    ],
    { ignore: [SEAL] },
  );
});

it('cis', async () => {
  const sandbox = await start({
    controllers: cisController(readCisSettings({ OPERATOR_NAMESPACE: 'default' })),
  });
  const kubelet = await startKubelet({
    create: sandbox.apply,
    patch: (kind, key, patch, subresource) => sandbox.patch(kind, key.split('/')[1], patch, { subresource }),
  } as never);
  onTestFinished(kubelet.stop);
  async function finish(exitCode: number) {
    let pod;
    for (const deadline = Date.now() + 20_000; !pod && Date.now() < deadline; await delay(50)) {
      pod = (await sandbox.list(Pod)).find(({ status }) => status?.phase === 'Pending');
    }
    await kubelet.finish(pod, benchLog(), exitCode);
  }
  await crashTest(sandbox, [
    () => kubelet.addNode('one'),
    () => finish(0),
    () => sandbox.delete(CISKubeBenchReport, 'one'),
    () => finish(1),
    () => sandbox.delete(Node, 'one'),
  ]);
});

it('vulnerabilities', async () => {
  const scratch = await createScratchDirectory(join(tmpdir(), 'longshore-crash-'));
  onTestFinished(() => scratch.remove());
  const registry = await startRegistry(join(scratch.path, 'registry'));
  onTestFinished(() => registry.stop());
  for (const [name, image] of Object.entries(IMAGES)) await registry.push(name, image);
  await writeDatabase(scratch.path, ADVISORIES, MONDAY);
  const settings = readScanSettings({
    TMPDIR: scratch.path,
    LONGSHORE_TRIVY: (await findPrograms(['trivy'])).trivy,
    LONGSHORE_TRIVY_DB_DIR: scratch.path,
    LONGSHORE_TRIVY_DOWNLOAD_DIR: join(scratch.path, 'downloads'),
    LONGSHORE_TRIVY_DB_REPOSITORY: `${registry.host}/no-db:2`,
    LONGSHORE_TRIVY_JAVA_DB_REPOSITORY: `${registry.host}/no-java-db:1`,
    LONGSHORE_VULNERABILITIES_REGISTRIES: registry.host,
    LONGSHORE_VULNERABILITIES_HTTP_REGISTRIES: registry.host,
  });
  const sandbox = await start({ controllers: vulnerabilitiesController(settings), namespaces: ['default'] });
  const stringData = {
    '.dockerconfigjson': JSON.stringify({ auths: { [registry.host]: { auth: ENCODED_LOGIN } } }),
  };
  await sandbox.apply(
    Secret.of({ metadata: { name: 'pull' }, type: 'kubernetes.io/dockerconfigjson', stringData }),
  );
  await crashTest(
    sandbox,
    [
      () => sandbox.apply(workload(`${registry.host}/musl:1`)),
      () => sandbox.apply(workload(`${registry.host}/zlib:1`)),
      async () => {
        const [{ report }] = await sandbox.list(VulnerabilityReport);
        expect(report.vulnerabilities).toMatchObject([{ vulnerabilityID: 'CVE-2024-0002' }]);
        await sandbox.delete(ReplicaSet, 'web');
      },
    ],
    { ignore: [SEAL], timeout: 180_000 },
  );
});

it('stack', async () => {
  const pulumi = await pulumiFixture();
  onTestFinished(pulumi.close);
  const { path: repository } = gitRepository(pulumi.project());
  const settings = readStackSettings({
    ...pulumi.env,
    LONGSHORE_STACK_RUNNER: 'local',
    LONGSHORE_STACK_LOCAL_REPOSITORIES: dirname(repository),
  });
  const sandbox = await start({ controllers: stackControllers(settings), namespaces: ['default'] });
  await sandbox.apply(
    Secret.of({ metadata: { name: 'pulumi' }, stringData: { passphrase: pulumi.passphrase } }),
  );
  const spec = {
    stack: 'site',
    backend: pulumi.backend,
    projectRepo: `file://${repository}`,
    branch: 'main',
    envRefs: { PULUMI_CONFIG_PASSPHRASE: { type: 'Secret', secret: { name: 'pulumi', key: 'passphrase' } } },
    config: pulumi.config('page'),
    destroyOnFinalize: true,
  };
  function deploy() {
    for (const directory of [pulumi.world, pulumi.env.LONGSHORE_STACK_STATE_DIRS]) {
      rmSync(directory, { recursive: true });
      mkdirSync(directory);
    }
    return sandbox.apply(Stack.of({ metadata: { name: 'site' }, spec } as never));
  }
  await crashTest(sandbox, [deploy, () => sandbox.delete(Stack, 'site')], {
    // An update whose result could not be recorded is repeated, and then says that nothing changed.
    ignore: ['Stack status.lastUpdate.message'],
    outside: () => ({
      page: pulumi.read('page'),
      wasCreatedTwice: pulumi.creations('page') > 1,
      hasStack: pulumi.hasStack('site'),
      locks: pulumi.locks('site').length,
    }),
    timeout: 180_000,
  });
});
