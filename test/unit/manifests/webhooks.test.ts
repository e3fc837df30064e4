import { createHash } from 'node:crypto';
import { defineResource, z } from 'longshore';
import { expect, test } from 'vitest';
import { rbacOf } from '../../../worker/manifests/rbac.ts';
import { configurationsOf, registeredCrd } from '../../../worker/manifests/webhooks.ts';
import { Backend } from '../../support/webhook-kinds.ts';

const names = { group: 'example.com', version: 'v1', kind: 'Thing', spec: z.object({ size: z.int32() }) };
const identity = { systemNamespace: 'ops', serviceAccount: 'app' };

test('by Service and with cert-manager, the manifests name both and have no caBundle', () => {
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

test("a resource's entries are those that 0.1.0 registers, so that its replicas agree in a rollout", () => {
  const registration = { ...identity, address: { service: 'hooks', port: 443 }, namespaces: ['a'] };
  const text = JSON.stringify(configurationsOf([Backend], registration));
  expect(createHash('sha256').update(text).digest('hex').slice(0, 16)).toBe('038c3a04d92c99fc');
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
