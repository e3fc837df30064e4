import fc from 'fast-check';
import {
  ConfigMap,
  type Controller,
  defineController,
  Deployment,
  inNamespace,
  Namespace,
  on,
  Pod,
  podLogPermission,
  Secret,
  Service,
} from 'longshore';
import { expect, test } from 'vitest';
import { policyRules, type RbacGrant } from '../../../worker/manifests/policy-rules.ts';
import { rbacOf } from '../../../worker/manifests/rbac.ts';

const app = defineController({
  name: 'app',
  for: Deployment,
  owns: [Service, ConfigMap],
  readsLive: [Secret],
  reconcile() {},
});
const tenant = defineController({ name: 'tenant', for: Namespace, reconcile() {}, finalize() {} });

/** Each role's rules, by its namespace or `cluster`. */
function roles(controllers: Controller[], namespaces?: string[]) {
  const objects: any[] = rbacOf(controllers, { namespaces, systemNamespace: 'system' });
  const text = (rule: any) => [rule.resources, rule.resourceNames, rule.verbs].filter(Boolean).join(' ');
  return Object.fromEntries(
    objects
      .filter(({ rules }) => rules)
      .map(({ metadata, rules }) => [metadata.namespace ?? 'cluster', rules.map(text)]),
  );
}

const APP_RULES = [
  'configmaps,services get,list,watch,create,patch,delete',
  'events create',
  'secrets get,list',
  'deployments get,list,watch',
  'deployments/finalizers update',
  'deployments/status patch',
];

test('namespaced kinds need one ClusterRole, or only Roles when confined', () => {
  expect(roles([app])).toEqual({ cluster: APP_RULES });
  expect(roles([app], ['b', 'a'])).toEqual({ a: APP_RULES, b: APP_RULES });
});

test('Events about cluster-scoped objects need `default` alone', () => {
  const cluster = ['namespaces get,list,watch,patch', 'namespaces/status patch'];
  expect(roles([tenant])).toEqual({ cluster, default: ['events create'] });
  expect(roles([tenant, app], ['a'])).toEqual({ cluster, a: APP_RULES, default: ['events create'] });
  expect(roles([tenant, app], ['default'])).toEqual({ cluster, default: APP_RULES });
  expect(Object.keys(roles([tenant, app]))).toEqual(['cluster']);
});

test('extra permissions go where they apply', () => {
  const bind = { apiGroups: ['rbac.authorization.k8s.io'], resources: ['clusterroles'], verbs: ['bind'] };
  const keyed = defineController({
    name: 'keyed',
    watches: [on(Pod, { map: () => [] })],
    permissions: [
      { ...bind, resourceNames: ['view', 'edit'] },
      { apiGroups: [''], resources: ['nodes/proxy'], verbs: ['get'], clusterWide: true },
    ],
    reconcile() {},
  });
  expect(roles([keyed], ['a'])).toEqual({
    cluster: ['nodes/proxy get'],
    a: ['events create', 'pods get,list,watch', 'clusterroles edit,view bind'],
  });
});

test('merged rules allow exactly the grants, in any order', () => {
  const values = {
    group: ['', 'apps'],
    resource: ['a', 'b', 'c'],
    verb: ['get', 'bind', 'list'],
    name: [undefined, 'x', 'y'],
  };
  const request = fc.record({
    group: fc.constantFrom(...values.group),
    resource: fc.constantFrom(...values.resource),
    verb: fc.constantFrom(...values.verb),
    name: fc.constantFrom(...values.name),
  });
  const property = fc.property(
    fc.array(request, { maxLength: 25, size: 'max' }),
    request,
    (grants: RbacGrant[], asked) => {
      const rules = policyRules(grants);
      const granted = grants.some(
        ({ group, resource, verb, name = asked.name }) =>
          group === asked.group && resource === asked.resource && verb === asked.verb && name === asked.name,
      );
      const allowed = rules.some(
        ({ apiGroups, resources, verbs, resourceNames }) =>
          apiGroups!.includes(asked.group) &&
          resources!.includes(asked.resource) &&
          verbs.includes(asked.verb) &&
          (resourceNames?.includes(asked.name!) ?? true),
      );
      expect(allowed).toBe(granted);
      expect(policyRules(grants.toReversed())).toEqual(rules);
    },
  );
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test('what is confined to a namespace is granted there alone, and only if that is watched', () => {
  const tools = defineController({
    name: 'tools',
    for: Deployment,
    readsLive: [inNamespace(Pod, 'tools')],
    permissions: [podLogPermission('tools')],
    reconcile() {},
  });
  const aboutPods = (namespaces?: string[]) =>
    Object.entries(roles([tools], namespaces)).flatMap(([place, rules]) =>
      rules.filter((rule: string) => rule.includes('pods')).map((rule: string) => `${place}: ${rule}`),
    );
  const granted = ['tools: pods get,list', 'tools: pods/log get'];
  expect([aboutPods(), aboutPods(['shop', 'tools']), aboutPods(['shop'])]).toEqual([granted, granted, []]);
});
