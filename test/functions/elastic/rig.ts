// One control plane with `elastic` running in it, for the modules of elastic.test.ts. Each test takes a namespace.
import { afterAll, beforeAll, expect, onTestFinished } from 'vitest';
import definitions from '../../../functions/elastic/index.ts';
import { Elasticsearch } from '../../../functions/elastic/resource.ts';
import type { Role } from '../../../worker/model/runtime.ts';
import type { Admin } from '../../support/admin.ts';
import { cluster } from '../../support/elastic-objects.ts';
import { type Harness, type Installation, startHarness } from '../../support/harness.ts';

export let harness: Harness;
export let admin: Admin;
export let app: Installation;
let pool: Role;
let namespaces = 0;

export function useRig(): void {
  beforeAll(async () => {
    harness = await startHarness({ controllerManager: false, ownerPermissions: false });
    admin = harness.admin;
    app = await harness.install(definitions);
    // The garbage collector knows only the kinds that are there as it starts.
    [{ pool }] = await Promise.all([
      app.start(),
      harness.plane.startControllerManager(),
      app.startWebhooks(),
    ]);
  });
  afterAll(() => harness?.stop());
}

export async function withoutWorkers(action: () => Promise<void>): Promise<void> {
  await pool.stop();
  await action().finally(async () => (pool = await app.startPool()));
}

/** A namespace that enforces `restricted`, and the ways to its cluster `logs`, which is deleted after the test. */
export async function newNamespace() {
  const namespace = `search-${++namespaces}`;
  await admin.createNamespace(namespace, { 'pod-security.kubernetes.io/enforce': 'restricted' });
  const key = `${namespace}/logs`;
  onTestFinished(() => admin.delete(Elasticsearch, key));
  const read = () => admin.get(Elasticsearch, key);
  const ready = async () => (await read()).status?.conditions?.find(({ type }: any) => type === 'Ready');
  return {
    namespace,
    key,
    read,
    ready,
    /** As `kubectl apply` does, whose annotation only a live read has. */
    create(spec?: object, metadata?: any) {
      const annotations = {
        'kubectl.kubernetes.io/last-applied-configuration': '{}',
        ...metadata?.annotations,
      };
      return admin.create(cluster(spec, { namespace, ...metadata, annotations }));
    },
    edit: (spec: object) => admin.patch(Elasticsearch, key, { spec }),
    annotate: (annotations: object) => admin.patch(Elasticsearch, key, { metadata: { annotations } }),
    get: (kind: any, name: string) => admin.get(kind, `${namespace}/${name}`),
    list: (kind: any) => admin.list(kind, { namespace }),
    names: async (kind: any) => (await admin.list(kind, { namespace })).map(({ metadata }) => metadata.name),
    /** What Longshore has written in the namespace, as `VERB RESOURCE NAME`. */
    async writes() {
      const all = (await app.writes()).filter(
        (write) => write.namespace === namespace && write.subresource !== 'portforward',
      );
      return all.map(({ verb, resource, subresource, name }) => `${verb} ${subresource ?? resource} ${name}`);
    },
    /** Has the cluster reconciled once more, with nothing changed that it acts on. */
    async rerun() {
      const runs = () => app.metric('longshore_reconciles_total', { controller: 'elasticsearch' });
      const before = await runs();
      await admin.patch(Elasticsearch, key, { metadata: { annotations: { rerun: String(before) } } });
      await expect.poll(runs).toBeGreaterThan(before);
      await app.settled();
    },
  };
}
