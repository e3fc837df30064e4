import { describe, expect, it } from 'vitest';
import { parse } from 'yaml';
import { normalized } from '../../../../functions/elastic/checks.ts';
import { CLUSTER_UUID, INITIAL_MASTERS, POD_DIGEST } from '../../../../functions/elastic/names.ts';
import { configOf, statefulSetOf } from '../../../../functions/elastic/nodes.ts';
import { disruptionBudgetOf, seedsOf } from '../../../../functions/elastic/services.ts';
import { claim, cluster, WRITTEN_BY_ECK } from '../../../support/elastic-objects.ts';

const withSet = (set: object, spec = {}, metadata = {}) =>
  normalized(cluster({ ...spec, nodeSets: [{ name: 'a', count: 3, ...set }] }, metadata));
const templateOf = (es: any, ...rest: any[]): any =>
  statefulSetOf(es, es.spec.nodeSets[0], ...rest).spec!.template;
const digestOf = (es: any, ...rest: any[]) => templateOf(es, ...rest).metadata.annotations[POD_DIGEST];
const settingsOf = (es: any) =>
  parse(configOf(es, es.spec.nodeSets[0]).stringData!['elasticsearch.yml'], { version: '1.1' });

describe("a Pod's digest", () => {
  const plain = digestOf(withSet({}));
  const keystore = { secretName: 's', settings: ['a.b'], revision: '1' };

  it('stays from one release to the next, or an upgrade of Longshore restarts every cluster', () => {
    expect(plain).toMatchInlineSnapshot(`"bc089dcb03d40e69"`);
  });

  it('moves with the template, the config, the secure settings and the trigger', () => {
    const digests = [
      plain,
      digestOf(withSet({}, { version: '9.1.1' })),
      digestOf(withSet({ resources: { limits: { memory: '4Gi' } } })),
      digestOf(withSet({ podTemplate: { metadata: { annotations: { a: 'b' } } } })),
      digestOf(withSet({ config: { 'a.b': 1 } })),
      digestOf(withSet({}), keystore),
      digestOf(withSet({}), { ...keystore, revision: '2' }),
      digestOf(withSet({}), undefined, 'now'),
    ];
    expect(new Set(digests).size).toBe(digests.length);
  });

  it('stays through scaling, growth, the bootstrap, new users and certificates, and respelling', () => {
    const http = { tls: { certificate: { secretName: 'mine' } }, service: { spec: { type: 'NodePort' } } };
    expect([
      digestOf(withSet({ count: 5, volumeClaimTemplates: [claim('9Gi')] })),
      digestOf(withSet({}, {}, { annotations: { [INITIAL_MASTERS]: 'logs-es-a-0' } })),
      digestOf(withSet({}, { http, auth: { roles: [{ secretName: 'roles' }] } })),
      digestOf(withSet({ podTemplate: WRITTEN_BY_ECK.nodeSets[0].podTemplate })),
    ]).toEqual(Array(4).fill(plain));
    expect(digestOf(withSet({ config: { a: { c: 1, b: 2 } } }))).toBe(
      digestOf(withSet({ config: { 'a.b': 2, 'a.c': 1 } })),
    );
  });
});

describe('elasticsearch.yml', () => {
  it('keeps values as they were given, and lets them override defaults', () => {
    const config = {
      'node.attr': { rack: '010', on: 'no', 'a b': 'x: #y' },
      node: { roles: [] },
      'http.publish_host': 'h',
    };
    expect(settingsOf(withSet({ config }))).toMatchObject({
      'node.attr.rack': '010',
      'node.attr.on': 'no',
      'node.attr.a b': 'x: #y',
      'node.roles': [],
      'http.publish_host': 'h',
      'node.name': '${POD_NAME}',
    });
  });

  it('keeps a 64-bit integer', () => {
    const es = withSet({ config: { 'a.b': 2n ** 63n - 1n } });
    expect(configOf(es, es.spec.nodeSets[0]).stringData!['elasticsearch.yml']).toContain(
      'a.b: 9223372036854775807',
    );
    expect(digestOf(es)).not.toBe(digestOf(withSet({})));
  });

  it('names the first masters only to masters, and only until the cluster has formed', () => {
    const mastersOf = (config: object, more = {}) =>
      settingsOf(withSet({ config }, {}, { annotations: { [INITIAL_MASTERS]: 'x,y', ...more } }))[
        'cluster.initial_master_nodes'
      ];
    expect(mastersOf({})).toEqual(['x', 'y']);
    expect(mastersOf({}, { [CLUSTER_UUID]: 'u' })).toBeUndefined();
    expect(mastersOf({ 'node.roles': ['data'] })).toBeUndefined();
    expect(mastersOf({ 'discovery.type': 'single-node' })).toBeUndefined();
  });
});

