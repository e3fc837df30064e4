import {
  adopting,
  allowing,
  ConfigMap,
  defineAdmission,
  defineResource,
  Deployment,
  dropFields,
  inNamespace,
  keepAnnotations,
  matching,
  metadataOnly,
  Namespace,
  Node,
  Pod,
  pruning,
  Secret,
  SubjectAccessReview,
  TokenRequest,
  ValidatingWebhookConfiguration,
  z,
} from 'longshore';
import { expect, test } from 'vitest';
import { definitionsOf } from '../../../worker/manager/loader.ts';
import { chartValuesOf } from '../../../worker/manifests/chart-values.ts';
import { crdsOf } from '../../../worker/manifests/crds.ts';
import { rbacOf } from '../../../worker/manifests/rbac.ts';

const validate = () => {};
const policy = (options: object = {}) => defineAdmission({ name: 'policy', for: Pod, validate, ...options });

test.each([
  [{ name: 'A' }, 'Admission "A": name must be'],
  [{ for: 'Pod' }, 'for must be a kind'],
  [{ for: metadataOnly(Pod) }, 'for takes a whole kind, on which metadataOnly would have no effect'],
  [{ for: matching(Pod, { fields: { 'spec.nodeName': 'a' } }) }, 'matching would have no effect'],
  [{ for: dropFields(Pod, 'spec') }, 'dropFields would have no effect'],
  [{ for: keepAnnotations(Secret, 'a') }, 'keepAnnotations would have no effect'],
  [{ for: allowing(Pod, 'delete') }, 'allowing would have no effect'],
  [{ for: adopting(Pod) }, 'adopting would have no effect'],
  [{ for: pruning(Pod) }, 'pruning would have no effect'],
  [{ for: SubjectAccessReview }, 'a SubjectAccessReview is never stored'],
  [{ readsLive: [TokenRequest] }, 'a TokenRequest is never stored'],
  [{ operation: ['CREATE'] }, 'Did you mean "operations"?'],
  [{ operations: [] }, 'operations must be a list of at least one of CREATE, UPDATE, DELETE'],
  [{ operations: ['CONNECT'] }, 'operations must be'],
  [{ validate: undefined }, 'it has no function'],
  [{ operations: ['DELETE'], mutate() {} }, 'mutate is never called for a DELETE'],
  [{ objectSelector: { app: 'web' } }, 'objectSelector: unknown option "app"'],
  [
    { namespaceSelector: { matchExpressions: [{ key: 'a', operator: 'In' }] } },
    'In needs at least one value',
  ],
  [{ for: Node, namespaceSelector: {} }, 'a Node is in no namespace'],
  [{ for: ValidatingWebhookConfiguration }, 'the API server calls no webhook'],
  [{ subresources: ['exec'] }, 'Those of a Pod are ephemeralcontainers, resize, eviction, status'],
  [{ subresources: ['eviction'] }, 'needs DELETE in operations'],
  [{ for: Deployment, subresources: ['scale'], validate: undefined, mutate() {} }, 'only validate is called'],
  [{ readsLive: Namespace }, 'readsLive must be a list of kinds'],
  [{ timeout: 30_000 }, 'timeout must be from 1 to 29000'],
])('%j is refused', (options, message) => {
  expect(() => policy(options)).toThrow(message);
});

test('a module exports admissions alone or beside resources, under names of their own', () => {
  const Thing = defineResource({ group: 'example.com', version: 'v1', kind: 'Thing', spec: z.object({}) });
  const guard = policy({ for: Thing });
  expect(crdsOf(definitionsOf(guard, 'it'))).toEqual([Thing.crd()]);
  expect(definitionsOf([guard, Thing, guard], 'it')).toHaveLength(3);
  expect(() => definitionsOf([guard, policy()], 'it')).toThrow('two admissions are named "policy"');
  expect(() => definitionsOf({ name: 'plain', validate }, 'it')).toThrow('for must be a kind');
});

test('the gateway may read what is declared and what an indirect write affects, in a member only with webhooks', () => {
  const readsLive = [Namespace, inNamespace(ConfigMap, 'a')];
  const definitions = [policy({ readsLive }), policy({ name: 'other', for: Deployment })];
  const reads = (options: object) =>
    (rbacOf(definitions, { systemNamespace: 'ops', namespaces: ['a', 'b'], ...options }) as any[]).flatMap(
      ({ rules = [], metadata: { namespace = 'cluster' } }) =>
        rules.flatMap((rule: any) =>
          rule.resourceNames ? [] : `${namespace} ${rule.resources} ${rule.verbs}`,
        ),
    );
  expect(reads({})).toEqual([
    'cluster namespaces get,list',
    'a configmaps get,list',
    'a deployments get',
    'b deployments get',
  ]);
  expect(reads({ member: true })).toEqual([]);
  expect(reads({ member: true, webhooks: true })).toEqual(reads({}));
  expect(reads({ pod: { roles: ['worker'], servesWebhooks: false } })).toEqual([]);
  const { functions, definitions: described } = chartValuesOf(new Map([['./a.ts', definitions]]), true);
  expect(functions).toEqual(['policy']);
  expect(described.policy).toMatchObject({
    admission: ['validate'],
    permissions: { watcher: [], worker: [] },
  });
});
