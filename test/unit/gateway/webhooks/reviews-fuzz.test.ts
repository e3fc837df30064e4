import fc from 'fast-check';
import { defineResource, z } from 'longshore';
import { expect, test } from 'vitest';
import { asSent, decodeJson, encodeJson } from '../../../../infra/primitives/json.ts';
import { admissionEndpoint } from '../../../../worker/gateway/webhooks/admission.ts';
import { conversionEndpoint } from '../../../../worker/gateway/webhooks/conversion.ts';
import { ReviewError, type WebhookEndpoint } from '../../../../worker/gateway/webhooks/review.ts';
import { admissionRoutes } from '../../../../worker/manifests/admission.ts';
import { capturedLog } from '../../../support/captured-log.ts';
import { awkwardJson, damagedText, damagedValue, SEARCH } from '../../../support/damage.ts';

const spec = z.object({ size: z.int32(), tags: z.array(z.object({ name: z.string() })) });
const Thing = defineResource({
  group: 'example.com',
  version: 'v1',
  kind: 'Thing',
  spec,
  mutate: (thing: any, { old }: any) => ({ ...thing, spec: old?.spec }),
  validate: () => [{ message: 'never' }],
}).withVersion({
  version: 'v2',
  spec,
  convert: { toStorage: ({ spec }) => ({ spec }), fromStorage: ({ spec }) => ({ spec }) },
});
const thing = (version: string, spec: unknown = { size: 1, tags: [{ name: 'a' }] }) => ({
  apiVersion: `example.com/${version}`,
  kind: 'Thing',
  metadata: { namespace: 'n', name: 'a', labels: { a: 'b' } },
  spec,
  status: { conditions: [] },
});
const admission = (object: object, oldObject: object) => ({
  apiVersion: 'admission.k8s.io/v1',
  kind: 'AdmissionReview',
  request: {
    uid: '1',
    operation: 'UPDATE',
    object,
    oldObject,
    dryRun: false,
    userInfo: { username: 'u', groups: ['g'], extra: { a: ['b'] } },
  },
});
const conversion = (objects: object[]) => ({
  apiVersion: 'apiextensions.k8s.io/v1',
  kind: 'ConversionReview',
  request: { uid: '1', desiredAPIVersion: 'example.com/v1', objects },
});
const routeOf = (verb: 'mutate' | 'validate', version: string) =>
  admissionEndpoint(
    admissionRoutes([Thing], verb).find(({ admission }) => admission.for.version === version)!,
    {} as any,
    {} as any,
  );
const [mutate, convert] = [routeOf('mutate', 'v1'), conversionEndpoint(Thing)];

async function ask(endpoint: WebhookEndpoint, review: string) {
  const { json } = await endpoint.answer(Buffer.from(review), {
    log: capturedLog([]),
    signal: new AbortController().signal,
  });
  return (decodeJson(json) as any).response;
}

/** Unlike the library's, it takes `__proto__` for a key like any other, as the API server does. */
function applied(object: object, patch: string | undefined) {
  const result = asSent(object);
  for (const { op, path, value } of patch
    ? (decodeJson(Buffer.from(patch, 'base64').toString()) as any[])
    : []) {
    const names = path
      .split('/')
      .slice(1)
      .map((name: string) => name.replaceAll('~1', '/').replaceAll('~0', '~'));
    const last = names.pop();
    const parent = names.reduce((node: any, name: string) => node[name], result);
    expect(Object.hasOwn(parent, last)).toBe(op !== 'add');
    if (op === 'remove') delete parent[last];
    else Object.defineProperty(parent, last, { value, enumerable: true });
  }
  return result;
}

/** Compares keys such as `constructor` too, in any order. */
const entriesOf = (value: unknown): unknown =>
  typeof value === 'object' && value !== null
    ? [
        Array.isArray(value),
        Object.keys(value)
          .sort()
          .map((name) => [name, entriesOf((value as any)[name])]),
      ]
    : value;

test.each([
  ['mutate', mutate, admission(thing('v1'), thing('v1'))],
  ['mutate of another version', routeOf('mutate', 'v2'), admission(thing('v2'), thing('v2'))],
  ['validate', routeOf('validate', 'v1'), admission(thing('v1'), thing('v1'))],
  ['conversion', convert, conversion([thing('v2'), thing('v1')])],
])('%s answers a damaged review, or refuses it with a 400', async (_name, endpoint, review) => {
  const texts = fc.oneof(
    damagedValue(review).map(encodeJson),
    damagedText(encodeJson(review), [
      '"',
      '\\',
      '[',
      ']',
      '{',
      '}',
      ',',
      '\0',
      '\ufeff',
      '1e999',
      '-',
      '12345678901234567890',
    ]),
  );
  const property = fc.asyncProperty(texts, async (text) => {
    const response = await ask(endpoint, text).catch((error: unknown) => error);
    if (response instanceof ReviewError) expect(response.status).toBe(400);
    else expect(response).toMatchObject({ uid: expect.any(String) });
  });
  await fc.assert(property, SEARCH);
});

test('a patch and a conversion carry any value unchanged', async () => {
  const property = fc.asyncProperty(awkwardJson, awkwardJson, async (before, after) => {
    const { patch } = await ask(mutate, encodeJson(admission(thing('v1', before), thing('v1', after))));
    expect(entriesOf(applied(thing('v1', before), patch))).toEqual(entriesOf(thing('v1', after)));
    const { convertedObjects } = await ask(convert, encodeJson(conversion([thing('v2', before)])));
    expect(entriesOf(convertedObjects)).toEqual(entriesOf([thing('v1', before)]));
  });
  await fc.assert(property, SEARCH);
});

test('a patch and a conversion carry an object nested 5,000 deep, and the others of its list', async () => {
  const deep = (leaf: string) => decodeJson(`${'{"a":'.repeat(5000)}${leaf}${'}'.repeat(5000)}`);
  const [before, after] = [thing('v1', deep('1')), thing('v1', deep('1234567890123456789'))];
  expect((await ask(mutate, encodeJson(admission(before, before)))).patch).toBeUndefined();
  const { patch } = await ask(mutate, encodeJson(admission(before, after)));
  expect(encodeJson(applied(before, patch))).toBe(encodeJson(after));
  const { convertedObjects } = await ask(
    convert,
    encodeJson(conversion([thing('v2', after.spec), thing('v2')])),
  );
  expect(convertedObjects.map(({ spec }: any) => encodeJson(spec))).toEqual(
    [after, thing('v1')].map(({ spec }) => encodeJson(spec)),
  );
});
