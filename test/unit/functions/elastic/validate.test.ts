import { describe, expect, it } from 'vitest';
import { parse } from 'yaml';
import { bytesOf, claimsOf } from '../../../../functions/elastic/claims.ts';
import { admissionProblems, problemsOf } from '../../../../functions/elastic/validate.ts';
import { readExamples } from '../../../support/doc-examples.ts';
import { claim, cluster, WRITTEN_BY_ECK } from '../../../support/elastic-objects.ts';

const text = (problems: any[]) => problems.map(({ field, message }) => `${field}: ${message}`).join('\n');
const withSet = (set: object) => ({ nodeSets: [{ name: 'a', count: 1, ...set }] });
const withMain = (fields: object) =>
  withSet({ podTemplate: { spec: { containers: [{ name: 'elasticsearch', ...fields }] } } });
const withClaims = (...volumeClaimTemplates: object[]) => withSet({ volumeClaimTemplates });

describe('a spec', () => {
  it.each<[object, string]>([
    [{ version: '7.17.9' }, 'spec.version: only 8.x and 9.x'],
    [{ version: 'v9.1' }, 'spec.version: "v9.1" is not a version'],
    [{ remoteClusters: [{ name: 'x' }] }, 'spec.remoteClusters: is not supported'],
    [{ remoteClusterServer: { enabled: true } }, 'spec.remoteClusterServer: is not supported'],
    [{ monitoring: { logs: { elasticsearchRefs: [{ name: 'x' }] } } }, 'spec.monitoring: is not supported'],
    [{ transport: { tls: { certificate: { secretName: 'x' } } } }, 'spec.transport.tls: is not supported'],
    [{ http: { tls: { client: { authentication: true } } } }, 'spec.http.tls.client: is not supported'],
    [withSet({ zoneAwareness: {} }), 'spec.nodeSets[0].zoneAwareness: is not supported'],
    [withSet({ newInEck: 1 }), 'spec.nodeSets[0].newInEck: is not a known field'],
    [withMain({ evn: [{ name: 'A' }] }), 'podTemplate.spec.containers[0].evn: is not a known field'],
    [withMain({ env: { A: 'b' } }), 'podTemplate.spec.containers[0].env: Invalid input: expected array'],
    [{ http: { tls: { selfSignedCertificate: { subjectAltNames: [{ ip: '1.2.3' }] } } } }, '[0].ip: "1.2.3"'],
    [withSet({ name: 'A_b' }), 'name: must be lower-case'],
    [withSet({ name: 'http' }), "logs-es-http is the name of one of the cluster's Services"],
    [withSet({ name: 'a'.repeat(45) }), 'is longer than 52 characters'],
    [{ nodeSets: [{ name: 'a', count: 1 }, { name: 'a' }] }, 'spec.nodeSets[1].name: a is used twice'],
    [withSet({ count: 2 ** 31 - 1 }), 'count: Too big'],
    [{ nodeSets: ['a', 'b', 'c'].map((name) => ({ name, count: 400 })) }, 'more than 1000 nodes'],
    [withSet({ count: 0 }), 'needs a node with the role master'],
    [
      withSet({ config: { node: { roles: ['master', 'voting_only'] } } }),
      'needs a node with the role master',
    ],
    [withSet({ config: { 'node.roles': 'master, dta' } }), 'unknown role dta'],
    [withSet({ config: { 'node.roles': ['master'], node: { data: false } } }), 'node.data was removed'],
    [withSet({ config: { 'a.b': 1, a: { b: 2 } } }), 'a.b is set twice'],
    [withSet({ config: { xpack: { 'security.enabled': false } } }), 'xpack.security.enabled is set by'],
    [withSet({ config: { 'cluster.initial_master_nodes': [] } }), 'cluster.initial_master_nodes is set by'],
    [withSet({ count: 2, config: { 'discovery.type': 'single-node' } }), 'there must be one node'],
    [withMain({ env: [{ name: 'ES_SETTING_DISCOVERY_SEED__HOSTS' }] }), 'discovery.seed_hosts is set by'],
    [withMain({ env: [{ name: 'node.roles', value: 'data' }] }), 'node.roles belongs in config'],
    [withClaims(claim('1Gi', 'data')), 'data is not mounted'],
    [withClaims({ ...claim('1Gi'), spec: {} }), 'elasticsearch-data has no size'],
  ])('%j is refused', (spec, expected) => {
    expect(text(problemsOf(cluster(spec)))).toContain(expected);
  });

  it.each([
    'downward-node-labels',
    'suspend',
    'disable-upgrade-predicates',
    'disable-downgrade-validation',
    'file-based-secure-settings',
  ])('is refused with the annotation %s', (name) => {
    const es = cluster({}, { annotations: { [`eck.k8s.elastic.co/${name}`]: 'true' } });
    expect(text(problemsOf(es))).toContain(`${name}]: is not supported`);
  });

  it.each(['a'.repeat(37), 'a.b', '1a'])('is refused under the name %s', (name) => {
    expect(text(problemsOf(cluster({}, { name })))).toContain('metadata.name');
  });

  it.each<object>([
    WRITTEN_BY_ECK,
    withSet({ name: 'a'.repeat(44) }),
    withMain({ resources: { requests: { cpu: 0.5 }, limits: { cpu: 2 } } }),
    withSet({ podTemplate: { spec: { volumes: [{ name: 'elasticsearch-data', emptyDir: {} }] } } }),
    withSet({
      ...withMain({ volumeMounts: [{ name: 'data', mountPath: '/usr/share/elasticsearch/data' }] })
        .nodeSets[0],
      volumeClaimTemplates: [claim('1Gi', 'data')],
    }),
  ])('%j is accepted', (spec) => {
    expect(problemsOf(cluster(spec))).toEqual([]);
  });
});

