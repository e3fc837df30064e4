import { describe, expect, test } from 'vitest';
import {
  atomic,
  cel,
  defineController,
  defineResource,
  dropFields,
  listMap,
  listSet,
  Pod,
  z,
} from 'longshore';
import { crdsOf } from '../../../worker/manifests/crds.ts';
import { crdDifferences } from '../../../worker/sdk/crd-differences.ts';
import { structuralSchema } from '../../../worker/sdk/schema.ts';

const names = { group: 'example.com', version: 'v1', kind: 'Thing' };
const spec = z.object({ size: z.int() });
const Tree: z.ZodType = z.object({
  get children() {
    return z.array(Tree);
  },
});

describe('a schema that Kubernetes cannot enforce', () => {
  test.each<[string, any]>([
    [': the API server cannot run a refinement', z.string().refine(Boolean)],
    [
      ': the API server cannot run a refinement',
      z
        .object({})
        .optional()
        .superRefine(() => {}),
    ],
    ['[].b: a CRD has no pipe', z.array(z.object({ b: z.string().transform(Number) }))],
    ['.*: a CRD has no date. Use z.iso.datetime()', z.record(z.string(), z.date())],
    [': the API server does not rewrite', z.string().trim()],
    [': the API server does not coerce', z.coerce.number()],
    [': a CRD has no catch', z.string().catch('')],
    [': a CRD has no tuple', z.tuple([z.string()])],
    [': a field of a CRD has one type', z.union([z.string(), z.boolean()])],
    [
      ': a field of a CRD has one type',
      z.discriminatedUnion('t', [z.object({ t: z.literal(1) }), z.object({ t: z.literal(2) })]),
    ],
    [': the values of an enum must be all', z.literal(['a', 1])],
    ['.children[]: a CRD cannot be recursive', Tree],
    [": a CRD cannot check a record's keys", z.record(z.string().min(2), z.string())],
    [': a CRD cannot mix named fields', z.object({ b: z.string() }).catchall(z.int())],
    [": the API server's regular expressions have no lookahead", z.string().regex(/^(?!kube-)/)],
    [": the API server's regular expressions have no backreferences", z.string().regex(/(a)\1/)],
    [": the API server's regular expressions have no repeats above 1000", z.string().regex(/a{1,1001}/)],
    [': the API server cannot check the format "jwt"', z.jwt()],
    [
      ': the API server cannot check the format "odd"',
      z.stringFormat('odd', (text) => text.length % 2 === 1),
    ],
    [': the API server cannot check the format "email"', z.stringFormat('email', (text) => text === 'a')],
    [': the API server has no options for a URL', z.httpUrl()],
    [': the default is not valid', z.int().min(1).default(0)],
    [': the default of a CRD is one fixed value', z.number().default(Math.random)],
    [': the items have no field "id"', z.array(spec).check(listMap('id'))],
    ['[].size: a key of listMap() must be', z.array(spec.partial()).check(listMap('size'))],
    [': the objects of a listSet() must be atomic()', z.array(spec).check(listSet())],
    [': atomic() and embeddedResource() are for objects', z.array(spec).check(atomic())],
    [': this is not a zod schema', { b: z.string() }],
  ])('fails with spec.a%s', (message, a) => {
    const Thing = defineResource({ ...names, spec: z.object({ a }) });
    expect(() => Thing.crd()).toThrow(`Resource Thing v1: spec.a${message}`);
  });
});

