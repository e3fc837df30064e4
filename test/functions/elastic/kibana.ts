// A Kibana's objects and its login. No Kibana runs, so the tests write its Pods' status.
import { Deployment, Pod, Secret, Service } from 'longshore';
import { expect, it, onTestFinished } from 'vitest';
import { parse } from 'yaml';
import { Kibana, kibanaLabels } from '../../../functions/elastic/kibana/resource.ts';
import { CLUSTER_LABEL, ES, POD_DIGEST, VERSION_LABEL } from '../../../functions/elastic/names.ts';
import { readExamples } from '../../support/doc-examples.ts';
import { accepts, serves, withSecrets } from './identity.ts';
import { admin, app } from './rig.ts';
import { expectSilence } from './silence.ts';

const CONSENT = 'longshore.dev/kibana-namespaces';
const REALM = 'logs-es-xpack-file-realm';
const KEYS = ['security', 'reporting', 'encryptedSavedObjects'].map((part) => `xpack.${part}.encryptionKey`);

/** A namespace, and the ways to its Kibana `logs`, which starts as the manual's example. */
async function withKibana() {
  const at = await withSecrets();
  const [example] = await readExamples(new URL('../../../docs/functions/kibana.md', import.meta.url));
  const base = parse(example!.code);
  onTestFinished(() => admin.delete(Kibana, at.key));
  const status = async () => (await at.get(Kibana, 'logs')).status;
  return {
    ...at,
    status,
    async startCluster(version = '9.1.0') {
      await at.create({ version, nodeSets: [{ name: 'a', count: 1 }] });
      await expect.poll(() => at.names(Pod)).toContain('logs-es-a-0');
      await setState(await at.get(Pod, 'logs-es-a-0'), { running: {} }, false);
    },
    add: (spec = {}, metadata = {}) =>
      admin.create({
        ...base,
        metadata: { ...base.metadata, namespace: at.namespace, ...metadata },
        spec: { ...base.spec, ...spec },
      }),
    change: (spec: object) => admin.patch(Kibana, at.key, { spec }),
    verdict: async () => (await status())?.conditions?.find(({ type }: any) => type === 'Ready'),
    deployed: async () => (await at.get(Deployment, 'logs-kb'))?.spec,
    pods: () => admin.list(Pod, { namespace: at.namespace, labelSelector: 'kibana.k8s.elastic.co/name' }),
    settings: async () => parse((await at.changed('logs-kb-config', 'kibana.yml'))['kibana.yml']!),
  };
}

function setState({ metadata, spec }: any, state: object, ready: boolean) {
  const containerStatuses = [
    { name: spec.containers[0].name, image: 'any', imageID: '', ready, restartCount: 0, state },
  ];
  const status = {
    phase: 'Running',
    containerStatuses,
    conditions: [{ type: 'Ready', status: ready ? 'True' : 'False' }],
  };
  return admin.patch(Pod, `${metadata.namespace}/${metadata.name}`, { status }, 'status');
}

function logsIn(tokens: string, token: string): boolean {
  const [name, secret] = atob(token).slice(4).split(':');
  return atob(token).startsWith('\0\x01\0\x01elastic/kibana/') && accepts(tokens, name!, secret!);
}