it("merges a user's template by name, and keeps the labels that decisions rest on", () => {
  const sysctl = { name: 'sysctl', securityContext: { privileged: true, runAsUser: 0 } };
  const env = [{ name: 'ZONE', value: '$(NODE_NAME)' }];
  const { metadata, spec } = templateOf(
    withSet({
      resources: { limits: { memory: '8Gi' } },
      podTemplate: {
        metadata: { labels: { team: 'a', 'elasticsearch.k8s.elastic.co/node-master': 'false' } },
        spec: {
          securityContext: {},
          initContainers: [sysctl, { name: 'plugins' }],
          containers: [
            { name: 'agent', image: 'agent' },
            { name: 'elasticsearch', image: 'mine', env, resources: { limits: { cpu: 2, memory: '4Gi' } } },
          ],
        },
      },
    }),
  );
  const [main, agent] = spec.containers;
  const [ours, privileged, plugins] = spec.initContainers;
  expect(metadata.labels).toMatchObject({ team: 'a', 'elasticsearch.k8s.elastic.co/node-master': 'true' });
  expect(spec.securityContext.fsGroup).toBeUndefined();
  expect(agent).toEqual({ name: 'agent', image: 'agent' });
  expect(main.resources).toEqual({ limits: { cpu: '2', memory: '8Gi' } });
  expect(main.env.map(({ name }: any) => name).join()).toMatch(/NODE_NAME.*ZONE$/);
  expect([ours.image, privileged.image, plugins.image]).toEqual(['mine', 'mine', 'mine']);
  expect(privileged.securityContext).toEqual(sysctl.securityContext);
  expect(plugins.volumeMounts).toEqual(main.volumeMounts);
});

it("adjusts the init containers that it has, and adds none for ECK's others", () => {
  const resources = { limits: { memory: '1Gi' } };
  const initContainers = ['suspend', 'init-keystore', 'init-filesystem'].map((name) => ({
    name: `elastic-internal-${name}`,
    resources,
  }));
  expect(
    templateOf(withSet({ podTemplate: { spec: { initContainers } } })).spec.initContainers,
  ).toMatchObject([{ name: 'elastic-internal-init-filesystem', command: expect.any(Array), resources }]);
});

it('seeds with the masters that have an address', () => {
  const pod = (master: string, podIP?: string): any => ({
    metadata: { labels: { 'elasticsearch.k8s.elastic.co/node-master': master } },
    status: { podIP },
  });
  const pods = [pod('true', 'fd00::1'), pod('true', '10.0.0.1'), pod('true'), pod('false', '10.0.0.2')];
  expect(seedsOf(cluster(), pods).data).toEqual({ 'unicast_hosts.txt': '10.0.0.1:9300\n[fd00::1]:9300' });
});

it.each<[string, object, number, boolean, object | undefined]>([
  ['green', {}, 3, true, { minAvailable: 2 }],
  ['not green', {}, 3, false, { minAvailable: 3 }],
  ['alone', { nodeSets: [{ name: 'a', count: 1 }] }, 1, false, { minAvailable: 0 }],
  [
    'with one master',
    {
      nodeSets: [
        { name: 'a', count: 1 },
        { name: 'b', count: 2, config: { 'node.roles': ['data', 'ingest'] } },
      ],
    },
    3,
    true,
    { minAvailable: 3 },
  ],
  ['switched off', { podDisruptionBudget: { metadata: {}, spec: {} } }, 3, true, undefined],
  ['given', { podDisruptionBudget: { spec: { maxUnavailable: 0 } } }, 3, true, { maxUnavailable: 0 }],
])('has a disruption budget when %s', (_, spec, nodes, isGreen, expected) => {
  const budget = disruptionBudgetOf(cluster(spec), nodes, isGreen);
  expect(budget?.spec).toEqual(expected && { ...expected, selector: expect.anything() });
});
