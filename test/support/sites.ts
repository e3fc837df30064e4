/** The controller that the runtime's own tests use: a Site owns a ConfigMap and reports its size. */
import { ConfigMap, defineController, defineResource, z } from 'longshore';
import type { Harness } from './harness.ts';

export const Site = defineResource({
  group: 'test.longshore.dev',
  version: 'v1',
  kind: 'Site',
  spec: z.object({ text: z.string().default('') }),
  status: z.object({ size: z.int32(), note: z.string() }),
});

export async function publish(site, ctx) {
  await ctx.apply(ConfigMap.of({ metadata: { name: site.metadata.name }, data: { text: site.spec.text } }));
  return { status: { size: site.spec.text.length } };
}

let counter = 0;

/** A namespace of its own for one test, and an installation confined to it whose runs are recorded. */
export async function sitesIn(harness: Harness, options: any = {}, install: any = {}) {
  const namespace = `sites-${++counter}`;
  const runs: { name: string; text: string; namespace: string }[] = [];
  const { reconcile = publish } = options;
  const controller = defineController({
    name: 'site',
    for: Site,
    owns: [ConfigMap],
    ...options,
    reconcile(site: any, ctx) {
      runs.push({ name: site.metadata.name, namespace: site.metadata.namespace, text: site.spec.text });
      return reconcile(site, ctx);
    },
  });
  const { others = [], extraNamespaces = [], ...rest } = install;
  const app = await harness.install([controller, ...others], {
    namespaces: [namespace, ...extraNamespaces],
    ...rest,
  });
  const { admin } = harness;
  return {
    app,
    controller,
    namespace,
    runs,
    runsOf: (name: string) => runs.filter((run) => run.name === name).length,
    put: (name: string, text = '', into = namespace) =>
      admin.apply(Site.of({ metadata: { name, namespace: into }, spec: { text } })),
    site: (name: string) => admin.get(Site, `${namespace}/${name}`),
    child: (name: string) => admin.get(ConfigMap, `${namespace}/${name}`),
    text: async (name: string, from = namespace) =>
      (await admin.get(ConfigMap, `${from}/${name}`))?.data?.text,
    condition: async (name: string, type = 'Ready') =>
      (await admin.get(Site, `${namespace}/${name}`)).status?.conditions?.find((c) => c.type === type),
    events: () => admin.list({ apiVersion: 'v1', kind: 'Event' }, { namespace }),
  };
}

/** A promise that a test opens, to hold a reconcile at a chosen point. */
export function gate() {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { open, opened };
}

export function aborted(signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => signal.addEventListener('abort', () => resolve()));
}