test.each<[z.ZodType, object]>([
  [z.number().min(1).gt(3).max(9).lt(20), { type: 'number', minimum: 3, exclusiveMinimum: true, maximum: 9 }],
  [z.array(z.boolean()).length(2), { type: 'array', items: { type: 'boolean' }, minItems: 2, maxItems: 2 }],
  [
    z.union([z.literal(1), z.literal(2), z.null()]),
    { type: 'integer', allOf: [{ enum: [1, 2] }], nullable: true },
  ],
  [z.string().describe('in').optional().describe('out'), { type: 'string', description: 'out' }],
  [z.partialRecord(z.enum(['a']), z.string()), { type: 'object', properties: { a: { type: 'string' } } }],
  [z.string().regex(/[(?=]\u00e9/i), { type: 'string', pattern: '(?i)[(?=]\\x{00e9}' }],
  [
    z.object({}).check(cel('a')).extend({}).optional().check(cel('b', 'B')),
    { type: 'object', 'x-kubernetes-validations': [{ rule: 'a' }, { rule: 'b', message: 'B' }] },
  ],
])('converts schema %#', (schema, expected) => {
  expect(structuralSchema(schema)).toEqual(expected);
});

test.each<[string, any]>([
  ['kind must be an UpperCamelCase word', { kind: 'thing' }],
  ['group must be a lower-case domain name', { group: 'example' }],
  ['reserved for Kubernetes', { group: 'apps.k8s.io' }],
  ['version must be', { version: '1' }],
  ['plural must be', { plural: 'Things' }],
  ['scope must be', { scope: 'cluster' }],
  ['convert must be', { convert: false }],
  ['Did you mean "shortNames"?', { shortnames: ['t'] }],
  ['spec must be z.object', { spec: { size: z.int() } }],
  ['status.conditions is added for you', { status: z.object({ conditions: z.array(z.string()) }) }],
  ['fields cannot hold metadata', { fields: z.object({ metadata: spec }) }],
  [
    'column "S": the schema has no field .spec.sise',
    { spec, columns: [{ name: 'S', jsonPath: '.spec.sise' }] },
  ],
  ['scale.specReplicasPath: the schema has no field .spec.replicas', { spec, scale: true }],
])('refuses a definition with: %s', (message, options) => {
  expect(() => defineResource({ ...names, ...options }).crd()).toThrow(message);
});

test('derives plurals', () => {
  const plurals = ['Policy', 'Gateway', 'Class', 'Batch'].map(
    (kind) => defineResource({ ...names, kind }).plural,
  );
  expect(plurals).toEqual(['policies', 'gateways', 'classes', 'batches']);
});

test('refuses a version that is repeated, or whose fields storage would drop', () => {
  const Thing = defineResource({ ...names, spec });
  expect(() => Thing.withVersion({ version: 'v1' })).toThrow('v1 is defined twice');
  const wider = Thing.withVersion({ version: 'v2', spec: spec.extend({ colour: z.string() }) });
  expect(() => wider.crd()).toThrow('Resource Thing v2: spec.colour: the storage version has no field');
});

test('names each difference of an outdated CRD', () => {
  const old = defineResource({
    ...names,
    spec: z.object({ size: z.int().max(5), gone: z.string().optional() }),
  });
  const current = defineResource({
    ...names,
    shortNames: ['th'],
    spec: z.object({ size: z.int().max(9).describe('New words.'), on: z.boolean().default(false) }),
    status: z.object({}),
  }).withVersion({ version: 'v2' });
  expect(crdDifferences(current.crd(), old.crd()).map(({ text }) => text)).toEqual([
    'CRD: shortNames is unset, should be ["th"]',
    'v1: status subresource is unset, should be true',
    expect.stringContaining('v1: columns is unset'),
    'v1 spec.size: maximum is 5, should be 9',
    'v1 spec.on: missing',
    'v1 spec.gone: not in the definition',
    'v1 status: missing',
    'v2: missing',
  ]);
});

describe('crdsOf', () => {
  const Thing = defineResource({ ...names, spec }).withVersion({ version: 'v2', spec });
  const user = (name: string, options: object) =>
    defineController({ name, for: Pod, reconcile() {}, ...options });

  test('gives each CRD once, however it is declared', () => {
    const Other = defineResource({ ...names, group: 'other.example.com', kind: 'Other' });
    const crds = crdsOf([
      user('a', { owns: [dropFields(Thing, 'spec.size')] }),
      user('b', { reads: [Thing.versions.v2], readsLive: [Other] }),
    ]);
    expect(crds.map(({ metadata }) => metadata.name)).toEqual([
      'others.other.example.com',
      'things.example.com',
    ]);
  });

  test.each([{ scope: 'Cluster' as const }, { plural: 'stuff' }])(
    'refuses a rival definition with %o',
    (change) => {
      const rival = defineResource({ ...names, spec, ...change });
      expect(() => crdsOf([user('a', { reads: [Thing] }), user('b', { reads: [rival] })])).toThrow(
        'things.example.com has two different definitions, in "a" and "b"',
      );
    },
  );
});
