import { execFile } from 'node:child_process';
import { rm } from 'node:fs/promises';
import { promisify } from 'node:util';
import fc from 'fast-check';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import {
  atomic,
  cel,
  ConfigMap,
  CustomResourceDefinition,
  defineController,
  defineResource,
  embeddedResource,
  intOrString,
  type LabelSelector,
  listMap,
  listSet,
  matchesSelector,
  Namespace,
  PodDisruptionBudget,
  type Resource,
  selectorProblem,
  z,
} from 'longshore';
import { type ControlPlane, startControlPlane } from '../../../infra/sandbox/control-plane.ts';
import { crdsOf } from '../../../worker/manifests/crds.ts';
import { rbacOf } from '../../../worker/manifests/rbac.ts';
import * as builtin from '../../../worker/sdk/builtin.ts';
import { crdDifferences } from '../../../worker/sdk/crd-differences.ts';
import { isResource } from '../../../worker/sdk/resource.ts';
import { selectorText } from '../../../worker/sdk/selector.ts';
import { Admin } from '../../support/admin.ts';
import { writeExamples } from '../../support/doc-examples.ts';

const group = 'sdk.example.com';
let plane: ControlPlane;
let admin: Admin;
let count = 0;

beforeAll(async () => {
  plane = await startControlPlane({ controllerManager: false });
  admin = new Admin(plane);
  await admin.createNamespace('sdk');
});
afterAll(async () => {
  admin.close();
  await plane.stop();
});

const metadata = () => ({ name: `object-${++count}`, namespace: 'sdk' });

async function kubectl(...args: string[]) {
  const flags = ['--kubeconfig', plane.kubeconfig, '--cache-dir', `${plane.directory}/kubectl`, '-n', 'sdk'];
  return promisify(execFile)(plane.kubectl, [...flags, ...args]);
}

/** Also proves that what the server stores reads as up to date. */
async function install(crd: CustomResourceDefinition) {
  const { group, names, versions } = crd.spec;
  await admin.create(crd);
  await vi.waitFor(
    () => admin.list({ apiVersion: `${group}/${versions[0]!.name}`, kind: names.kind }),
    30_000,
  );
  expect(crdDifferences(crd, await admin.get(CustomResourceDefinition, crd.metadata.name))).toEqual([]);
}

function accepts(object: object): Promise<boolean> {
  return admin.create(object).then(
    () => true,
    (error) => (error.status === 422 ? false : Promise.reject(error)),
  );
}

test('each built-in kind is served as it is described', async () => {
  for (const { apiVersion, group, kind, plural, namespaced } of Object.values(builtin)) {
    const { resources } = await admin.request('GET', `/${group ? 'apis' : 'api'}/${apiVersion}`);
    expect(resources).toContainEqual(expect.objectContaining({ name: plural, kind, namespaced }));
  }
});

