// A cluster in the shape that ECK leaves, under a CRD that prunes and stores as ECK's does. ECK itself is not run.
import {
  ConfigMap,
  PersistentVolumeClaim,
  Pod,
  PodDisruptionBudget,
  Secret,
  Service,
  StatefulSet,
} from 'longshore';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { elasticsearchController } from '../../../functions/elastic/controller.ts';
import {
  CLUSTER_UUID,
  clusterLabels,
  INITIAL_MASTERS,
  POD_DIGEST,
  roleLabel,
  SCHEME_LABEL,
  setLabels,
  VERSION_LABEL,
} from '../../../functions/elastic/names.ts';
import { Elasticsearch } from '../../../functions/elastic/resource.ts';
import { isReady } from '../../../functions/elastic/status.ts';
import { plan } from '../../../worker/tools/plan.ts';
import { claim, WRITTEN_BY_ECK } from '../../support/elastic-objects.ts';
import { until } from '../../support/until.ts';
import { admin, app, newNamespace, withoutWorkers } from './rig.ts';
import { expectSilence } from './silence.ts';
import { startNodes } from './running.ts';

const SET = 'logs-es-a';
const UNMANAGED = 'eck.k8s.elastic.co/managed';
const MOUNTED = ['logs-es-remote-ca', 'logs-es-file-settings', 'logs-es-internal-users'];

function eckCrd() {
  const crd: any = Elasticsearch.crd();
  for (const {
    schema: { openAPIV3Schema: root },
  } of crd.spec.versions.filter(({ served }: any) => served)) {
    const { items } = root.properties.status.properties.conditions;
    root.description = 'Another operator’s.';
    root.properties.spec = { type: 'object', 'x-kubernetes-preserve-unknown-fields': true };
    root.properties.status.properties.conditions = { type: 'array', items };
    items.required = ['type', 'status'];
    delete items.properties.reason;
    delete items.properties.observedGeneration;
  }
  return crd;
}

/** The objects of `es`, written by ECK's field manager. */
async function leftByEck(es: any): Promise<void> {
  const { namespace, name, uid } = es.metadata;
  const ownerReferences = [
    { apiVersion: es.apiVersion, kind: es.kind, name, uid, controller: true, blockOwnerDeletion: true },
  ];
  const make = (kind: any, name: string, fields: object, metadata = {}) =>
    admin.request(
      'POST',
      `/${kind.group ? 'apis' : 'api'}/${kind.apiVersion}/namespaces/${namespace}/${kind.plural}?fieldManager=elastic-operator`,
      kind.of({ metadata: { name, ownerReferences, labels: clusterLabels('logs'), ...metadata }, ...fields }),
    );
  const labels = setLabels('logs', SET);
  await make(
    Secret,
    'logs-es-elastic-user',
    { stringData: { elastic: 'the-old-password' } },
    { ownerReferences: [] },
  );
  for (const secret of MOUNTED)
    await make(Secret, secret, { stringData: { 'elastic-internal-probe': 'as-it-was' } });
  await make(
    Secret,
    `${SET}-es-config`,
    { stringData: { 'elasticsearch.yml': 'cluster.name: logs' } },
    { labels },
  );
  await make(ConfigMap, 'logs-es-scripts', { data: { 'ready.sh': 'true' } });
  const ports = [{ name: 'https', port: 9200 }];
  await make(
    Service,
    'logs-es-http',
    { spec: { selector: clusterLabels('logs'), ports } },
    { annotations: { dropped: 'since' } },
  );
  await make(PodDisruptionBudget, 'logs-es-default-master', {
    spec: { maxUnavailable: 1, selector: { matchLabels: labels } },
  });
  const volumes = [
    { name: 'scripts', configMap: { name: 'logs-es-scripts' } },
    ...MOUNTED.map((secretName) => ({ name: secretName, secret: { secretName } })),
  ];
  const container = {
    image: 'elasticsearch:9.1.0',
    securityContext: {
      allowPrivilegeEscalation: false,
      runAsNonRoot: true,
      capabilities: { drop: ['ALL'] },
      seccompProfile: { type: 'RuntimeDefault' },
    },
  };
  const template = {
    metadata: {
      labels: {
        ...labels,
        [VERSION_LABEL]: '9.1.0',
        [SCHEME_LABEL]: 'https',
        [roleLabel('master')]: 'true',
        [roleLabel('data')]: 'true',
      },
    },
    spec: {
      initContainers: [{ name: 'elastic-internal-suspend', ...container }],
      containers: [
        { name: 'elasticsearch', ...container, readinessProbe: { exec: { command: ['/scripts/ready.sh'] } } },
      ],
      volumes,
    },
  };
  const volumeClaimTemplates = [claim('1Gi', undefined, { accessModes: ['ReadWriteOnce'] })];
  const fixed = {
    serviceName: SET,
    selector: { matchLabels: labels },
    podManagementPolicy: 'Parallel',
    updateStrategy: { type: 'OnDelete' },
  };
  await make(
    StatefulSet,
    SET,
    { spec: { ...fixed, replicas: 3, template, volumeClaimTemplates } },
    { labels },
  );
}

