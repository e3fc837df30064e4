// Compiled by types.test.ts and never run. A @ts-expect-error that finds no error fails it too.
import { expectTypeOf } from 'vitest';
import {
  anyOf,
  type Condition,
  ConfigMap,
  type Context,
  type Controller,
  CoreV1Api,
  type CustomResourceDefinition,
  defineController,
  defineIndex,
  defineResource,
  Deployment,
  dropFields,
  generationChanged,
  type Kind,
  labelsChanged,
  LimitRange,
  listMap,
  matchesSelector,
  matching,
  metadataOnly,
  Namespace,
  NetworkPolicy,
  type ObjectKey,
  type ObjectOf,
  on,
  Pod,
  Secret,
  Service,
  type Stored,
  SubjectAccessReview,
  z,
} from 'longshore';

export const Website = defineResource({
  group: 'example.com',
  version: 'v1',
  kind: 'Website',
  spec: z.object({ image: z.string(), replicas: z.int().default(1), tier: z.enum(['a', 'b']).optional() }),
  status: z.object({
    replicas: z.int(),
    phase: z.enum(['Up', 'Down']),
    parts: z.array(z.object({ state: z.enum(['New', 'Old']) })),
  }),
});
type Website = ObjectOf<typeof Website>;

declare function deploymentFor(site: Website): Deployment;
declare function serviceFor(site: Website): Service;

const website = defineController({
  name: 'website',
  for: Website,
  owns: [Deployment, Service],
  async reconcile(site, ctx) {
    const app = await ctx.apply(deploymentFor(site));
    await ctx.apply(serviceFor(site));
    return { status: { replicas: app.status?.readyReplicas ?? 0 } };
  },
});

expectTypeOf(website.reconcile).parameter(0).toEqualTypeOf<Stored<Website>>();
export const controllers: Controller[] = [website];

declare const context: Context;
const { items } = await context.client(CoreV1Api).listNamespacedPod({ namespace: 'a' });
expectTypeOf(items[0]?.spec?.nodeName).toEqualTypeOf<string | undefined>();
// @ts-expect-error
context.client('NoSuchApi');
const review = await context.create(SubjectAccessReview.of({ spec: { user: 'a' } }));
expectTypeOf(review.status?.allowed).toEqualTypeOf<boolean | undefined>();
expectTypeOf(await context.list(matching(Pod, { fields: { 'spec.nodeName': 'a' } }))).toEqualTypeOf<
  Stored<Pod>[]
>();
expectTypeOf<ObjectOf<ReturnType<typeof metadataOnly>>>().not.toHaveProperty('spec');
export const Names = metadataOnly(Website);

const byImage = defineIndex(Website, 'image', (site) => [site.spec.image]);

defineController({
  name: 'flow',
  for: Website,
  when: generationChanged,
  indexes: [byImage],
  owns: [
    on(Deployment, { when: (before, after) => before.status?.readyReplicas !== after.status?.readyReplicas }),
    on(Service, { when: generationChanged }),
    on(Pod, { when: anyOf(labelsChanged, (before, after) => before.status?.phase !== after.status?.phase) }),
  ],
  watches: [
    on(ConfigMap, {
      when: labelsChanged,
      async map(map, mirror) {
        expectTypeOf(map).toEqualTypeOf<Stored<ConfigMap>>();
        return (await mirror.find(byImage, map.data?.image ?? '')).map((site) => site.metadata);
      },
    }),
  ],
  async reconcile(site, ctx) {
    expectTypeOf(site.spec).toEqualTypeOf<{
      image: string;
      replicas: number;
      tier?: 'a' | 'b' | undefined;
    }>();
    expectTypeOf(site.metadata.uid).toEqualTypeOf<string>();
    expectTypeOf(site.status?.conditions).toEqualTypeOf<Condition[] | undefined>();
    expectTypeOf(site.status?.replicas).toEqualTypeOf<number | undefined>();
    expectTypeOf((await ctx.get(Secret, 'name'))?.data).toEqualTypeOf<Record<string, string> | undefined>();
    expectTypeOf(await ctx.list(Website)).toEqualTypeOf<Stored<Website>[]>();
    await ctx.patch(site, { spec: { tier: null }, metadata: { labels: { a: null } } });
    // @ts-expect-error
    await ctx.patch(site, { spec: { replicas: 'two' } });
    return {
      status: { phase: 'Up', parts: [{ state: 'New' }] },
      conditions: [{ type: 'Ready', status: 'Unknown', reason: 'Waiting' }],
    };
  },
  finalize(site) {
    expectTypeOf(site).toEqualTypeOf<Stored<Website>>();
  },
});