describe('the API server and zod agree', () => {
  const cases: Record<string, [schema: z.ZodType, good: unknown[], bad: unknown[]]> = {
    length: [z.string().min(2).max(3), ['ab', 'abc'], ['a', 'abcd', 12]],
    bounds: [z.number().gt(0).max(1), [0.5, 1], [0, 1.1, '1']],
    whole: [z.int().multipleOf(2).multipleOf(3), [6, -12], [2, 3, 6.5]],
    int32: [z.int32(), [2 ** 31 - 1], [2 ** 31, 0.5]],
    uint32: [z.uint32(), [0, 2 ** 32 - 1], [-1, 2 ** 32]],
    choice: [z.enum(['a', 'b']).nullable(), ['a', null], ['c']],
    literal: [z.union([z.literal(1), z.literal(2)]), [2], [3]],
    patterns: [z.string().startsWith('a.').endsWith('/z').includes('-'), ['a.-/z'], ['ab-/z', 'a./z', 'a.-']],
    flags: [z.string().regex(/^[a-c[]\u00e9\p{Script=Greek}$/iu), ['Béλ', '[éλ'], ['déλ', 'aéx']],
    template: [z.templateLiteral([z.int(), z.enum(['Mi', 'Gi'])]), ['5Gi'], ['5', 'Gi']],
    datetime: [z.iso.datetime(), ['2024-02-29T10:00:00Z'], ['2023-02-29T10:00:00Z', '2024-01-01']],
    local: [z.iso.datetime({ local: true }), ['2024-01-01T10:00:00'], ['noon']],
    date: [z.iso.date(), ['2024-01-31'], ['2024-02-30']],
    time: [z.iso.time(), ['10:00'], ['25:00']],
    uuid: [z.uuid(), ['3b241101-e2bb-4255-8caf-4136c566a962'], ['3b241101']],
    email: [z.email(), ['a@example.com'], ['a']],
    ownEmail: [z.email({ pattern: /^\w+@example\.com$/ }), ['a@example.com'], ['a@example.org']],
    url: [z.url(), ['https://example.com/a'], ['example']],
    hostname: [z.hostname(), ['a.example.com'], ['a b']],
    ipv4: [z.ipv4(), ['192.0.2.1'], ['192.0.2.256']],
    ipv6: [z.ipv6(), ['2001:db8::1'], ['2001:db8']],
    cidrv4: [z.cidrv4(), ['192.0.2.0/24'], ['192.0.2.0', '2001:db8::/32']],
    cidrv6: [z.cidrv6(), ['2001:db8::/32'], ['2001:db8::', '192.0.2.0/24']],
    base64: [z.base64(), ['YQ=='], ['a b']],
    port: [intOrString(), [80, 'http'], [1.5, true]],
    share: [z.union([z.int().min(0), z.string().regex(/^\d+%$/)]), [0, '5%'], [-1, '5']],
    list: [z.array(z.int()).nonempty(), [[1]], [[], ['a']]],
    record: [z.record(z.string(), z.int()), [{}, { a: 1 }], [{ a: 'b' }]],
    byEnum: [z.record(z.enum(['a', 'b']), z.int()), [{ a: 1, b: 2 }], [{ a: 1 }]],
    nested: [z.object({ a: z.string(), b: z.int().optional() }), [{ a: '' }], [{ b: 1 }]],
    loose: [z.looseObject({ a: z.int() }), [{ a: 1, b: { c: 2 } }], [{ b: 1 }]],
    anything: [z.unknown(), [1, 'a', [{ b: 2 }], { a: null }, null], []],
  };
  const shape = Object.fromEntries(
    Object.entries(cases).map(([name, [schema]]) => [name, schema.optional()]),
  );
  const Sample = defineResource({ group, version: 'v1', kind: 'Sample', spec: z.object(shape) });
  beforeAll(() => install(Sample.crd()));

  test.each(Object.entries(cases))('on %s', async (name, [schema, good, bad]) => {
    for (const value of good) {
      expect(schema.parse(value)).toEqual(value);
      const stored = await admin.create(Sample.of({ metadata: metadata(), spec: { [name]: value } }));
      expect(stored.spec).toEqual({ [name]: value });
    }
    for (const value of bad) {
      expect(schema.safeParse(value).success).toBe(false);
      expect(await accepts(Sample.of({ metadata: metadata(), spec: { [name]: value } })), `${value}`).toBe(
        false,
      );
    }
  });
});

describe('a resource with every option', () => {
  const spec = z.object({
    engine: z.string().max(20).default('redis').check(cel('self == oldSelf', 'is immutable')),
    replicas: z.int32().default(1).describe('How many servers to run.'),
    tuning: z.object({ lazy: z.boolean().default(false) }).prefault({}),
    ports: z
      .array(z.object({ name: z.string() }))
      .check(listMap('name'))
      .optional(),
    zones: z.array(z.string()).check(listSet()).optional(),
    labels: z.record(z.string(), z.string()).check(atomic()).optional(),
    template: z.looseObject({}).check(embeddedResource()).optional(),
  });
  const Store = defineResource({
    group,
    version: 'v1',
    kind: 'Store',
    shortNames: ['sto'],
    categories: ['stores-and-more'],
    description: 'A store.',
    spec,
    status: z.object({ replicas: z.int32(), selector: z.string() }),
    rules: [{ rule: "self.metadata.name != 'reserved'", message: 'that name is taken' }],
    columns: [{ name: 'Replicas', jsonPath: '.spec.replicas', priority: 0 }],
    scale: { labelSelectorPath: '.status.selector' },
  }).withVersion({ version: 'v1beta1', deprecated: 'Use v1.', spec: z.object({ replicas: z.int32() }) });
  const create = (fields: z.input<typeof spec> = {}) =>
    admin.create(Store.of({ metadata: metadata(), spec: fields }));
  beforeAll(() => install(Store.crd()));

  test('is read with its defaults, even if written with no spec', async () => {
    const stored = await admin.create({ apiVersion: Store.apiVersion, kind: 'Store', metadata: metadata() });
    expect(stored.spec).toEqual(spec.parse({}));
  });

  test('has its rules and list types enforced', async () => {
    const { name } = (await create()).metadata;
    await expect(admin.patch(Store, `sdk/${name}`, { spec: { engine: 'other' } })).rejects.toThrow(
      'is immutable',
    );
    await expect(
      admin.create(Store.of({ metadata: { name: 'reserved', namespace: 'sdk' }, spec: {} })),
    ).rejects.toThrow('that name is taken');
    await expect(create({ ports: [{ name: 'a' }, { name: 'a' }] })).rejects.toThrow('Duplicate value');
    await expect(create({ zones: ['a', 'a'] })).rejects.toThrow('Duplicate value');
    await expect(create({ template: { data: {} } })).rejects.toThrow('spec.template.kind');
  });

  test('takes conditions alone as a status, scales, and shows its columns', async () => {
    const { name } = (await create()).metadata;
    const ready = {
      type: 'Ready',
      status: 'False',
      reason: 'Failed',
      message: '',
      lastTransitionTime: new Date(),
    };
    await admin.patch(
      Store,
      `sdk/${name}`,
      { status: { conditions: [ready], observedGeneration: 1 } },
      'status',
    );
    await kubectl('scale', `sto/${name}`, '--replicas=3');
    expect((await kubectl('get', 'sto', name)).stdout).toMatch(
      /^NAME +READY +REPLICAS +AGE\n\S+ +False +3 +\d+s/,
    );
  });

  test('serves its other version, with a warning', async () => {
    const written = Store.versions.v1beta1.of({ metadata: metadata(), spec: { replicas: 4 } });
    await admin.create(written);
    expect((await admin.get(Store, `sdk/${written.metadata.name}`)).spec).toMatchObject({
      replicas: 4,
      engine: 'redis',
    });
    expect((await kubectl('get', `stores.v1beta1.${group}`)).stderr).toContain('Use v1.');
  });
});

test('a cluster-scoped resource can have its fields at the top', async () => {
  const fields = z.object({ entries: z.array(z.string()) });
  const Roster = defineResource({ group, version: 'v1', kind: 'Roster', scope: 'Cluster', fields });
  await install(Roster.crd());
  expect(await admin.create(Roster.of({ metadata: { name: 'a' }, entries: ['x'] }))).toMatchObject({
    entries: ['x'],
  });
  expect(await accepts({ apiVersion: Roster.apiVersion, kind: 'Roster', metadata: { name: 'b' } })).toBe(
    false,
  );
});

test('the examples of docs/controllers/sdk.md load, and their CRDs are accepted', async ({
  onTestFinished,
}) => {
  const { directory, files } = await writeExamples(
    new URL('../../../docs/controllers/sdk.md', import.meta.url),
  );
  onTestFinished(() => rm(directory, { recursive: true }));
  const modules = await Promise.all(files.map((file) => import(file)));
  const resources = modules.flatMap((module) => Object.values<Resource>(module)).filter(isResource);
  const crds = [
    ...crdsOf(modules.flatMap((module) => module.default ?? [])),
    ...resources.map((kind) => kind.crd()),
  ];
  expect(crds.length).toBeGreaterThan(0);
  for (const crd of new Map(crds.map((crd) => [crd.metadata.name, crd])).values()) await install(crd);
});

describe('label selectors', () => {
  const selectors = (keys: string[], values: string[], operators: string[]): fc.Arbitrary<LabelSelector> => {
    const [key, value] = [fc.constantFrom(...keys), fc.constantFrom(...values)];
    const term = fc.record({
      key,
      operator: fc.constantFrom(...operators),
      values: fc.array(value, { maxLength: 3 }),
    });
    return fc.record({
      matchLabels: fc.dictionary(key, value, { maxKeys: 1 }),
      matchExpressions: fc.array(term, { maxLength: 2 }),
    });
  };
  const operators = ['In', 'NotIn', 'Exists', 'DoesNotExist'];

  test('are valid exactly when the API server says so', async () => {
    const words = ['a', 'A_b.c', '', '-a', 'a-', 'a b', 'a,b', 'é', 'a\n', 'a'.repeat(63), 'a'.repeat(64)];
    const prefixes = ['x.io', 'X.io', '', 'x..io', 'x/y', 'x'.repeat(253), 'x'.repeat(254)];
    const all: LabelSelector[] = [
      ...[...words, ...prefixes.map((prefix) => `${prefix}/a`), 'x.io/'].map((key) => ({
        matchLabels: { [key]: 'a' },
      })),
      ...words.map((value) => ({ matchExpressions: [{ key: 'a', operator: 'In', values: ['a', value] }] })),
      ...[...operators, 'in', 'Gt'].flatMap((operator) =>
        [undefined, [], ['1']].map((values) => ({ matchExpressions: [{ key: 'a', operator, values }] })),
      ),
    ];
    for (const selector of all) {
      const valid = await accepts(
        PodDisruptionBudget.of({ metadata: metadata(), spec: { selector: selector as any } }),
      );
      expect(selectorProblem(selector) === undefined, JSON.stringify(selector)).toBe(valid);
      if (!valid) expect(() => selectorText(selector)).toThrow('Invalid label selector');
      if (!valid) expect(() => matchesSelector(selector, {})).toThrow('Invalid label selector');
    }
  });

  test('match what the API server matches', async () => {
    const [keys, values] = [
      ['in', 'constructor', 'x.io/a'],
      ['', 'notin', 'b'],
    ];
    const labelSets = fc.sample(fc.dictionary(fc.constantFrom(...keys), fc.constantFrom(...values)), {
      seed: 1,
      numRuns: 25,
    });
    for (const labels of labelSets) await admin.create(ConfigMap.of({ metadata: { ...metadata(), labels } }));
    const all = await admin.list(ConfigMap, { namespace: 'sdk' });
    const valid = selectors(keys, values, operators).filter((selector) => !selectorProblem(selector));
    const property = fc.asyncProperty(valid, async (selector) => {
      const listed = await admin.list(ConfigMap, { namespace: 'sdk', labelSelector: selectorText(selector) });
      expect(all.filter(({ metadata }) => matchesSelector(selector, metadata.labels))).toEqual(listed);
    });
    await fc.assert(property, { seed: 1, numRuns: 200 });
  });
});

describe('generated RBAC', () => {
  test('allows what was declared, where it was declared', async () => {
    const controller = defineController({
      name: 'tenant',
      for: Namespace,
      owns: [ConfigMap],
      reconcile() {},
    });
    for (const object of rbacOf([controller], { namespaces: ['sdk'], systemNamespace: 'sdk' }))
      await admin.apply(object);
    const may = async (verb: string, resource: string, namespace?: string) => {
      const spec = {
        user: 'system:serviceaccount:sdk:longshore',
        resourceAttributes: { verb, resource, namespace },
      };
      return (await admin.request('POST', '/apis/authorization.k8s.io/v1/subjectaccessreviews', { spec }))
        .status.allowed;
    };
    await expect.poll(() => may('patch', 'configmaps', 'sdk')).toBe(true);
    expect([await may('watch', 'namespaces'), await may('create', 'events', 'default')]).toEqual([
      true,
      true,
    ]);
    expect([await may('patch', 'namespaces'), await may('get', 'configmaps', 'default')]).toEqual([
      false,
      false,
    ]);
  });

  test('needs `default`, as an Event about a cluster-scoped object is refused in our own namespace', async () => {
    const involvedObject = { apiVersion: 'v1', kind: 'Node', name: 'node' };
    const event = (namespace: string) => ({
      apiVersion: 'v1',
      kind: 'Event',
      metadata: { name: 'e', namespace },
      involvedObject,
    });
    expect([await accepts(event('sdk')), await accepts(event('default'))]).toEqual([false, true]);
  });
});