export function takeover(): void {
  beforeAll(async () => {
    await admin.apply(eckCrd());
    const probe = Elasticsearch.of({ metadata: { name: 'probe' }, spec: {} as any });
    const path = `/apis/${Elasticsearch.apiVersion}/namespaces/default/elasticsearches?dryRun=All`;
    // Once the new schema is in force, it is the webhook that refuses an empty spec.
    await until(async () =>
      expect(await admin.request('POST', path, probe).catch(String)).toContain('webhook'),
    );
  });
  afterAll(() => admin.apply(Elasticsearch.crd()));

  it("takes over ECK's objects with one rolling restart, and keeps the data, the passwords and what the old Pods mount", async () => {
    const at = await newNamespace();
    const uids = async () =>
      (await Promise.all([StatefulSet, PersistentVolumeClaim].map(at.list)))
        .flat()
        .map(({ metadata }) => metadata.uid);
    let before: string[] = [];
    const cluster = await startNodes(at);
    await withoutWorkers(async () => {
      await leftByEck(await at.create(WRITTEN_BY_ECK, { annotations: { [CLUSTER_UUID]: 'formed' } }));
      await expect.poll(async () => (await at.list(Pod)).filter(isReady)).toHaveLength(3);
      before = await uids();
      const { fleet, log } = app.runtime;
      const { changes, failures } = await plan({
        controllers: [elasticsearchController],
        cluster: fleet.home,
        log,
      });
      expect(failures).toEqual([]);
      expect(changes.filter(({ action }) => action === 'delete')).toMatchObject([
        { before: { kind: 'PodDisruptionBudget' } },
      ]);
    });

    const template = async () => (await at.get(StatefulSet, SET)).spec.template;
    await expect.poll(async () => (await template()).metadata.annotations?.[POD_DIGEST]).toBeDefined();
    const { spec } = await template();
    expect(spec.initContainers.map(({ name }: any) => name)).toEqual(['elastic-internal-init-filesystem']);
    expect(spec.containers[0].readinessProbe.exec).toBeUndefined();
    expect(JSON.stringify(spec.volumes)).not.toContain('scripts');
    await expect.poll(() => at.names(PodDisruptionBudget)).toEqual(['logs-es-default']);
    expect((await at.get(Service, 'logs-es-http')).metadata.annotations?.dropped).toBeUndefined();

    await cluster.loadCertificate();
    await at.rerun();
    await expect.poll(async () => (await at.read()).status.phase).toBe('Ready');
    expect(cluster.stops).toEqual([2, 1, 0].map((ordinal) => `${SET}-${ordinal} of 3 with primaries`));
    expect(cluster.settings).toEqual({});

    expect(await uids()).toEqual(before);
    expect(await at.names(ConfigMap)).toContain('logs-es-scripts');
    for (const name of MOUNTED)
      expect((await at.get(Secret, name)).data['elastic-internal-probe']).toBe(btoa('as-it-was'));
    expect((await at.get(Secret, 'logs-es-elastic-user')).data.elastic).toBe(btoa('the-old-password'));
    expect((await at.read()).metadata.annotations[INITIAL_MASTERS]).toBeUndefined();
    expect(atob((await at.get(Secret, `${SET}-es-config`)).data['elasticsearch.yml'])).not.toContain(
      'initial_master',
    );
  });

  it('writes a status that the CRD prunes only once', async () => {
    const at = await newNamespace();
    await at.create({}, { annotations: { [UNMANAGED]: 'false' } });
    await expect.poll(at.ready).toEqual({
      type: 'Ready',
      status: 'Unknown',
      message: expect.stringContaining('Paused'),
      lastTransitionTime: expect.any(String),
    });
    await expectSilence(at);
  });

  it('refuses a field that only that CRD has', async () => {
    const at = await newNamespace();
    await expect(at.create({ newInEck: true })).rejects.toThrow('spec.newInEck: is not a known field');
  });
}
