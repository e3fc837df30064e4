import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { defineResource, z } from 'longshore';
import { applyPatch } from 'rfc6902';
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { validateDefinition } from '../../../functions/rbac/admission.ts';
import { Metrics } from '../../../worker/model/metrics.ts';
import { webhooks as printWebhooks } from '../../../worker/cli/commands/manifests.ts';
import { issue } from '../../../worker/gateway/certificates/issue.ts';
import { pairProblem } from '../../../worker/gateway/certificates/pem.ts';
import { advance, dueAt, startOver } from '../../../worker/gateway/certificates/rotation.ts';
import { admissionEndpoint } from '../../../worker/gateway/webhooks/admission.ts';
import { conversionEndpoint } from '../../../worker/gateway/webhooks/conversion.ts';
import type { Endpoint } from '../../../worker/gateway/webhooks/review.ts';
import { startWebhooks } from '../../../worker/gateway/webhooks/role.ts';
import { readSettings } from '../../../worker/manager/settings/settings.ts';
import { webhookOptionsOf, WEBHOOKS } from '../../../worker/manager/settings/webhooks.ts';
import { rbacOf } from '../../../worker/manifests/rbac.ts';
import { admissionRoutes, configurationsOf, registeredCrd } from '../../../worker/manifests/webhooks.ts';
import { capturedLog } from '../../support/captured-log.ts';
import { Backend } from '../../support/webhook-kinds.ts';

const HOUR = 3_600_000;
const names = { group: 'example.com', version: 'v1', kind: 'Thing', spec: z.object({ size: z.int32() }) };
const thing = { apiVersion: 'example.com/v1', kind: 'Thing', metadata: { name: 'a' } };
const identity = { systemNamespace: 'ops', serviceAccount: 'app' };

