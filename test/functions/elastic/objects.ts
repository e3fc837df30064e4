// What is made for a cluster and what is refused. Nothing runs these Pods, so they stay Pending.
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import {
  ConfigMap,
  PersistentVolumeClaim,
  Pod,
  PodDisruptionBudget,
  Secret,
  Service,
  StatefulSet,
} from 'longshore';
import { expect, it, onTestFinished, vi } from 'vitest';
import { Kibana } from '../../../functions/elastic/kibana/resource.ts';
import { POD_DIGEST } from '../../../functions/elastic/names.ts';
import { Elasticsearch } from '../../../functions/elastic/resource.ts';
import { CHART, helm, objectsIn } from '../../support/chart.ts';
import { claim } from '../../support/elastic-objects.ts';
import { admin, app, harness, newNamespace } from './rig.ts';
import { expectSilence } from './silence.ts';

const ONE = [{ name: 'a', count: 1 }];

export function objects(): void {
  it('gets restricted Pods that find all that they mount, and then causes no write', async () => {
    const at = await newNamespace();
    const secureSettings = [
      { secretName: 's3', entries: [{ key: 'id', path: 's3.client.default.access_key' }] },
    ];
    const service = { spec: { type: 'NodePort', ports: [{ name: 'https', port: 443, targetPort: 9200 }] } };
    await at.create({ secureSettings, http: { service } });
    await expect
      .poll(at.ready)
      .toMatchObject({ reason: 'BadSecureSettings', message: expect.stringContaining('s3 does not exist') });
    expect((await at.read()).status.phase).toBe('Stalled');
    expect(await at.names(StatefulSet)).toEqual([]);

    await admin.create(
      Secret.of({ metadata: { name: 's3', namespace: at.namespace }, stringData: { id: 'first-key' } }),
    );
    await expect.poll(() => at.names(Pod)).toHaveLength(3);
    const { spec } = await at.get(Pod, 'logs-es-a-0');
    expect(await at.names(Secret)).toEqual(
      expect.arrayContaining(spec.volumes.flatMap((each: any) => each.secret?.secretName ?? [])),
    );
    expect(await at.names(ConfigMap)).toContain('logs-es-unicast-hosts');
    expect(await at.names(Service)).toEqual([
      'logs-es-a',
      'logs-es-http',
      'logs-es-internal-http',
      'logs-es-transport',
    ]);
    expect((await at.get(Secret, 'logs-es-secure-settings')).data).toEqual({
      's3.client.default.access_key': btoa('first-key'),
    });
    expect(atob((await at.get(Secret, 'logs-es-a-es-config')).data['elasticsearch.yml'])).toContain(
      'cluster.initial_master_nodes: ["logs-es-a-0","logs-es-a-1","logs-es-a-2"]',
    );
    await expect
      .poll(async () => (await at.get(PodDisruptionBudget, 'logs-es-default'))?.spec.minAvailable)
      .toBe(3);
    await expect.poll(at.ready).toMatchObject({ status: 'False', reason: 'Progressing' });
    const { kubectl, kubeconfig, directory } = harness.plane;
    const args = ['get', 'es', '-n', at.namespace, '--kubeconfig', kubeconfig, '--cache-dir', directory];
    expect((await promisify(execFile)(kubectl, args)).stdout).toMatch(
      /HEALTH +NODES +VERSION +PHASE +AGE\nlogs +unknown +0 +ApplyingChanges/,
    );
    expect(
      (await admin.get({ ...Elasticsearch, apiVersion: `${Elasticsearch.group}/v1beta1` }, at.key)).spec
        .version,
    ).toBe('9.1.0');

    await expectSilence(at);

    await at.edit({ transport: { service: { spec: { type: 'NodePort' } } } });
    await expect.poll(async () => (await at.get(Service, 'logs-es-transport'))?.spec.type).toBe('NodePort');
  });

  it('outdates its Pods for a new secure setting or trigger, and not when the trigger goes', async () => {
    const at = await newNamespace();
    const secret = (key: string) =>
      admin.apply(
        Secret.of({ metadata: { name: 's', namespace: at.namespace }, stringData: { 'a.b': key } }),
      );
    const digest = async () =>
      (await at.get(StatefulSet, 'logs-es-a'))?.spec.template.metadata.annotations[POD_DIGEST];
    await secret('one');
    await at.create({ nodeSets: ONE, secureSettings: [{ secretName: 's' }] });
    await expect.poll(digest).toBeDefined();
    for (const change of [
      () => secret('two'),
      () => at.annotate({ 'eck.k8s.elastic.co/restart-trigger': 'now' }),
    ]) {
      const before = await digest();
      await change();
      await expect.poll(digest).not.toBe(before);
    }
    const last = await digest();
    await at.annotate({ 'eck.k8s.elastic.co/restart-trigger': null });
    await at.rerun();
    expect(await digest()).toBe(last);
  });

  it('is refused at admission, and by what runs if admission was passed', async () => {
    const at = await newNamespace();
    await expect(at.create({ remoteClusters: [{ name: 'x' }] })).rejects.toThrow(
      'spec.remoteClusters: is not supported',
    );
    await at.create({ nodeSets: [{ ...ONE[0], volumeClaimTemplates: [claim('2Gi')] }] });
    await expect.poll(() => at.names(Pod)).toHaveLength(1);
    await expect(at.edit({ version: '9.0.0' })).rejects.toThrow('cannot be downgraded from 9.1.0');

    // Admission lets a stalled spec be taken back, since it cannot tell what of it has run.
    await at.edit({ secureSettings: [{ secretName: 'missing' }] });
    await expect.poll(async () => (await at.read()).status.phase).toBe('Stalled');
    await at.rerun();
    const before = (await at.writes()).length;
    await at.edit({ version: '9.0.0', nodeSets: [{ name: 'a', count: 2 }], secureSettings: null });
    await expect.poll(at.ready).toMatchObject({
      reason: 'Invalid',
      message: expect.stringMatching(/downgraded.*cannot shrink from 2Gi to 1Gi/),
    });
    await app.settled();
    expect((await at.writes()).slice(before).filter((write) => !/ (status|events) /.test(write))).toEqual([]);
  });

  it('has a chart that renders only the CRDs that its own release made', async () => {
    function installedIn(namespace: string, { apiVersion, kind, metadata: { name } }: any) {
      const annotations = {
        'meta.helm.sh/release-name': 'longshore',
        'meta.helm.sh/release-namespace': namespace,
      };
      const labels = { 'app.kubernetes.io/managed-by': 'Helm' };
      return admin.patch({ apiVersion, kind }, name, { metadata: { annotations, labels } });
    }
    await Promise.all([
      installedIn('elastic-system', Elasticsearch.crd()),
      installedIn('default', Kibana.crd()),
    ]);
    const args = ['template', 'longshore', CHART, '--dry-run=server', '--set', 'functions={elastic}'];
    const rendered = await helm(
      [...args, '-n', 'default', '-s', 'templates/crds.yaml'],
      {},
      harness.plane.kubeconfig,
    );
    const kinds = objectsIn(rendered).map(({ spec }) => spec.names.kind);
    expect(kinds.filter((kind) => kind !== 'Function')).toEqual(['Kibana']);
  });

  it('stalls behind an agent before it makes anything', async () => {
    const at = await newNamespace();
    const spy = vi.spyOn(app.runtime.fleet.home.client, 'isRelayed', 'get').mockReturnValue(true);
    onTestFinished(() => spy.mockRestore());
    await at.create();
    await expect.poll(at.ready).toMatchObject({ status: 'False', reason: 'BehindAgent' });
    expect((await Promise.all([Service, Secret, StatefulSet].map(at.names))).flat()).toEqual([]);
  });

  it('can go back from a version that has no image', async () => {
    const at = await newNamespace();
    await at.create({ nodeSets: ONE, version: '9.99.0' });
    await expect.poll(() => at.names(Pod)).toHaveLength(1);
    const waiting = {
      name: 'elasticsearch',
      image: 'x',
      imageID: '',
      ready: false,
      restartCount: 0,
      state: { waiting: { reason: 'ImagePullBackOff' } },
    };
    await admin.patch(
      Pod,
      `${at.namespace}/logs-es-a-0`,
      { status: { containerStatuses: [waiting] } },
      'status',
    );
    await expect.poll(at.ready).toMatchObject({
      reason: 'Stalled',
      message: expect.stringContaining('logs-es-a-0 is in ImagePullBackOff'),
    });
    await at.edit({ version: '9.1.0' });
    await expect
      .poll(async () => (await at.get(Pod, 'logs-es-a-0'))?.spec.containers[0].image)
      .toMatch(/:9\.1\.0$/);
  });

  it.each([
    ['managed', 'false', false],
    ['pause-orchestration', 'true', true],
  ])('keeps its nodes as they are while %s is %s', async (name, value, isKeptUp) => {
    const at = await newNamespace();
    await at.create({ nodeSets: ONE }, { annotations: { [`eck.k8s.elastic.co/${name}`]: value } });
    await expect.poll(at.ready).toMatchObject({ status: 'Unknown', reason: 'Paused' });
    expect(await at.names(StatefulSet)).toEqual([]);
    expect((await at.names(Secret)).includes('logs-es-http-certs-internal')).toBe(isKeptUp);
    await at.annotate({ [`eck.k8s.elastic.co/${name}`]: null });
    await expect.poll(() => at.names(StatefulSet)).toEqual(['logs-es-a']);
  });

  it.each([
    [undefined, 0],
    ['DeleteOnScaledownOnly', 1],
  ])(
    'with the policy %s, set just before its deletion, leaves %i claims and nothing else',
    async (volumeClaimDeletePolicy, claims) => {
      const at = await newNamespace();
      await at.create({ nodeSets: ONE });
      await expect
        .poll(async () => (await at.list(PersistentVolumeClaim))[0]?.metadata.ownerReferences)
        .toHaveLength(1);
      // While it is not managed, no run sees the edit.
      await at.annotate({ 'eck.k8s.elastic.co/managed': 'false' });
      await at.edit({ volumeClaimDeletePolicy });
      await admin.delete(Elasticsearch, at.key);
      const left = async () => (await Promise.all([StatefulSet, Pod, Service, Secret].map(at.names))).flat();
      await expect.poll(left).toEqual([]);
      await expect.poll(() => at.names(PersistentVolumeClaim)).toHaveLength(claims);
      for (const { metadata } of await at.list(PersistentVolumeClaim))
        expect(metadata.ownerReferences).toBeUndefined();
    },
  );
}