export function kibana(): void {
  it('logs in, becomes ready, scales, keeps its keys, is silent, and leaves nothing behind', async () => {
    const at = await withKibana();
    await at.put('keys', { 'xpack.a': 'secret-value' });
    await at.add({
      secureSettings: [{ secretName: 'keys' }],
      config: { server: { basePath: '/kb' }, 'server.rewriteBasePath': true },
    });
    await expect.poll(at.verdict).toMatchObject({ reason: 'NotFound' });
    await at.startCluster();
    await expect.poll(at.pods).toHaveLength(1);
    const [settings, [pod]] = [await at.settings(), await at.pods()];
    const host = `logs-es-http.${at.namespace}.svc`;
    expect(settings['elasticsearch.hosts']).toEqual([`https://${host}:9200`]);
    await expect
      .poll(async () =>
        logsIn((await at.files(REALM)).service_tokens!, settings['elasticsearch.serviceAccountToken']),
      )
      .toBe(true);
    await serves(
      await at.files('logs-es-http-certs-internal'),
      (await at.files('logs-kb-es-ca'))['ca.crt']!,
      host,
    );
    await serves(
      await at.files('logs-kb-http-certs-internal'),
      (await at.files('logs-kb-http-certs-public'))['ca.crt']!,
      `logs-kb-http.${at.namespace}.kb.local`,
    );
    expect(await at.names(Secret)).toEqual(
      expect.arrayContaining(pod.spec.volumes.flatMap((each: any) => each.secret?.secretName ?? [])),
    );
    expect(pod.spec.containers[0].readinessProbe.httpGet).toEqual({
      path: '/kb/login',
      port: 5601,
      scheme: 'HTTPS',
    });
    expect(pod.metadata.labels).toMatchObject((await at.get(Service, 'logs-kb-http')).spec.selector);

    await setState(pod, { waiting: { reason: 'ImagePullBackOff' } }, false);
    await expect.poll(at.verdict).toMatchObject({ reason: 'PodFailing' });
    await setState(pod, { running: {} }, true);
    await expect.poll(at.verdict).toMatchObject({ status: 'True' });
    await expect.poll(at.status).toMatchObject({
      health: 'green',
      availableNodes: 1,
      version: '9.1.0',
      associationStatus: 'Established',
    });
    await expect(at.change({ version: '9.0.0' })).rejects.toThrow('cannot be downgraded from 9.1.0');

    const { template } = await at.deployed();
    await at.remove('logs-kb-config');
    expect(await at.settings()).toEqual(settings);
    await admin.patch(Kibana, at.key, { spec: { replicas: 2 } }, 'scale');
    await expect.poll(at.status).toMatchObject({ count: 2 });
    expect((await at.deployed()).template).toEqual(template);

    const runs = () => app.metric('longshore_reconciles_total', { controller: 'kibana' });
    async function rerun() {
      const before = await runs();
      await admin.patch(Kibana, at.key, { metadata: { annotations: { rerun: String(before) } } });
      await expect.poll(runs).toBeGreaterThan(before);
      await at.rerun();
    }
    await expectSilence({ writes: at.writes, rerun });

    await at.remove('logs-es-http-ca-internal');
    await expect
      .poll(async () => (await at.deployed()).template.metadata.annotations[POD_DIGEST])
      .not.toBe(template.metadata.annotations[POD_DIGEST]);
    await admin.delete(Kibana, at.key);
    await expect
      .poll(async () => (await at.names(Secret)).filter((name) => /kb|kibana/.test(name)))
      .toEqual([]);
    await expect.poll(async () => (await at.files(REALM)).service_tokens).toBe('');
  });

  it("waits for Elasticsearch's minor version, and never runs two versions together", async () => {
    const at = await withKibana();
    await at.startCluster('9.0.3');
    await at.add({ version: '9.0.5' });
    await expect.poll(at.pods).toHaveLength(1);
    const old = `${at.namespace}/${(await at.pods())[0].metadata.name}`;
    await admin.patch(Pod, old, { metadata: { finalizers: ['example.com/stopping'] } });
    await at.change({ version: '9.1.2' });
    await expect.poll(async () => (await at.verdict())?.message).toContain('to run 9.1 or later');
    expect((await at.deployed()).template.spec.containers[0].image).toMatch(/:9\.0\.5$/);

    await at.annotate({ 'eck.k8s.elastic.co/managed': 'false' });
    await at.edit({ version: '9.1.0' });
    await admin.patch(Pod, `${at.namespace}/logs-es-a-0`, {
      metadata: { labels: { [VERSION_LABEL]: '9.1.0' } },
    });
    await expect.poll(async () => (await admin.get(Pod, old)).metadata.deletionTimestamp).toBeDefined();
    await app.settled();
    expect((await at.deployed()).strategy).toEqual({ type: 'Recreate' });
    expect(await at.pods()).toHaveLength(1);
    await admin.patch(Pod, old, { metadata: { finalizers: null } });
    await expect
      .poll(async () => (await at.pods()).map(({ spec }) => spec.containers[0].image))
      .toEqual(['docker.elastic.co/kibana/kibana:9.1.2']);
    await expect.poll(async () => (await at.deployed()).strategy.type).toBe('RollingUpdate');
  });

  it('gets a token from another namespace only while that consents, and for no other account', async () => {
    const [home, at] = [await withKibana(), await withKibana()];
    await home.startCluster();
    const tokens = async () => (await home.files(REALM)).service_tokens!;
    const labels = {
      [CLUSTER_LABEL]: 'logs',
      [`${ES}cluster-namespace`]: home.namespace,
      'common.k8s.elastic.co/type': 'service-account-token',
    };
    await at.put('stray', { name: 'elastic/fleet-server/x', hash: '{PBKDF2}1' }, { labels });
    await at.add(
      { elasticsearchRef: { name: 'logs', namespace: home.namespace } },
      { annotations: { [CONSENT]: '*' } },
    );
    await expect.poll(at.status).toMatchObject({ associationStatus: 'Failed' });
    await home.rerun();
    expect([await tokens(), await at.deployed(), await at.get(Secret, 'logs-kb-es-ca')]).toEqual([
      '',
      undefined,
      undefined,
    ]);

    await home.annotate({ [CONSENT]: `other, ${at.namespace}` });
    const token = (await at.settings())['elasticsearch.serviceAccountToken'];
    await expect.poll(async () => logsIn(await tokens(), token)).toBe(true);
    const { hash } = await at.files('logs-kibana-user');
    await admin.patch(Secret, `${at.namespace}/logs-kibana-user`, {
      stringData: { hash: `${hash}\nelastic/fleet-server/x:${hash}` },
    });
    await expect.poll(tokens).toBe('');

    await home.annotate({ [CONSENT]: 'other' });
    await expect.poll(at.verdict).toMatchObject({ reason: 'NoConsent' });
    await home.annotate({ [CONSENT]: 'search-*' });
    await expect.poll(tokens).toContain('elastic/kibana');
    expect(logsIn(await tokens(), token)).toBe(false);

    // Revoking needs nothing of the other side.
    await admin.patch(Kibana, at.key, {
      metadata: { annotations: { 'eck.k8s.elastic.co/managed': 'false' } },
    });
    await expect.poll(at.verdict).toMatchObject({ reason: 'Paused' });
    await home.annotate({ [CONSENT]: null });
    await expect.poll(tokens).toBe('');
  });

  it("takes over ECK's keys, token and Deployment", async () => {
    const at = await withKibana();
    await at.startCluster();
    const {
      apiVersion,
      kind,
      metadata: { uid },
    } = await at.add({}, { annotations: { 'eck.k8s.elastic.co/managed': 'false' } });
    const ownerReferences = [{ apiVersion, kind, name: 'logs', uid, controller: true }];
    const link = {
      [CLUSTER_LABEL]: 'logs',
      [`${ES}cluster-namespace`]: at.namespace,
      'kibanaassociation.k8s.elastic.co/name': 'logs',
      'kibanaassociation.k8s.elastic.co/namespace': at.namespace,
    };
    const [name, hash] = [
      `${at.namespace}_logs_${uid}`,
      `{PBKDF2_STRETCH}10000$${'s'.repeat(43)}=$${'h'.repeat(43)}=`,
    ];
    await at.put(
      'logs-kibana-user',
      { token: 'the-old-token', name, hash, serviceAccount: 'elastic/kibana' },
      { labels: link },
    );
    const nested = ['security', 'reporting', 'encryptedSavedObjects'].map(
      (part) => `  ${part}:\n    encryptionKey: old-key\n`,
    );
    const config = { 'kibana.yml': `xpack:\n${nested.join('')}` };
    await at.put('logs-kb-config', config, { ownerReferences });
    const labels = { ...kibanaLabels('logs'), 'kibana.k8s.elastic.co/role': 'prime' };
    const spec = {
      initContainers: [{ name: 'elastic-internal-init', image: 'kibana' }],
      containers: [{ name: 'kibana', image: 'kibana' }],
    };
    const deployment = Deployment.of({
      metadata: { name: 'logs-kb', labels, ownerReferences },
      spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
    });
    await admin.request(
      'POST',
      `/apis/apps/v1/namespaces/${at.namespace}/deployments?fieldManager=elastic-operator`,
      deployment,
    );

    await admin.patch(Kibana, at.key, { metadata: { annotations: null } });
    const settings = parse((await at.changed('logs-kb-config', 'kibana.yml', config))['kibana.yml']!);
    expect([...KEYS, 'elasticsearch.serviceAccountToken'].map((key) => settings[key])).toEqual([
      'old-key',
      'old-key',
      'old-key',
      'the-old-token',
    ]);
    await expect
      .poll(async () => (await at.files(REALM)).service_tokens)
      .toBe(`elastic/kibana/${name}:${hash}\n`);
    await expect.poll(at.pods).toHaveLength(1);
    expect((await at.deployed()).template.spec.initContainers).toBeUndefined();

    await at.put('logs-kb-encryption-keys', { [KEYS[2]!]: 'from-a-backup' });
    await expect.poll(at.settings).toMatchObject({ [KEYS[0]!]: 'old-key', [KEYS[2]!]: 'from-a-backup' });
  });

  it('gets a new Service when that is to be headless', async () => {
    const at = await withKibana();
    const clusterIP = async () => (await at.get(Service, 'logs-kb-http'))?.spec.clusterIP;
    await at.add();
    await expect.poll(clusterIP).toBeDefined();
    await at.change({ http: { service: { spec: { clusterIP: 'None' } } } });
    await expect.poll(clusterIP).toBe('None');
  });

  it('is refused for what Longshore lacks, by name', async () => {
    const at = await withKibana();
    for (const [spec, field] of [
      [{ elasticsearchRef: { secretName: 'a' } }, 'elasticsearchRef.secretName'],
      [
        { elasticsearchRef: { name: 'a', clientCertificateSecretName: 'a' } },
        'elasticsearchRef.clientCertificateSecretName',
      ],
      [{ enterpriseSearchRef: { name: 'a' } }, 'enterpriseSearchRef'],
      [{ packageRegistryRef: { name: 'a' } }, 'packageRegistryRef'],
      [{ monitoring: { logs: { elasticsearchRefs: [{ name: 'a' }] } } }, 'monitoring'],
      [{ version: '7.17.0' }, 'version'],
      [
        { http: { tls: { selfSignedCertificate: { subjectAltNames: [{ dns: 'a b' }] } } } },
        'subjectAltNames[0].dns',
      ],
    ] as const)
      await expect(at.add(spec)).rejects.toThrow(`${field}: `);
  });
}