describe('an edit', () => {
  const edit = (before: object, after: object, status?: object) =>
    text(admissionProblems(cluster(after), { old: { ...cluster(before), status }, warn() {} }));

  it.each([
    ['8.9.0', '8.10.0', ''],
    ['8.18.4', '9.0.4', ''],
    ['8.19.2', '9.1.2', ''],
    ['8.19.21', '9.5.3', ''],
    ['9.0.1', '9.5.3', ''],
    ['8.19.2', '8.19.1', 'cannot be downgraded'],
    ['9.0.0', '8.19.0', 'cannot be downgraded'],
    ['8.17.0', '9.0.0', 'upgrade to 8.18 first'],
    ['8.18.4', '9.1.0', 'upgrade to 8.19 first'],
    ['8.19.0', '9.0.4', 'choose 9.1 or later'],
  ])('from %s to %s: %s', (from, to, expected) => {
    expect(edit({ version: from }, { version: to })).toMatch(expected || /^$/);
  });

  it('is judged by the lowest and the highest version in an upgrade', () => {
    const status = { version: '8.18.0', phase: 'ApplyingChanges' };
    expect(edit({ version: '8.19.0' }, { version: '9.1.0' }, status)).toContain('upgrade to 8.19 first');
    expect(edit({ version: '8.19.0' }, { version: '8.18.0' }, status)).toContain('downgraded');
  });

  it.each(['Invalid', 'Stalled'])('may take back a spec that is %s', (phase) => {
    const before = { ...withClaims(claim('9Gi')), version: '8.99.0' };
    expect(edit(before, { version: '8.19.0' }, { version: '8.19.0', phase })).toBe('');
  });

  it('may leave a problem that was there, and add none', () => {
    const flawed = { remoteClusterServer: { enabled: true } };
    expect(edit(flawed, { ...flawed, image: 'mine' })).toBe('');
    expect(edit(flawed, { ...flawed, version: '7.0.0' })).toMatch(/^spec.version[^\n]*$/);
  });

  it.each<[object[], string]>([
    [[claim('1024Mi')], ''],
    [[claim('1.5Gi')], ''],
    [[claim('1G')], 'cannot shrink from 1Gi to 1G'],
    [[claim('1Gi', undefined, { storageClassName: 'fast' })], 'can only grow'],
    [[claim('1Gi'), claim('1Gi', 'more')], 'can only grow'],
  ])('of the default claim to %j: %s', (claims, expected) => {
    expect(edit(withSet({}), withClaims(...claims))).toMatch(expected || /^$/);
  });

  it("may not drop a claim's field, though its StatefulSet may have gained one from a webhook", () => {
    const stored = claim('1Gi', undefined, { accessModes: ['ReadWriteOnce'], storageClassName: 'fast' });
    expect(edit(withClaims(stored), withSet({}))).toContain('can only grow');
    const running = { versions: [], claims: new Map([['logs-es-a', [stored]]]), isObserved: true };
    expect(problemsOf(cluster(), running)).toEqual([]);
    const other = withClaims(claim('1Gi', undefined, { storageClassName: 'slow' }));
    expect(text(problemsOf(cluster(other), running))).toContain('can only grow');
  });

  it('may bring back a set that is being removed only if that has stalled', () => {
    const nodes = [{ name: 'logs-es-a-0', shutdownStatus: 'IN_PROGRESS' }];
    const status = { phase: 'MigratingData', inProgressOperations: { downscale: { nodes } } };
    expect(edit(withSet({ name: 'b' }), withSet({}), status)).toContain('a is still being removed');
    expect(edit(withSet({ name: 'b' }), withSet({}), { ...status, phase: 'Stalled' })).toBe('');
  });

  it.each([0, 2])('may give the count %i to a set that is being scaled to zero', (count) => {
    const nodes = [{ name: 'logs-es-b-0', shutdownStatus: 'IN_PROGRESS' }];
    const status = { phase: 'MigratingData', inProgressOperations: { downscale: { nodes } } };
    const withCount = (count: number) => ({ nodeSets: [...withSet({}).nodeSets, { name: 'b', count }] });
    const warnings: string[] = [];
    const ctx = { old: { ...cluster(withCount(0)), status }, warn: (text: string) => warnings.push(text) };
    expect([admissionProblems(cluster(withCount(count)), ctx), warnings]).toEqual([[], []]);
  });
});

it("accepts the manual's example", async () => {
  const [{ code }] = await readExamples(new URL('../../../../docs/functions/elastic.md', import.meta.url));
  expect(problemsOf(parse(code))).toEqual([]);
});

it('reads quantities', () => {
  expect(['1Ki', '2k', '1.5Gi', '1e3', '1E', '1500m', 7].map(bytesOf)).toEqual([
    1024,
    2000,
    1.5 * 2 ** 30,
    1000,
    1e18,
    1.5,
    7,
  ]);
});

it('gives no claim to a set that brings its own data volume', () => {
  const podTemplate = { spec: { volumes: [{ name: 'elasticsearch-data', emptyDir: {} }] } };
  expect(claimsOf({ name: 'a', podTemplate })).toEqual([]);
});
