import fc from 'fast-check';
import { defineAdmission, defineResource, Deployment, inNamespace, z } from 'longshore';
import { applyPatch } from 'rfc6902';
import { describe, expect, test } from 'vitest';
import { admissionEndpoint } from '../../../../worker/gateway/webhooks/admission.ts';
import { conversionEndpoint } from '../../../../worker/gateway/webhooks/conversion.ts';
import type { WebhookEndpoint } from '../../../../worker/gateway/webhooks/review.ts';
import { admissionRoutes } from '../../../../worker/manifests/admission.ts';
import { capturedLog } from '../../../support/captured-log.ts';

const names = { group: 'example.com', version: 'v1', kind: 'Thing', spec: z.object({ size: z.int32() }) };
const thing = { apiVersion: 'example.com/v1', kind: 'Thing', metadata: { name: 'a' } };
const scope = { systemNamespace: 'ops', serviceAccount: 'longshore', namespaces: ['ops', 'shop', 'bank'] };

async function ask(
  endpoint: WebhookEndpoint,
  apiVersion: string,
  kind: string,
  request: object,
  signal = new AbortController().signal,
) {
  const review = Buffer.from(JSON.stringify({ apiVersion, kind, request: { uid: '1', ...request } }));
  const { json } = await endpoint.answer(review, { log: capturedLog([]), signal });
  return JSON.parse(json).response;
}

function askToConvert(resource: any, objects: unknown, version: string, signal?: AbortSignal) {
  const request = { objects, desiredAPIVersion: `example.com/${version}` };
  return ask(conversionEndpoint(resource), 'apiextensions.k8s.io/v1', 'ConversionReview', request, signal);
}

function admit(
  hooks: any,
  object: object,
  userInfo = {},
  resource: any = defineResource({ ...names, ...hooks }),
) {
  const [route] = admissionRoutes([resource], hooks.mutate ? 'mutate' : 'validate');
  return ask(admissionEndpoint(route, {} as any, scope), 'admission.k8s.io/v1', 'AdmissionReview', {
    operation: 'CREATE',
    userInfo,
    object,
  });
}

describe('admission', () => {
  test('the patch turns the object into what mutate returned', async () => {
    const key = fc.constantFrom('a', 'b', 'a/b', '~0', '', '-', '0', 'toString');
    const { value } = fc.letrec((tie) => ({
      value: fc.oneof(
        { maxDepth: 3 },
        fc.constantFrom(1, 'x', null, true),
        fc.array(tie('value'), { maxLength: 2 }),
        fc.dictionary(key, tie('value'), { maxKeys: 3, noNullPrototype: true }),
      ),
    }));
    await fc.assert(
      fc.asyncProperty(value, value, async (before, after) => {
        const object = structuredClone({ ...thing, spec: before });
        const { patch = btoa('[]') } = await admit({ mutate: () => ({ ...thing, spec: after }) }, object);
        expect(applyPatch(object, JSON.parse(atob(patch))).filter(Boolean)).toEqual([]);
        expect(object.spec).toEqual(after);
      }),
      { seed: 5, numRuns: 100 },
    );
  });

  test('a forged review has nothing read, and no function called, for a namespace that is not covered', async () => {
    const forge = (kind: any, request: object) => {
      const policy = defineAdmission({ name: 'a', for: kind, validate: () => [{ message: 'called' }] });
      const home: any = { client: { request: () => Promise.reject(new Error('read')) } };
      const endpoint = admissionEndpoint(admissionRoutes([policy], 'validate')[0], home, scope);
      const whole = { operation: 'UPDATE', name: 'a', userInfo: {}, ...request };
      return ask(endpoint, 'admission.k8s.io/v1', 'AdmissionReview', whole).then(
        ({ status }) => status?.message ?? 'allowed',
        ({ message }) => message,
      );
    };
    const scale = (namespace: string, kind = Deployment) =>
      forge(kind, { namespace, subResource: 'scale', object: {} });
    const update = (namespace: string, claimed = namespace) =>
      forge(Deployment, {
        namespace: claimed,
        object: Deployment.of({ metadata: { namespace, name: 'a' } }),
      });
    expect([await scale('shop'), await update('shop')]).toEqual(['read', 'called']);
    for (const namespace of ['ops', 'kube-system', 'unwatched'])
      expect(await scale(namespace)).toBe('allowed');
    expect(await scale('bank', inNamespace(Deployment, 'shop'))).toBe('allowed');
    expect(await update('ops')).toBe('allowed');
    expect(await update('ops', 'shop')).toBe("The object is not in the request's namespace");
  });

  test('a function that returns the wrong thing is an error, and never an approval', async () => {
    await expect(admit({ validate: () => false }, thing)).rejects.toThrow('validate must return a list');
    await expect(admit({ validate: () => ['bad'] }, thing)).rejects.toThrow('validate must return a list');
    await expect(admit({ mutate: () => ({ spec: {} }) }, thing)).rejects.toThrow(
      'mutate must return a whole Thing',
    );
  });

  test("an old version's missing field is refused if conversion would make it up, and else left to mutate", async () => {
    const hooks = { mutate() {} };
    const resource = defineResource({
      ...names,
      ...hooks,
      spec: z.object({ size: z.int32(), owner: z.string() }),
    }).withVersion({
      version: 'v2',
      spec: z.object({ size: z.string(), owner: z.string() }),
      convert: {
        toStorage: ({ spec }) => ({ spec: { ...spec, size: Number(spec.size) } }),
        fromStorage: ({ spec }) => ({ spec: { ...spec, size: String(spec.size) } }),
      },
    });
    const create = (spec: object) =>
      admit(hooks, { ...thing, apiVersion: 'example.com/v2', spec }, {}, resource);
    expect((await create({})).status.message).toBe('spec.size: Required value');
    expect((await create({ size: '1' })).allowed).toBe(true);
  });
});

