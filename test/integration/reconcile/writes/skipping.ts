// The API server judges every write that is skipped: the same request, as a dry run, must change nothing.
// SKIPPING_SEED and SKIPPING_RUNS explore further than the fixed seed does.
import fc from 'fast-check';
import { ConfigMap, Deployment, NetworkPolicy, PodDisruptionBudget, Secret, Service } from 'longshore';
import { describe, test } from 'vitest';
import { deploymentSpec, runnerOf, Thing, world } from './world.ts';

const maps = [{}, { a: '1' }, { a: '1', constructor: '2' }, { toString: '' }];
const selectors = [{}, { matchLabels: {} }, { matchLabels: { a: '1' } }, { matchExpressions: [] }];
const [x, y] = [{ name: 'x', value: '1' }, { name: 'y' }];
const lists = [[], [x], [x, y], [y, x], [{ name: 'x' }], [{ name: 'x', value: '' }]];
const thingFields = {
  any: [{}, [], '', 0, false, { a: {} }, { a: [] }, [{}]],
  maybe: ['', 'text'],
  nested: [{}, { size: 1 }, { size: 2, name: '' }],
  items: lists,
  plain: lists,
  map: maps,
};
const under = (prefix: string, fields: object) =>
  Object.fromEntries(Object.entries(fields).map(([name, values]) => [`${prefix}.${name}`, values]));

/** Each kind with a valid object, and the values to try in some of its fields. Any field may also be null or absent. */
const KINDS: [kind: any, base: object, fields: Record<string, unknown[]>][] = [
  [
    ConfigMap,
    {},
    { data: maps, immutable: [false], 'metadata.annotations': maps, 'metadata.finalizers': [[], ['a/b']] },
  ],
  [Secret, {}, { stringData: maps, data: [{}, { b: 'MQ==' }], type: ['', 'Opaque'] }],
  [
    PodDisruptionBudget,
    { spec: { minAvailable: 1 } },
    { 'spec.selector': selectors, 'spec.minAvailable': [0, '1%'] },
  ],
  [
    NetworkPolicy,
    { spec: { podSelector: {} } },
    {
      'spec.podSelector': selectors,
      'spec.ingress': [[], [{}], [{ from: [] }], [{ from: [{ podSelector: {} }] }]],
    },
  ],
  [
    Service,
    { spec: { clusterIP: 'None' } },
    {
      'spec.selector': maps,
      'spec.publishNotReadyAddresses': [false, true],
      'spec.ports': [
        [],
        [{ port: 80 }],
        [{ port: 80, protocol: 'UDP' }],
        [{ port: 80, targetPort: 81 }],
        [
          { port: 53, name: 'a' },
          { port: 53, name: 'b', protocol: 'UDP' },
        ],
      ],
    },
  ],
  [
    Deployment,
    { spec: deploymentSpec() },
    {
      'spec.replicas': [0, 1],
      'spec.strategy': [{}, { type: 'RollingUpdate' }],
      ...under('spec.template.spec', {
        affinity: [{}, { nodeAffinity: {} }, { podAffinity: {} }],
        nodeSelector: maps,
        volumes: [[], [{ name: 'v', emptyDir: {} }], [{ name: 'v' }]],
        containers: [
          { resources: { limits: { cpu: '0.5' } } },
          { resources: { limits: {} } },
          { securityContext: {} },
          { securityContext: { runAsUser: 1 } },
          ...lists.map((env) => ({ env })),
        ].map((more) => [{ name: 'web', image: 'web:1', ...more }]),
      }),
    },
  ],
  [Thing, { spec: {} }, under('spec', thingFields)],
];

function stepsOf(fields: Record<string, unknown[]>, verbs: string[]) {
  const edits = Object.entries(fields).map(([path, values]) =>
    fc.record({
      verb: fc.constantFrom(...verbs),
      path: fc.constant(path),
      value: fc.constantFrom(...values, null, undefined),
    }),
  );
  return fc.array(fc.oneof(...edits), { minLength: 10, maxLength: 10 });
}

function edited(object: any, [name, ...rest]: string[], value: unknown): any {
  return { ...object, [name!]: rest.length > 0 ? edited(object?.[name!], rest, value) : value };
}

/** An apply can add itself to the managed fields, and an empty list can move the generation, with no value changed. */
function content({ metadata: { managedFields, resourceVersion, generation, ...metadata }, ...rest }: any) {
  return { ...rest, metadata };
}

