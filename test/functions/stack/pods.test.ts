// The pod runner on a real API server, with the test in the place of the kubelet and the runner. That reaches what one
// real node cannot, such as its loss. test/e2e/containers/stacks.test.ts has real pods.
import { Pod, Role, RoleBinding, Secret, ServiceAccount } from 'longshore';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { stackControllers } from '../../../functions/stack/controllers.ts';
import { StackRecord } from '../../../functions/stack/pod/kinds.ts';
import { Program, Stack } from '../../../functions/stack/resources.ts';
import { readSettings } from '../../../functions/stack/settings.ts';
import { createClient } from '../../../infra/kube/client.ts';
import { findClusterConfig } from '../../../infra/kube/connect.ts';
import { writeKubeconfig } from '../../../infra/sandbox/kubeconfig.ts';
import { dumpRedis } from '../../support/dump-redis.ts';
import { type Harness, type Installation, startHarness } from '../../support/harness.ts';
import { until } from '../../support/until.ts';
import { messageOf, stateOf } from './stacks.ts';

const namespace = 'team';
const READY = 'ProcessingCompleted';
const CLAIM = 'host:7:1000:1:a:b:c:';
const SUCCESS = { state: 'succeeded', message: 'done' };
const PROJECT = { name: 'site', runtime: 'yaml' };

const controllersWith = (env: object = {}) =>
  stackControllers(readSettings({ LONGSHORE_STACK_RUNNER_IMAGE: 'longshore:tools', ...env }));

let harness: Harness;
let app: Installation;
beforeAll(async () => {
  harness = await startHarness();
  app = await harness.install(controllersWith());
  await harness.admin.createNamespace(namespace, { 'pod-security.kubernetes.io/enforce': 'restricted' });
  for (const name of ['default', 'deployer'])
    await harness.admin.apply(ServiceAccount.of({ metadata: { name, namespace } }));
  await harness.admin.apply(Program.of({ metadata: { name: 'site', namespace }, program: {} }));
  await app.start();
});
afterAll(() => harness.stop());

/** A Stack, and what its pods' kubelet and runner would do. */
function stackNamed(name: string, namespace = 'team') {
  const { admin } = harness;
  const key = `${namespace}/${name}`;
  const keyOf = (pod, suffix = '') => `${namespace}/${pod.metadata.name}${suffix}`;
  const seen = new Set<string>();
  const pods = () => admin.list(Pod, { namespace, labelSelector: `longshore.dev/stack=${name}` });
  const inputsOf = async (pod, part = 'update') =>
    JSON.parse(atob((await admin.get(Secret, keyOf(pod, '-inputs'))).data[part]));
  const report = (pod, state: object, more: object = {}) => {
    const status = { name: 'pulumi', image: 'pulumi', imageID: '', ready: false, restartCount: 0, state };
    return admin.patch(Pod, keyOf(pod), { status: { containerStatuses: [status], ...more } }, 'status');
  };
  const record = (pod, fields: object) =>
    admin.patch(StackRecord, keyOf(pod), { status: { record: JSON.stringify(fields) } }, 'status');
  return {
    key,
    keyOf,
    pods,
    inputsOf,
    report,
    record,
    annotate: (annotations: object) => admin.patch(Stack, key, { metadata: { annotations } }),
    put: (spec: object = {}) =>
      admin.apply(
        Stack.of({
          metadata: { name, namespace },
          spec: { stack: 'dev', programRef: { name: 'site' }, ...spec },
        }),
      ),
    /** The next pod, once it has its inputs. */
    nextPod: () =>
      until(async () => {
        const fresh = (await pods()).filter(({ metadata }) => !seen.has(metadata.name));
        expect(fresh).toHaveLength(1);
        await inputsOf(fresh[0]);
        seen.add(fresh[0].metadata.name);
        return fresh[0];
      }),
    async end(pod, fields: object, terminated: object = { exitCode: 0 }) {
      await record(pod, fields);
      await report(pod, { terminated: { finishedAt: new Date().toISOString(), ...terminated } });
    },
    reach: (state: string, status: object = {}) =>
      until(async () => {
        const stack = await admin.get(Stack, key);
        expect(stateOf(stack), JSON.stringify(stack.status)).toBe(state);
        expect(stack.status).toMatchObject(status);
        return stack;
      }),
  };
}

