import { defineController, defineResource, listMap, z } from 'longshore';
import { memberOf } from '../../../../worker/fleet/members.ts';
import { crdsOf } from '../../../../worker/manifests/crds.ts';
import { project } from '../../../../worker/model/projection.ts';
import { ApplyDigests } from '../../../../worker/reconcile/apply-digests.ts';
import { liveSource } from '../../../../worker/reconcile/reader.ts';
import { reconcile } from '../../../../worker/reconcile/reconcile.ts';
import { localLeaseStore } from '../../../../worker/reconcile/run-resources.ts';
import type { Harness } from '../../../support/harness.ts';
import { Site } from '../../../support/sites.ts';

export const world = {} as { harness: Harness };

const fields = z.object({
  any: z.unknown().optional(),
  maybe: z.string().nullable().optional(),
  nested: z.object({ size: z.int32().default(1), name: z.string().optional() }).optional(),
  items: z
    .array(z.object({ name: z.string(), value: z.string().optional() }))
    .check(listMap('name'))
    .optional(),
  plain: z.array(z.object({ name: z.string(), value: z.string().optional() })).optional(),
  map: z.record(z.string(), z.string()).optional(),
});
export const Thing = defineResource({
  group: 'test.longshore.dev',
  version: 'v1',
  kind: 'Thing',
  spec: fields,
  status: fields,
});

let counter = 0;

/**
 * Runs functions one at a time, with no queue, for the object `a` in a new namespace. Reads are projected as the mirror's
 * are, but never behind, and a run gets the apply digests of the one before.
 */
export async function runnerOf(options: any) {
  const { harness } = world;
  const namespace = `writes-${++counter}`;
  let fn: any;
  const controller = defineController<any>({
    name: 'writer',
    for: Site,
    ...options,
    reconcile: (object, ctx) => fn(ctx, object),
  });
  const app = await harness.install([controller], { namespaces: [namespace], crds: false });
  for (const crd of crdsOf([controller])) await harness.admin.apply(crd);
  if (!options.for) await harness.admin.apply(Site.of({ metadata: { name: 'a', namespace }, spec: {} }));
  const { fleet, log } = app.runtime;
  const live = liveSource(fleet.home);
  const mirror = {
    get: (kind, key) => live.get(kind, key).then((object) => object && project(object, { kind })),
    list: async (query) => (await live.list(query)).map((object) => project(object, query)),
  };
  let earlier = new Set<string>();

  async function run(body: (ctx: any, object: any) => unknown, more: object = {}) {
    fn = body;
    const sent: any[] = [];
    const applyDigests = new ApplyDigests(earlier);
    const send = (request) => {
      sent.push(request);
      return fleet.home.client.request({ ...request, hideValues: request.type.dropped.length > 0 });
    };
    const outcome = await reconcile({
      controller,
      controllers: new Map(),
      cluster: memberOf(fleet.home),
      key: { namespace, name: 'a' },
      mirror,
      live: () => live,
      fleet,
      send,
      applyDigests,
      signal: new AbortController().signal,
      log,
      leaseStore: localLeaseStore(),
      dryRun: false,
      failures: 0,
      ...more,
    });
    earlier = applyDigests.kept;
    return { ...outcome, sent, writes: sent.filter(({ type }) => type.kind !== 'Site').length };
  }
  const get = (kind, name = 'a') => harness.admin.get(kind, `${namespace}/${name}`);
  const create = (kind, rest: any = {}) =>
    harness.admin.create(kind.of({ ...rest, metadata: { name: 'a', namespace, ...rest.metadata } }));
  return { run, get, create, namespace, mirror };
}

export function deploymentSpec(container: object = {}) {
  const labels = { app: 'a' };
  const containers = [{ name: 'web', image: 'web:1', ...container }];
  return { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: { containers } } };
}