defineController({
  name: 'predicate',
  for: Website,
  when: anyOf(labelsChanged, (before, after) => before.spec.image !== after.spec.image),
  reconcile: (site) => ({ status: { replicas: site.spec.replicas } }),
});

defineController({
  name: 'keyed',
  watches: [on(Namespace, { map: (namespace) => [{ name: namespace.status?.phase ?? '' }] })],
  async reconcile(key, ctx) {
    expectTypeOf(key).toEqualTypeOf<ObjectKey>();
    expectTypeOf(ctx).toEqualTypeOf<Context>();
    return { requeueAfter: 1000 };
  },
});

// @ts-expect-error
defineController({ name: 'wrong-status', for: Website, reconcile: () => ({ status: { replicas: 'two' } }) });
// @ts-expect-error
defineController({ name: 'wrong-field', for: Website, reconcile: () => ({ status: { replica: 2 } }) });
// @ts-expect-error
defineController({ name: 'no-status', for: ConfigMap, reconcile: () => ({ status: { replicas: 2 } }) });

defineController({
  name: 'wrong-phase',
  for: Website,
  // @ts-expect-error
  reconcile: (_site) => ({ status: { phase: 'Sideways' } }),
});
defineController({
  name: 'branches',
  for: Website,
  reconcile(site) {
    if (site.spec.replicas === 0) return;
    if (site.spec.tier) return { requeueAfter: 1 };
    return { status: { phase: site.spec.image ? 'Up' : 'Down' } };
  },
});

// Writing takes the input type.
Website.of({ metadata: { generateName: 'a-' }, spec: { image: 'nginx' } });
// @ts-expect-error
Pod.of({ metadata: {} });
Website.of({ metadata: { name: 'a' }, spec: { image: 'nginx' } });
// @ts-expect-error
Website.of({ metadata: { name: 'a' }, spec: {} });
// @ts-expect-error
Website.of({ metadata: { name: 'a' }, spec: { image: 'nginx', replica: 1 } });
expectTypeOf(Website).toExtend<Kind<Website>>();
expectTypeOf(dropFields(Website, 'spec.image')).toEqualTypeOf<typeof Website>();

export const Flat = defineResource({
  group: 'example.com',
  version: 'v1',
  kind: 'Flat',
  fields: z.object({ entries: z.array(z.string()).default([]) }),
  status: z.object({}),
}).withVersion({ version: 'v1beta1', fields: z.object({ entries: z.array(z.string()).optional() }) });
declare const flat: ObjectOf<typeof Flat>;
expectTypeOf(flat.entries).toEqualTypeOf<string[]>();
expectTypeOf(flat).not.toHaveProperty('spec');
expectTypeOf(flat.status?.observedGeneration).toEqualTypeOf<number | undefined>();
expectTypeOf<ObjectOf<typeof Flat.versions.v1beta1>['entries']>().toEqualTypeOf<string[] | undefined>();
expectTypeOf(Flat.versions).not.toHaveProperty('v2');
Flat.of({ metadata: { name: 'a' }, status: { conditions: [] } });
// @ts-expect-error
z.string().check(listMap('name'));

// Built-in kinds have the types of their JSON.
declare const pod: Pod;
declare const deployment: Deployment;
expectTypeOf(pod.status?.startTime).toEqualTypeOf<string | undefined>();
expectTypeOf(pod.metadata.name).toEqualTypeOf<string>();
matchesSelector(deployment.spec!.selector, pod.metadata.labels);
NetworkPolicy.of({ metadata: { name: 'a' }, spec: { ingress: [{ from: [], ports: [{ port: 'http' }] }] } });
LimitRange.of({ metadata: { name: 'a' }, spec: { limits: [{ type: 'Container', default: { cpu: '1' } }] } });
// @ts-expect-error
NetworkPolicy.of({ metadata: { name: 'a' }, spec: { ingress: [{ _from: [] }] } });
declare const crd: CustomResourceDefinition;
expectTypeOf(crd.spec.versions[0]?.schema?.openAPIV3Schema?.$ref).toEqualTypeOf<string | undefined>();