const settings = {
  seed: Number(process.env.SKIPPING_SEED ?? 14),
  numRuns: Number(process.env.SKIPPING_RUNS ?? 4),
  endOnFailure: true,
};
const isRefusal = (error: any) => [400, 422, 500].includes(error?.status);
const unlessRefused = (error) => (isRefusal(error) ? undefined : Promise.reject(error));

describe.concurrent('a skipped write would change nothing, and a second pass writes nothing', () => {
  function dryRun(kind, { name, namespace }, suffix: string, body: object, type: string) {
    const root = kind.group ? `/apis/${kind.apiVersion}` : '/api/v1';
    const path = `${root}/namespaces/${namespace}/${kind.plural}/${name}${suffix}dryRun=All&fieldManager=longshore-writer`;
    return world.harness.admin.request('PATCH', path, body, `application/${type}`);
  }

  test.for(KINDS.map((entry) => [entry[0].kind, ...entry] as const))(
    'for a %s',
    async ([, kind, base, fields], { expect }) => {
      const { run, get, namespace } = await runnerOf({ writes: [kind] });
      const steps = stepsOf({ ...fields, 'metadata.labels': maps }, [
        'apply',
        'apply',
        'apply',
        'patch',
        'tamper',
      ]);
      let [serial, skipped] = [0, 0];
      await fc.assert(
        fc.asyncProperty(steps, async (sequence) => {
          const key = { name: `o${++serial}`, namespace };
          let desired = kind.of({ metadata: key, ...base });
          await run((ctx) => ctx.apply(desired, { adopt: true }));
          for (const { verb, path, value } of sequence) {
            const patch = edited({}, path.split('.'), value ?? null);
            if (verb === 'tamper') {
              await world.harness.admin.patch(kind, `${namespace}/${key.name}`, patch).catch(unlessRefused);
              continue;
            }
            const next = edited(desired, path.split('.'), value);
            const write = async (ctx) =>
              verb === 'apply'
                ? ctx.apply(next, { adopt: true })
                : ctx.patch(await ctx.get(kind, key), patch);
            const first = await run(write);
            if (isRefusal(first.error)) continue;
            expect(first.message).toBeUndefined();
            if (verb === 'apply') desired = next;
            const stored = await get(kind, key.name);
            // A Secret's stringData is sent as data, so that the controller owns the fields that it sets.
            const { stringData, ...sent } = next;
            const encoded = Object.entries<string>(stringData ?? {}).map(([name, text]) => [
              name,
              btoa(text),
            ]);
            if (stringData) sent.data = { ...sent.data, ...Object.fromEntries(encoded) };
            const judged = await (verb === 'apply'
              ? dryRun(kind, key, '?force=true&', sent, 'apply-patch+yaml')
              : dryRun(kind, key, '?', patch, 'merge-patch+json'));
            expect(content(judged), `${verb} ${path}`).toEqual(content(stored));
            expect((await run(write)).writes, `${verb} ${path} again`).toBe(0);
            if (first.writes === 0) skipped++;
          }
        }),
        settings,
      );
      expect(skipped).toBeGreaterThan(0);
    },
  );

  test('for a status', async ({ expect }) => {
    const { run, get, create, namespace } = await runnerOf({ for: Thing });
    await create(Thing, { spec: {} });
    let skipped = 0;
    await fc.assert(
      fc.asyncProperty(stepsOf(thingFields, ['report', 'report', 'tamper']), async (sequence) => {
        for (const { verb, path, value } of sequence) {
          if (verb === 'tamper') {
            await world.harness.admin.patch(
              Thing,
              `${namespace}/a`,
              { status: { [path]: value ?? null } },
              'status',
            );
            continue;
          }
          const report = () => ({ status: { [path]: value } });
          const first = await run(report);
          expect(first.message).toBeUndefined();
          const stored = await get(Thing);
          // A field that is given replaces the stored one, and null removes it.
          const replacement = [
            { op: 'replace', path: '/status', value: { ...stored.status, [path]: value ?? undefined } },
          ];
          const judged = await dryRun(Thing, stored.metadata, '/status?', replacement, 'json-patch+json');
          expect(content(judged), path).toEqual(content(stored));
          expect((await run(report)).writes, `${path} again`).toBe(0);
          if (first.writes === 0) skipped++;
        }
      }),
      settings,
    );
    expect(skipped).toBeGreaterThan(0);
  });
});