describe.concurrent('an update in a pod', () => {
  test("has its template, its own inputs, and a token for its record alone, and its result becomes the Stack's", async ({
    expect,
  }) => {
    const { admin, plane } = harness;
    const stack = stackNamed('shaped');
    await admin.apply(
      Secret.of({ metadata: { name: 'cloud', namespace }, stringData: { KEY: 'hidden-key' } }),
    );
    const state = { name: 'state', mountPath: '/state' };
    await stack.put({
      serviceAccountName: 'deployer',
      envRefs: {
        A: { type: 'Literal', literal: { value: 'of-stack' } },
        B: { type: 'Literal', literal: { value: 'hidden-b' } },
      },
      updateTemplate: { spec: { parallel: 2, target: ['urn:a'] } },
      workspaceTemplate: {
        spec: {
          image: 'pulumi:mine',
          env: [{ name: 'A', value: 'hidden-a' }],
          envFrom: [{ secretRef: { name: 'cloud' } }],
          podTemplate: {
            metadata: { labels: { 'azure.workload.identity/use': 'true', 'longshore.dev/stack': 'other' } },
            spec: {
              restartPolicy: 'Always',
              initContainers: [
                { name: 'bootstrap' },
                { name: 'fetch', env: [{ name: 'HTTPS_PROXY', value: 'p' }] },
                { name: 'extra', image: 'busybox' },
              ],
              containers: [
                {
                  name: 'pulumi',
                  volumeMounts: [
                    state,
                    { name: 'scratch', mountPath: '/scratch' },
                    { name: 'inline', mountPath: '/inline' },
                  ],
                },
              ],
              volumes: [
                { name: 'state', persistentVolumeClaim: { claimName: 'state' } },
                { name: 'scratch' },
                { name: 'inline', csi: { driver: 'scratch.example.com' } },
              ],
            },
          },
        },
      },
    });
    const pod = await stack.nextPod();
    expect(pod).toMatchObject({
      metadata: { labels: { 'azure.workload.identity/use': 'true' } },
      spec: {
        serviceAccountName: 'deployer',
        restartPolicy: 'Never',
        initContainers: [{ name: 'fetch', image: 'longshore:tools' }, { name: 'extra' }],
        containers: [{ name: 'pulumi', image: 'pulumi:mine', env: [{ name: 'A' }, { name: 'PULUMI_ENV' }] }],
      },
    });
    const { spec, settings, record } = await stack.inputsOf(pod);
    expect(spec.request).toMatchObject({
      parallel: 2,
      targets: ['urn:a'],
      inputs: { sensitive: ['hidden-key'] },
    });
    expect([spec.request.inputs.env, settings.stateDirs]).toEqual([{ B: 'hidden-b' }, ['/state']]);

    const kubeconfig = `${plane.directory}/pod.kubeconfig`;
    await writeKubeconfig(kubeconfig, { server: plane.server, caFile: plane.caFile, token: record.token });
    const client = await createClient(await findClusterConfig({ kubeconfig }));
    const { name } = pod.metadata;
    const body = { metadata: { labels: { trusted: 'yes' } }, status: { record: '{}' } };
    const patch = (target) =>
      client.request({ method: 'PATCH', patchType: 'merge', type: StackRecord, namespace, body, ...target });
    await until(() => patch({ name, subresource: 'status' }));
    for (const target of [
      { name },
      { name: 'other', subresource: 'status' },
      { type: Secret, name: 'cloud' },
    ])
      await expect(patch(target)).rejects.toMatchObject({ status: 403 });
    await client.close();
    const { metadata, status } = await admin.get(StackRecord, stack.keyOf(pod));
    expect([metadata.labels?.trusted, status.record]).toEqual([undefined, '{}']);

    await stack.end(pod, { projectInfo: PROJECT, result: { ...SUCCESS, outputs: { url: 'hidden-output' } } });
    await stack.reach(READY, { outputs: { url: 'hidden-output' }, lastUpdate: { name: pod.metadata.name } });
    await expect.poll(() => admin.get(ServiceAccount, stack.keyOf(pod))).toBeUndefined();
    expect(await stack.pods()).toHaveLength(1);
    expect(await dumpRedis(harness.redis.url, app.name)).not.toContain('hidden-');
  });

  test('is waited for by an edit and by a deletion, and leaves no pod behind', async ({ expect }) => {
    const stack = stackNamed('edited');
    const spec = { destroyOnFinalize: true, workspaceReclaimPolicy: 'Delete' };
    await stack.put(spec);
    const first = await stack.nextPod();
    await stack.report(first, { running: {} });
    await stack.put({ ...spec, config: { a: 1 } });
    await stack.reach('StackProcessing', { currentUpdate: { name: first.metadata.name } });
    expect(await stack.pods()).toHaveLength(1);
    await stack.end(first, { result: SUCCESS });
    const second = await stack.nextPod();
    await stack.report(second, { running: {} });
    await harness.admin.delete(Stack, stack.key);
    const deployments = [{ id: 'one', stack: 'dev', project: PROJECT }];
    await stack.end(second, { projectInfo: PROJECT, deployments, result: SUCCESS });
    const third = await stack.nextPod();
    expect((await stack.inputsOf(third)).spec).toMatchObject({
      request: { operation: 'destroy' },
      status: { deployments },
    });
    await stack.end(third, { deployments: [], result: SUCCESS });
    await expect.poll(() => harness.admin.get(Stack, stack.key)).toBeUndefined();
    await expect.poll(stack.pods).toEqual([]);
  });

  test.for([
    ['a kubelet reports its end', { terminated: { exitCode: 137 } }, 'ended'],
    ['the control plane gives its node up', { running: {} }, 'begun'],
  ])(
    'that is disrupted runs again, and its lock counts as dead only if %s',
    async ([, state, verdict], { expect }) => {
      const stack = stackNamed(`disrupted-${verdict}`);
      await stack.put();
      const pod = await stack.nextPod();
      await stack.record(pod, { claims: `${CLAIM}begun`, projectInfo: PROJECT });
      await stack.report(pod, state, {
        phase: 'Failed',
        conditions: [{ type: 'DisruptionTarget', status: 'True' }],
      });
      const { spec } = await stack.inputsOf(await stack.nextPod());
      expect(spec).toMatchObject({ request: { claims: CLAIM + verdict }, status: { projectInfo: PROJECT } });
    },
  );

  test('on a silent node is waited for, even once its pod is deleted', async ({ expect }) => {
    const stack = stackNamed('silent');
    await stack.put({ workspaceTemplate: { spec: { podTemplate: { spec: { nodeName: 'silent' } } } } });
    const pod = await stack.nextPod();
    await stack.report(pod, { running: {} }, { phase: 'Running' });
    await harness.admin.delete(Pod, stack.keyOf(pod));
    await expect
      .poll(async () => messageOf(await stack.reach('StackProcessing')))
      .toContain('its node has yet to report');
    expect(await stack.pods()).toHaveLength(1);
  });

  test('that dies, or leaves a record that is none, has failed', async ({ expect }) => {
    const stack = stackNamed('killed');
    await stack.put();
    await stack.end(
      await stack.nextPod(),
      { result: { state: 'won' } },
      { exitCode: 137, reason: 'OOMKilled' },
    );
    const failed = await stack.reach('RetryingAfterFailure', { lastUpdate: { failures: 1 } });
    expect(messageOf(failed)).toContain('its container pulumi ended with 137 (OOMKilled)');
  });

  test('that is blocked is not tried again until something changes', async ({ expect }) => {
    const stack = stackNamed('blocked');
    await stack.put();
    const pod = await stack.nextPod();
    await stack.end(pod, {
      result: { state: 'blocked', reason: 'SpecInvalid', retry: false, message: 'no project' },
    });
    await stack.reach('SpecInvalid');
    await harness.admin.patch(Pod, stack.keyOf(pod), { status: { phase: 'Succeeded' } }, 'status');
    await stack.annotate({ unrelated: 'yes' });
    await app.settled();
    expect((await stack.pods()).map(({ metadata }) => metadata.name)).toEqual([pod.metadata.name]);
    await stack.put({ refresh: true });
    await stack.nextPod();
    await expect.poll(stack.pods).toHaveLength(1);
  });

  test('says why its pod is refused or cannot start, and an edit replaces that pod', async ({ expect }) => {
    const stack = stackNamed('refused');
    await stack.put({ workspaceTemplate: { spec: { securityProfile: 'baseline' } } });
    expect(messageOf(await stack.reach('WorkspaceFailed'))).toContain('violates PodSecurity');
    await stack.put({ workspaceTemplate: { spec: { image: 'misspelt' } } });
    await stack.report(await stack.nextPod(), { waiting: { reason: 'ImagePullBackOff' } });
    expect(messageOf(await stack.reach('WorkspaceFailed'))).toContain('cannot get the image');
    await stack.put();
    expect((await stack.nextPod()).spec.containers[0].image).toBe('pulumi/pulumi:3.248.0-nonroot');
  });

  test('whose start was cut off before its inputs goes on in the same pod', async ({ expect }) => {
    const stack = stackNamed('resumed');
    await stack.put();
    const pod = await stack.nextPod();
    await harness.admin.delete(Secret, stack.keyOf(pod, '-inputs'));
    await stack.annotate({ unrelated: 'yes' });
    await until(() => stack.inputsOf(pod));
    expect(await stack.pods()).toHaveLength(1);
  });

  test("is not given to a pod that has copied its purpose and a Role's name", async ({ expect }) => {
    const { admin } = harness;
    const stack = stackNamed('copied');
    const rules = [{ apiGroups: [''], resources: ['secrets'], verbs: ['get', 'create'] }];
    await admin.apply(Role.of({ metadata: { name: 'admin', namespace }, rules }));
    await stack.put();
    const pod = await stack.nextPod();
    const { labels, annotations } = pod.metadata;
    await admin.create(
      Pod.of({ metadata: { name: 'admin', namespace, labels, annotations }, spec: pod.spec }),
    );
    await admin.patch(Stack, stack.key, { status: { currentUpdate: { name: 'admin' } } }, 'status');
    await stack.annotate({ unrelated: 'yes' });
    await stack.reach('StackProcessing', { currentUpdate: { name: pod.metadata.name } });
    await app.settled();
    expect(await admin.get(RoleBinding, `${namespace}/admin`)).toBeUndefined();
  });

  test('says why its pod has no node', async ({ expect }) => {
    const stack = stackNamed('unscheduled');
    await stack.put();
    const message = 'persistentvolumeclaim "state" not found';
    const conditions = [{ type: 'PodScheduled', status: 'False', reason: 'Unschedulable', message }];
    await harness.admin.patch(Pod, stack.keyOf(await stack.nextPod()), { status: { conditions } }, 'status');
    await expect.poll(async () => messageOf(await stack.reach('StackProcessing'))).toContain(message);
  });

  test('that is a refused destroy is tried again, since no edit need mend it', async () => {
    const stack = stackNamed('undestroyed');
    await stack.put({ destroyOnFinalize: true, retryMaxBackoffDurationSeconds: 1 });
    await stack.end(await stack.nextPod(), { projectInfo: PROJECT, result: SUCCESS });
    await stack.reach(READY);
    await harness.admin.delete(Stack, stack.key);
    const result = { state: 'blocked', reason: 'SpecInvalid', retry: false, message: 'no backend' };
    await stack.end(await stack.nextPod(), { projectInfo: PROJECT, result });
    await stack.nextPod();
  });

  test('cannot destroy in a namespace that is being deleted, and says how to give up', async ({ expect }) => {
    const { admin } = harness;
    const stack = stackNamed('doomed', 'doomed');
    const spec = { programRef: undefined, workspaceTemplate: { spec: { local: { dir: '/site' } } } };
    await admin.createNamespace('doomed');
    await admin.apply(ServiceAccount.of({ metadata: { name: 'default', namespace: 'doomed' } }));
    await stack.put({ ...spec, destroyOnFinalize: true });
    const pod = await stack.nextPod();
    await admin.delete({ apiVersion: 'v1', kind: 'Namespace' }, 'doomed');
    await admin.delete(Pod, stack.keyOf(pod));
    await admin.delete(Stack, stack.key);
    await expect
      .poll(async () => messageOf(await stack.reach('WorkspaceFailed')))
      .toMatch(/being terminated.*set spec.destroyOnFinalize to false/);
    await expect.poll(stack.pods).toEqual([]);
    await stack.put(spec);
    await expect.poll(() => admin.get(Stack, stack.key)).toBeUndefined();
  });
});

