import { describe, expect, it } from 'vitest';
import { parse } from 'yaml';
import { objectsIn, render } from '../../../support/chart.ts';
import { runCli } from '../../../support/cli-process.ts';
import { compiled } from '../../../support/compiled-functions.ts';

const ALL = ['rbac', 'fleet-rbac', 'config-audit', 'vulnerabilities', 'cis', 'stack', 'elastic'];
const EVERYTHING = { functions: ALL, cis: { namespace: 'scans' } };
const ENV = { LONGSHORE_FUNCTIONS: ALL.join(), LONGSHORE_CIS_NAMESPACE: 'scans', LONGSHORE_HUB: 'true' };

/** What bindings grant, as `NAMESPACE GROUP RESOURCE VERB NAME`, without the lines that another covers. */
function grantsIn(objects: any[], account?: string): string[] {
  const bindings = objects.filter(({ subjects }) => subjects && (!account || subjects[0].name === account));
  const grants: string[][] = bindings.flatMap(({ roleRef, metadata: { namespace } }) => {
    const role = objects.find(
      ({ kind, metadata }) =>
        kind === roleRef.kind && metadata.name === roleRef.name && metadata.namespace === namespace,
    );
    return role.rules.flatMap(({ apiGroups, resources, verbs, resourceNames = ['*'] }: any) =>
      [apiGroups, resources, verbs, resourceNames].reduce(
        (lines: string[][], words: string[]) => lines.flatMap((line) => words.map((word) => [...line, word])),
        [[namespace ?? '*']],
      ),
    );
  });
  const isWider = (one: string[], other: string[]) =>
    one.join() !== other.join() && one.every((word, i) => word === other[i] || word === '*');
  const needed = grants.filter((grant) => !grants.some((other) => isWider(other, grant)));
  return [...new Set(needed.map((grant) => grant.join(' ')))].sort();
}

async function printed(env: Record<string, string>): Promise<string[]> {
  const { stdout, stderr } = await runCli(['manifests', 'rbac'], { env });
  expect(stderr).toBe('');
  // In a release, Helm does that.
  const byHelm = /webhookconfigurations (create|delete) |secrets create longshore-webhook-tls$/;
  return grantsIn(objectsIn(stdout)).filter((grant) => !byHelm.test(grant));
}

/** With both Secrets given, there is no Job that generates them. */
const GIVEN = { redis: { existingSecret: 'redis' }, gateway: { existingTokenSecret: 'token' } };
const rendered = (values: object) => render({ ...GIVEN, ...values, crds: { install: false } });