async function ask(
  endpoint: Endpoint,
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
  return ask(admissionEndpoint(route), 'admission.k8s.io/v1', 'AdmissionReview', {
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

  test('rbac lets any side of a stored collision be removed, and refuses a collision elsewhere', () => {
    const [a, b] = [
      { name: 'x-y', subjects: [], clusterRoleBindings: [{ clusterRole: 'z' }] },
      { name: 'x', subjects: [], clusterRoleBindings: [{ clusterRole: 'y-z' }] },
    ];
    const inShop = [a, b].map(({ name, clusterRoleBindings: [role] }) => ({
      name,
      subjects: [],
      roleBindings: [{ ...role, namespace: 'shop' }],
    }));
    const definition = (...rbacBindings: any[]) => ({ metadata: { name: 'd' }, rbacBindings });
    const ctx = { old: definition(a, b, a, a), warn() {} };
    expect(validateDefinition(definition(b, a, a), ctx)).toEqual([]);
    expect(validateDefinition(definition(...inShop), ctx)).toMatchObject([
      { field: 'rbacBindings[1].roleBindings[0]' },
    ]);
  });

  test('rbac refuses a selector that a blank label value has emptied, and warns of a stored one', () => {
    const warn = vi.fn();
    const roleBindings = [{ team: 'a' }, {}].map((matchLabels) => ({
      clusterRole: 'view',
      namespaceSelector: { matchLabels },
    }));
    const definition = { metadata: { name: 'a' }, rbacBindings: [{ name: 'a', subjects: [], roleBindings }] };
    expect(validateDefinition(definition, { old: undefined, warn })).toMatchObject([
      { field: 'rbacBindings[0].roleBindings[1].namespaceSelector' },
    ]);
    expect(validateDefinition(definition, { old: definition, warn })).toEqual([]);
    expect(warn.mock.calls).toEqual([[expect.stringContaining('has no label with a value')]]);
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

describe('rotation', () => {
  afterEach(() => vi.useRealTimers());

  test('takes its steps on schedule, and waits for as long as the bundle is not published', async () => {
    const start = Date.UTC(2030, 0);
    vi.setSystemTime(start);
    const policy = { host: 'hooks.ops.svc', validity: 8760 * HOUR };
    let rotation = await startOver(policy, [], { cert: '', key: '' });
    const first = rotation.current;
    const stepAt = async (hours: number, isPublished = true) => {
      vi.setSystemTime(start + hours * HOUR);
      rotation = (await advance(rotation, policy, isPublished))?.rotation ?? rotation;
      expect(pairProblem(rotation.current, policy.host, rotation.bundle)).toBeUndefined();
      return `${rotation.current === first ? 'old' : 'new'} ${rotation.bundle.length}`;
    };
    expect(dueAt(rotation, policy)).toBe(start + 4380 * HOUR);
    expect(await stepAt(4379)).toBe('old 1');
    expect(await stepAt(4380)).toBe('old 2');
    expect([await stepAt(4381, false), await stepAt(5000, false)]).toEqual(['old 2', 'old 2']);
    expect([await stepAt(5000), await stepAt(5000.9), await stepAt(5001)]).toEqual([
      'old 2',
      'old 2',
      'new 2',
    ]);
    expect([await stepAt(5001), await stepAt(5002.9), await stepAt(5003)]).toEqual([
      'new 2',
      'new 2',
      'new 1',
    ]);
    vi.setSystemTime(start + 8761 * HOUR);
    expect(pairProblem(first, policy.host)).toMatch('expired');
  });
});

describe('manifests', () => {
  test('by Service and with cert-manager, they name both and have no caBundle', () => {
    const registration = {
      ...identity,
      address: { service: 'hooks', port: 443 },
      namespaces: undefined,
      certManager: 'ops/hooks',
    };
    const [crd, configurations] = [
      registeredCrd(Backend, registration),
      configurationsOf([Backend], registration),
    ];
    const service = { namespace: 'ops', name: 'hooks', port: 443 };
    expect(
      [crd.spec.conversion!.webhook!, ...configurations.flatMap(({ webhooks }) => webhooks!)].map(
        ({ clientConfig }) => clientConfig,
      ),
    ).toEqual(
      [
        'convert/webhooks.example.com',
        'mutate/webhooks.example.com/v1beta1',
        'mutate/webhooks.example.com/v1',
        'validate/webhooks.example.com/v1',
      ].map((path) => ({ service: { ...service, path: `/${path}/backends` } })),
    );
    for (const { metadata } of [crd, ...configurations])
      expect(metadata.annotations).toEqual({ 'cert-manager.io/inject-ca-from': 'ops/hooks' });
  });

  test('a certificate directory that gives no caBundle is refused', async () => {
    const directory = await mkdtemp(join(tmpdir(), 'longshore-tls-'));
    onTestFinished(() => rm(directory, { recursive: true }));
    const print = (webhookCertDir: string) =>
      printWebhooks({ webhookUrl: 'https://127.0.0.1', webhookCertDir });
    await expect(print(join(directory, 'typo'))).rejects.toThrow(
      'typo has no ca.crt, and no tls.crt: ENOENT',
    );
    const expired = await issue(['127.0.0.1'], -1000);
    await writeFile(join(directory, 'tls.crt'), expired.cert);
    await expect(print(directory)).rejects.toThrow('tls.crt is not from a public CA');
    await writeFile(join(directory, 'ca.crt'), expired.ca);
    await expect(print(directory)).rejects.toThrow('ca.crt has expired');
  });

  test('every permission names its object, and only what is used may be written', () => {
    const rules = (certificateFiles: boolean) =>
      (
        rbacOf([defineResource({ ...names, validate() {} })], {
          ...identity,
          namespaces: ['a'],
          certificateFiles,
        }) as any[]
      ).flatMap(({ rules = [], metadata }) =>
        rules.map(
          (rule: any) =>
            `${metadata.namespace ?? 'cluster'} ${rule.resources} ${rule.resourceNames} ${rule.verbs}`,
        ),
      );
    const shared = [
      'cluster mutatingwebhookconfigurations app.ops.longshore.dev get,delete',
      'cluster validatingwebhookconfigurations app.ops.longshore.dev get,watch,create,patch,delete',
      'cluster customresourcedefinitions things.example.com get',
    ];
    expect(rules(true)).toEqual(shared);
    expect(rules(false)).toEqual([...shared, 'ops secrets app-webhook-tls get,watch,create,patch']);
  });
});

describe('settings', () => {
  const options = (given: Record<string, string>, env = {}) =>
    webhookOptionsOf(readSettings(WEBHOOKS, given, env), env);

  test('a Service has a port and a shutdown delay', () => {
    expect(options({ webhookService: 'hooks' }, { KUBERNETES_SERVICE_HOST: '127.0.0.1' })).toMatchObject({
      address: { service: 'hooks', port: 443 },
      shutdownDelay: 5000,
    });
  });

  test.each([
    [{ webhookUrl: 'http://127.0.0.1' }, 'must be https://host[:port]'],
    [{ webhookUrl: 'https://127.0.0.1/hooks' }, 'with no path'],
    [{ webhookUrl: 'https://user:secret@127.0.0.1' }, 'https://***@127.0.0.1'],
    [{ webhookUrl: 'https://127.0.0.1:0' }, 'as the API server dials it'],
    [{ webhookUrl: 'https://127.0.0.1', webhookService: 'a' }, 'not both'],
    [{ webhookService: 'a' }, 'works only in a pod'],
    [{ webhookService: 'a:70000' }, 'must be name or name:port'],
    [{ webhookListen: ':9443' }, 'needs --webhook-url'],
    [{ webhookUrl: 'https://127.0.0.1', webhookCertManager: 'a/b' }, 'needs --webhook-cert-dir'],
  ])('%j is refused', (given, message) => {
    expect(() => options(given)).toThrow(message);
  });

  test('a loopback address is refused for an API server elsewhere', async () => {
    const fleet: any = { home: { client: { server: 'https://cluster.invalid' } } };
    const runtime = { definitions: [Backend], fleet, log: capturedLog([]), metrics: new Metrics() };
    await expect(startWebhooks(runtime, { ...identity, address: 'loopback' })).rejects.toThrow(
      'cannot reach webhooks at 127.0.0.1',
    );
  });
});
