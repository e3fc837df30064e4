// Two tenants, each with a cluster named `east`, behind one API. Every cluster is a namespace of the hub's own server.
import assert from 'node:assert/strict';
import { ConfigMap, defineController, defineGauge, TerminalError } from 'longshore';
import { Metrics } from '../../worker/model/metrics.ts';
import { startService } from '../../worker/manager/service.ts';
import { openStore } from '../../worker/store/store.ts';
import type { Admin } from './admin.ts';
import { ADMIN_TOKEN, ApiProbe } from './api.ts';
import { startFleetRig } from './fleet.ts';
import { Note } from './note-function.ts';
import { until } from './until.ts';

export const ALL_VERBS = ['get', 'create', 'delete', 'pause', 'requeue'];

export type ApiFleet = Awaited<ReturnType<typeof startApiFleet>>;

export async function startApiFleet() {
  /** While its promise is pending, runs of Notes named `held` wait for it. */
  const held = { until: Promise.resolve() };
  const note = defineController({
    name: 'note',
    for: Note,
    owns: [ConfigMap],
    findings: true,
    metrics: [defineGauge({ name: 'notes', help: 'Notes', for: Note, samples: () => [{ value: 1 }] })],
    async reconcile({ metadata: { namespace, name }, spec }, ctx) {
      const findings = [
        { id: 'CVE-EVERYWHERE', severity: spec.mishap ? 'critical' : 'low', detail: spec.text },
        { id: `ONLY-${namespace}`, severity: 'medium' },
      ] as const;
      ctx.publishFindings({ subject: { kind: Note, name }, parts: [{ findings, error: spec.mishap }] });
      if (spec.mishap) throw new TerminalError(spec.text);
      if (name === 'held') await held.until;
      await ctx.apply(ConfigMap.of({ metadata: { name }, data: { text: spec.text } }));
    },
  });
  const definitions = [note];
  const rig = await startFleetRig({ members: 0 });
  const { admin } = rig;
  const app = await rig.install(definitions, {
    namespaces: ['home'],
    fleet: { hub: true, allowedServers: '127.0.0.1' },
  });
  for (const tenant of ['shop', 'bank']) {
    await rig.register(rig, { tenant, name: 'east', definitions, namespaces: [`${tenant}-work`] });
  }
  await until(() => assert.equal(app.runtime.fleet.members().length, 3));
  await app.start();

  // Audit lines must not depend on the level.
  const runtime = { ...app.runtime, log: app.runtime.log.child({}, { level: 'error' }) };
  const services: { stop(): Promise<void> }[] = [];
  /** A gateway of its own, with empty caches and unused rate limits. */
  async function serve(settings: object = {}): Promise<string> {
    const given = { apiToken: ADMIN_TOKEN, ...settings };
    const own = { ...runtime, metrics: new Metrics() };
    const service = await startService(own, { host: '127.0.0.1', port: 0 }, () => [], undefined, given);
    services.push(service);
    return service.url;
  }

  /** Records a withheld write of a hub key to the tenant's cluster, as a worker does. Resolves to its item in the API. */
  async function withholdRemoteWrite(tenant: string, controller: string) {
    const store = openStore(app.runtime);
    const cluster = store.clusters.find(({ ref }) => ref.tenant === tenant)!;
    const shown = { writes: [{ action: 'create' as const, kind: 'Role', name: 'admin' }], moreWrites: 0 };
    await store.whenConnected(5000);
    await cluster.lanes.showRemote({ cluster: 'hub', controller, key: `${tenant}/team` }, shown);
    store.redis.disconnect();
    return { controller, namespace: tenant, name: 'team', remote: true, ...shown };
  }

  return {
    rig,
    app,
    definitions,
    held,
    api: await ApiProbe.open(await serve()),
    serve,
    account: createAccount.bind(undefined, admin),
    withholdRemoteWrite,
    async stop() {
      await Promise.all(services.map((service) => service.stop()));
      await rig.stop();
    },
  };
}

/** The token of a new ServiceAccount, which has `rules` in its namespace or, with `everywhere`, in all. */
export async function createAccount(
  admin: Admin,
  key: string,
  rules: object[],
  { everywhere = false, audiences = [] as string[] } = {},
) {
  const [namespace, name] = key.split('/');
  const [kind, metadata] = everywhere ? ['ClusterRole', { name }] : ['Role', { namespace, name }];
  const apiVersion = 'rbac.authorization.k8s.io/v1';
  await admin.apply({ apiVersion, kind, metadata, rules });
  await admin.apply({
    apiVersion,
    kind: `${kind}Binding`,
    metadata,
    roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind, name },
    subjects: [{ kind: 'ServiceAccount', namespace, name }],
  });
  await admin.apply({ apiVersion: 'v1', kind: 'ServiceAccount', metadata: { namespace, name } });
  const path = `/api/v1/namespaces/${namespace}/serviceaccounts/${name}/token`;
  return (await admin.request('POST', path, { spec: { audiences } })).status.token as string;
}

/** The rules that allow verbs of the API. */
export function allowing(verbs: string[], more: object = {}): object[] {
  return [{ apiGroups: ['api.longshore.dev'], resources: ['clusters'], verbs, ...more }];
}