test('conversion goes through the storage version, and can carry a field in an annotation', async () => {
  const resource = defineResource(names)
    .withVersion({ version: 'v2', spec: names.spec })
    .withVersion({
      version: 'v3',
      spec: z.object({ count: z.int32(), colour: z.string().optional() }),
      convert: {
        toStorage: ({ spec }) => ({
          spec: { size: spec.count },
          metadata: { annotations: { colour: spec.colour } },
        }),
        fromStorage: ({ spec, metadata }) => ({
          spec: { count: spec.size, colour: metadata.annotations?.colour },
          metadata: { annotations: { colour: undefined } },
        }),
      },
    });
  const convert = async (objects: object[], version: string) =>
    (await askToConvert(resource, objects, version)).convertedObjects;
  const v3 = {
    ...thing,
    apiVersion: 'example.com/v3',
    metadata: { name: 'a', annotations: { own: 'x' } },
    spec: { count: 2, colour: 'red' },
  };
  const v2 = await convert([v3], 'v2');
  expect(v2).toMatchObject([
    { apiVersion: 'example.com/v2', spec: { size: 2 }, metadata: { annotations: { colour: 'red' } } },
  ]);
  expect(await convert(v2, 'v3')).toEqual([v3]);
  expect(await convert([{ ...v3, spec: undefined }], 'v1')).toMatchObject([{ spec: { size: 0 } }]);
});

describe('a long list', () => {
  const resource = defineResource(names).withVersion({ version: 'v2', spec: names.spec });
  const zeros = (length: number) => Array.from({ length }, () => 0);

  test('is refused at its first bad member, or for its length', async () => {
    const convert = (objects: unknown) => askToConvert(resource, objects, 'v2');
    await expect(convert([thing, ...zeros(199_999)])).rejects.toThrow('request.objects.1: Invalid input');
    await expect(convert(zeros(200_001))).rejects.toThrow('request.objects: has more than 200000 members');
    await expect(convert(zeros(5_000_000))).rejects.toThrow('more than 5000000 values');
    await expect(convert(undefined)).rejects.toThrow('request.objects: ');

    const admitFor = (user: object) => admit({ validate() {} }, thing, user);
    await expect(admitFor({ groups: zeros(10_001) })).rejects.toThrow('groups: has more than 10000');
    await expect(admitFor({ extra: Object.fromEntries(zeros(10_001).entries()) })).rejects.toThrow(
      'extra: has more than 10000',
    );
    await expect(admitFor({ extra: { a: ['x', 0, 0] } })).rejects.toThrow(
      'userInfo.extra.a.1: Invalid input',
    );
    await expect(admitFor({ extra: null })).rejects.toThrow('extra: expected a map');
  });

  test('lets a timer end its conversion', async () => {
    const objects = Array.from({ length: 100_000 }, () => thing);
    await expect(askToConvert(resource, objects, 'v2', AbortSignal.timeout(1))).rejects.toThrow('timeout');
  });
});