describe('after a change of the installation', () => {
  /** Only the namespace `moved` is served from here on. */
  async function restart(env: object = {}) {
    const { admin } = harness;
    await harness.reset();
    app = await harness.install(controllersWith(env), { namespaces: ['moved'], crds: false });
    await admin.apply(ServiceAccount.of({ metadata: { name: 'default', namespace: 'moved' } }));
    await admin.apply(Program.of({ metadata: { name: 'site', namespace: 'moved' }, program: {} }));
    await app.start();
  }

  test('a pod that cannot get the old image is replaced, and the local runner waits for a pod', async () => {
    const [stuck, busy] = [stackNamed('stuck', 'moved'), stackNamed('busy', 'moved')];
    await restart({ LONGSHORE_STACK_RUNNER_IMAGE: 'misspelt' });
    await Promise.all([stuck.put(), busy.put()]);
    await stuck.report(await stuck.nextPod(), { waiting: { reason: 'ImagePullBackOff' } });
    const pod = await busy.nextPod();
    await busy.report(pod, { running: {} });
    await restart();
    expect((await stuck.nextPod()).spec.initContainers[0].image).toBe('longshore:tools');

    await restart({ LONGSHORE_STACK_RUNNER: 'local' });
    const vouching = `longshore.dev/unlock=${pod.metadata.name}`;
    expect(messageOf(await busy.reach('UpdateConflict'))).toContain(vouching);
    await harness.admin.patch(Stack, busy.key, { spec: { backend: 'file:///unlisted' } });
    await busy.reach('UpdateConflict');
    await busy.annotate({ 'longshore.dev/unlock': pod.metadata.name });
    expect(messageOf(await busy.reach('SpecInvalid'))).toContain('STATE_DIRS');
  });

  test('a status that cannot name its pod does not have pod after pod made', async () => {
    const { admin } = harness;
    const stack = stackNamed('pruned', 'moved');
    onTestFinished(() => admin.apply(Stack.crd()));
    const old = structuredClone(Stack.crd());
    for (const { schema } of old.spec.versions)
      delete schema.openAPIV3Schema.properties.status.properties.currentUpdate;
    await harness.reset();
    await admin.apply(old);
    await restart();
    await stack.put();
    await stack.reach('CrdOutdated');
    await app.settled();
    const made = (await app.writes()).filter(
      ({ verb, resource, name }) => verb === 'create' && resource === 'pods' && name?.startsWith('pruned'),
    );
    expect(made).toHaveLength(1);
  });
});