describe("the chart's accounts", () => {
  it.each<[string, object, Record<string, string>]>([
    ['by default', {}, {}],
    ['for every function in a hub', { ...EVERYTHING, hub: { enabled: true } }, ENV],
    ['in a small hub', { profile: 'small', hub: { enabled: true } }, { LONGSHORE_HUB: 'true' }],
    [
      'when confined, with tenants and allowed roles',
      {
        ...EVERYTHING,
        namespaces: ['a', 'scans'],
        hub: { enabled: true, tenants: ['t'], clusterSources: ['capi', 'argocd'] },
        rbac: { allowedRoles: ['view', 'ClusterRole/edit', 'Role/deployer'] },
      },
      {
        ...ENV,
        WATCH_NAMESPACE: 'a,scans',
        LONGSHORE_TENANTS: 't',
        LONGSHORE_CLUSTER_SOURCES: 'capi,argocd',
        LONGSHORE_RBAC_ALLOWED_ROLES: 'view,ClusterRole/edit,Role/deployer',
      },
    ],
    [
      'when no Role is allowed, and the certificate is given',
      { rbac: { allowedRoles: ['view'] }, webhooks: { certificate: 'certManager' } },
      { LONGSHORE_RBAC_ALLOWED_ROLES: 'view', LONGSHORE_WEBHOOK_CERT_DIR: '/certificates' },
    ],
    [
      'for the local runner of stack',
      {
        functions: ['rbac', 'stack'],
        stack: { runner: 'local', insecureNoNamespaceIsolation: true, insecureSharedRedis: true },
      },
      { LONGSHORE_FUNCTIONS: 'rbac,stack', LONGSHORE_STACK_RUNNER: 'local' },
    ],
    [
      'when Roles are enough',
      { functions: ['config-audit'], namespaces: ['a'] },
      { LONGSHORE_FUNCTIONS: 'config-audit', WATCH_NAMESPACE: 'a' },
    ],
  ])('together have what `manifests rbac` prints %s', async (_, values, env) => {
    const [objects, expected] = await Promise.all([rendered(values), printed(env)]);
    expect(expected.length).toBeGreaterThan(20);
    expect(grantsIn(objects)).toEqual(expected);
  });

  it("have the same for users' functions, and for a bundled one that is printed again", async () => {
    const env = {
      LONGSHORE_FUNCTIONS: `config-audit,${compiled('note-function')},${compiled('webhook-kinds')}`,
      LONGSHORE_CONFIG_AUDIT_ENABLE: 'ALL',
    };
    const [values, expected] = await Promise.all([runCli(['manifests', 'values'], { env }), printed(env)]);
    expect(expected).toContain('*  configmaps watch *');
    expect(grantsIn(await rendered(parse(values.stdout)))).toEqual(expected);
  });

  it('each have only their own part', async () => {
    const objects = await rendered({ functions: ['rbac', 'config-audit'], redis: {} });
    const of = (account: string) => grantsIn(objects, `longshore-${account}`);
    expect(of('watcher').filter((grant) => !/ (get|list|watch) /.test(grant))).toEqual([
      'longshore-system longshore.dev functions/status patch *',
    ]);
    expect(of('gateway').filter((grant) => grant.endsWith(' *'))).toEqual([
      'longshore-system  configmaps get *',
      ...['get', 'list', 'watch'].map((verb) => `longshore-system longshore.dev functions ${verb} *`),
    ]);
    expect(grantsIn(objects).join()).not.toMatch(/ functions (?!get|list|watch)/);
    expect(JSON.stringify(objects)).not.toContain('aggregate-to');
    expect(of('gateway').join()).not.toMatch(/ create /);
    expect(of('secrets')).toEqual(
      ['get', 'patch'].map((verb) => `longshore-system  secrets ${verb} longshore-redis`),
    );
    expect(of('worker-rbac').join()).toMatch(/ bind /);
    expect(of('worker-rbac').join()).not.toMatch(/secrets|reports|webhook/);
    expect(of('worker-config-audit').join()).not.toMatch(/ bind |rolebindings create|webhook|functions/);
  });

  it('keep the registrations from a pool with its own credentials', async () => {
    const pools = { 'config-audit': { credentialsNamespace: 'reports' } };
    const env = {
      LONGSHORE_FUNCTIONS: 'config-audit',
      LONGSHORE_HUB: 'true',
      LONGSHORE_POOL_CREDENTIALS: 'reports',
    };
    const objects = await rendered({ functions: ['config-audit'], hub: { enabled: true }, pools });
    expect(grantsIn(objects, 'longshore-worker-config-audit')).toEqual(await printed(env));
    const hub = { LONGSHORE_FUNCTIONS: 'config-audit', LONGSHORE_HUB: 'true', LONGSHORE_TENANTS: 't' };
    const [without, renewing] = await Promise.all([
      printed(hub),
      printed({ ...hub, LONGSHORE_POOLS: 'reports' }),
    ]);
    const added = renewing.filter((grant) => !without.includes(grant));
    expect(added).toHaveLength(3);
    const confined = await rendered({
      functions: ['config-audit'],
      hub: { enabled: true, tenants: ['t'] },
      pools,
    });
    expect(grantsIn(confined, 'longshore-gateway')).toEqual(expect.arrayContaining(added));
  });
});
