import { ConfigMap, defineAdmission, defineController, defineResource, Pod, Secret, z } from 'longshore';
import { expect, it } from 'vitest';
import fleetRbac from '../../../functions/rbac/fleet/index.ts';
import rbac from '../../../functions/rbac/index.ts';
import { chartValuesOf } from '../../../worker/manifests/chart-values.ts';
import { crdsOf } from '../../../worker/manifests/crds.ts';
import { decodeDeclarations, encodeDeclarations } from '../../../worker/manifests/declarations.ts';
import { rbacOf } from '../../../worker/manifests/rbac.ts';
import { configurationsOf } from '../../../worker/manifests/webhooks.ts';
import { DeployedFunction } from '../../../worker/model/deployed.ts';

const identity = { systemNamespace: 'system', serviceAccount: 'longshore' };

function version(field: string, child: any) {
  const spec = z.object({ [field]: z.string() });
  const convert = { toStorage: (each: any) => each, fromStorage: (each: any) => each };
  const Site = defineResource({
    group: 'example.com',
    version: 'v1',
    kind: 'Site',
    spec,
    validate() {},
  }).withVersion({ version: 'v2', spec, convert });
  const settings = { password: 'from-a-variable' };
  return [
    defineController({ name: 'site', for: Site, owns: [child], settings, reconcile() {}, finalize() {} }),
    defineAdmission({ name: 'pods', for: Pod, readsLive: [child], mutate() {} }),
  ];
}

it.each([
  ['rbac', [rbac, fleetRbac].flat()],
  ['a function with webhooks', version('text', ConfigMap)],
  ['a resource', [DeployedFunction]],
])('gives the same manifests for %s as its code does', (_name, definitions: any) => {
  const manifestsOf = (each: any) => [
    chartValuesOf(new Map([['./a.ts', each]]), false),
    rbacOf(each, { ...identity, member: true, namespaces: ['shop'] }),
    configurationsOf(each, { ...identity, namespaces: undefined, address: { url: 'https://a' } }),
  ];
  const text = encodeDeclarations(definitions);
  expect(manifestsOf(decodeDeclarations(text))).toEqual(manifestsOf(definitions));
  expect(text).not.toContain('from-a-variable');
});

it('lists two versions together, with the CRD of the first and the permissions of both', () => {
  const first = version('text', ConfigMap);
  const both = [...first, ...decodeDeclarations(encodeDeclarations(version('title', Secret)), first)];
  expect(crdsOf(both)).toEqual(crdsOf(first));
  expect(JSON.stringify(rbacOf(both, { ...identity, member: true }))).toContain('["configmaps","secrets"]');
});
