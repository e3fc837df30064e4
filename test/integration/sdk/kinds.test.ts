// Embedded built-in types and imported CRDs, judged by the API server.
import { execFile, spawnSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { cel, CronJob, CustomResourceDefinition, defineResource, schemas, z } from 'longshore';
import { crdDifferences } from '../../../worker/sdk/crd-differences.ts';
import { isResource } from '../../../worker/sdk/resource.ts';
import { structuralSchema } from '../../../worker/sdk/schema.ts';
import { readObjects } from '../../../worker/testing/read-objects.ts';
import { MAIN, runCli } from '../../support/cli-process.ts';
import { deriveSchemas, openApiTypes, referenceOf } from '../../support/derive-schemas.ts';
import { readExamples } from '../../support/doc-examples.ts';
import { admin, plane, startPlane, stopPlane } from '../../support/kube-plane.ts';

const group = 'kinds.example.com';
let types: Record<string, any>;
let count = 0;

beforeAll(async () => {
  await startPlane();
  types = await openApiTypes(admin);
});
afterAll(stopPlane);

const metadata = () => ({ name: `object-${++count}`, namespace: 'default' });

function write(name: string, text: string) {
  writeFileSync(join(plane.directory, name), text);
  return join(plane.directory, name);
}

const served = (kind: { apiVersion: string; kind: string }) => vi.waitFor(() => admin.list(kind), 30_000);

async function install(resource: any, ...flags: string[]) {
  const crd = resource.crd();
  const access = ['--kubeconfig', plane.kubeconfig, '--cache-dir', join(plane.directory, 'kubectl')];
  const file = write('crd.json', JSON.stringify(crd));
  const { stderr } = await promisify(execFile)(plane.kubectl, [...access, 'apply', '-f', file, ...flags]);
  expect(stderr).toBe('');
  await served(resource);
  expect(crdDifferences(crd, await admin.get(CustomResourceDefinition, crd.metadata.name))).toEqual([]);
}

test("the built-in schemas are derived from this API server's OpenAPI; `npm run schemas` updates them", async () => {
  await expect(deriveSchemas(types, Object.keys(schemas))).toMatchFileSnapshot(
    '../../../worker/sdk/builtin-schemas.json',
  );
});

/** A value with every field that the document has. */
function fullValue(node: any): unknown {
  const name = referenceOf(node);
  const special = {
    Quantity: '1.5Gi',
    IntOrString: 80,
    Time: '2024-01-01T00:00:00Z',
    FieldsV1: { 'f:a': {} },
  };
  if (name === 'LabelSelectorRequirement') return { key: 'a', operator: 'In', values: ['b'] };
  if (name) return special[name] ?? fullValue(types[name]);
  if (node.items) return [fullValue(node.items)];
  if (node.additionalProperties) return { key: fullValue(node.additionalProperties) };
  if (!node.properties) return node.enum?.at(-1) ?? { string: 'text', integer: 7, boolean: true }[node.type];
  return Object.fromEntries(Object.entries(node.properties).map(([key, field]) => [key, fullValue(field)]));
}

test('no field of any built-in type is pruned, by the API server or by zod', async () => {
  const spec = z.object({ ...schemas });
  const Everything = defineResource({ group, version: 'v1', kind: 'Everything', spec });
  await install(Everything, '--server-side');
  const full = Object.fromEntries(Object.keys(schemas).map((name) => [name, fullValue({ $ref: name })]));
  expect((await admin.apply(Everything.of({ metadata: metadata(), spec: full }))).spec).toEqual(full);
  expect(spec.parse(full)).toEqual(full);
});

test('lists and maps merge as they do in the built-in kinds', () => {
  function compare(ours: any, node: any, path: string) {
    const theirs = { ...types[referenceOf(node)!], ...node };
    const topology = (each: any) => [
      each['x-kubernetes-list-type'] ?? 'atomic',
      each['x-kubernetes-list-map-keys'],
      each['x-kubernetes-map-type'] ?? 'granular',
    ];
    expect(topology(ours), path).toEqual(topology(theirs));
    if (theirs.items) compare(ours.items, theirs.items, `${path}[]`);
    for (const [name, field] of Object.entries(theirs.properties ?? {}))
      compare(ours.properties[name], field, `${path}.${name}`);
  }
  for (const name of ['JobTemplateSpec', 'ServiceSpec'])
    compare(structuralSchema(schemas[name]), types[name], name);
});

describe('a resource with three templates in two versions, installed by client-side apply', () => {
  const spec = z.object({
    template: schemas.PodTemplateSpec.optional(),
    job: schemas.JobTemplateSpec.optional(),
    selector: schemas.LabelSelector.check(cel('self == oldSelf', 'is immutable')).optional(),
    resources: schemas.ResourceRequirements.check(cel('has(self.limits)')).default({ limits: { cpu: '1' } }),
  });
  const App = defineResource({ group, version: 'v1', kind: 'App', spec }).withVersion({
    version: 'v1beta1',
    spec: spec.omit({ job: true }),
  });
  beforeAll(() => install(App));
  const app = (spec: object, meta = metadata()) => App.of({ metadata: meta, spec });
  const pod = (...containers: object[]) => ({ template: { spec: { containers } } });

  test('takes what a CronJob takes, and adds only the defaults that it must', async () => {
    const resources = { limits: { cpu: 2, memory: '1e9' }, requests: { cpu: '.5' } };
    const container = { name: 'a', image: 'a', resources, readinessProbe: { tcpSocket: { port: 'http' } } };
    const jobOf = (port: object, condition: object) => ({
      metadata: { creationTimestamp: null, labels: { a: 'b' } },
      spec: {
        podFailurePolicy: { rules: [{ action: 'Ignore', onPodConditions: [condition] }] },
        template: {
          metadata: { annotations: { c: 'd' } },
          spec: {
            restartPolicy: 'Never',
            tolerations: [{ operator: 'Exists', effect: '' }],
            containers: [{ ...container, ports: [port] }],
          },
        },
      },
    });
    const job = jobOf({ containerPort: 80 }, { type: 'DisruptionTarget' });
    const stored = await admin.apply(app({ job }));
    expect(stored.spec).toEqual({
      job: jobOf({ containerPort: 80, protocol: 'TCP' }, { type: 'DisruptionTarget', status: 'True' }),
      resources: { limits: { cpu: '1' } },
    });
    for (const jobTemplate of [job, stored.spec.job])
      await admin.apply(CronJob.of({ metadata: metadata(), spec: { schedule: '@daily', jobTemplate } }));
  });

  test('lets two managers each own a container, and a port of one', async () => {
    const meta = metadata();
    await admin.apply(app(pod({ name: 'a', ports: [{ containerPort: 53 }] }), meta), 'one');
    const udp = { containerPort: 53, protocol: 'UDP' };
    const stored = await admin.apply(app(pod({ name: 'a', ports: [udp] }, { name: 'b' }), meta), 'two');
    expect(stored.spec.template.spec.containers).toEqual([
      { name: 'a', ports: [{ containerPort: 53, protocol: 'TCP' }, udp] },
      { name: 'b' },
    ]);
  });

  test.each([
    ['containers[0].name', pod({ image: 'a' })],
    ['imagePullPolicy', pod({ name: 'a', imagePullPolicy: 'Sometimes' })],
    ['containerPort', pod({ name: 'a', ports: [{ containerPort: 2 ** 31 }] })],
    ['limits.memory', { resources: { limits: { memory: '1GB' } } }],
    ['labels.a', { template: { metadata: { labels: { a: 1 } } } }],
    ['operator', { selector: { matchExpressions: [{ key: 'a', operator: 'in' }] } }],
  ])('refuses a bad %s, as zod does', async (field, bad) => {
    await expect(admin.create(app(bad))).rejects.toThrow(field);
    expect(spec.safeParse(bad).success).toBe(false);
  });
});

test("the built command finds the schemas for the manual's example", async () => {
  const examples = await readExamples(new URL('../../../docs/controllers/kinds.md', import.meta.url));
  const file = write('app.ts', examples.find(({ name }) => name === 'app.ts')!.code);
  const { stdout, stderr } = await runCli(['manifests', 'crds', '--functions', file]);
  expect(stderr).toBe('');
  const [crd] = readObjects(write('app.yaml', stdout));
  expect(JSON.stringify(crd).length).toBeLessThan(72 * 1024);
  await admin.create(crd);
});

test('import makes the same working kinds of a CRD in the cluster and on standard input', async () => {
  const file = fileURLToPath(new URL('../../support/gadgets.yaml', import.meta.url));
  await admin.create(readObjects(file)[0]);
  const fromCluster = (name: string) => runCli(['import', name, '--kubeconfig', plane.kubeconfig]);
  const [found, missing] = await Promise.all([fromCluster(`gadgets.${group}`), fromCluster(`gone.${group}`)]);
  expect(missing).toMatchObject({
    code: 1,
    stdout: '',
    stderr: expect.stringContaining('has no CRD of this'),
  });
  const piped = spawnSync(process.execPath, [MAIN, 'import', '-'], { input: readFileSync(file) });
  expect(found).toMatchObject({ code: 0, stdout: piped.stdout.toString() });

  const { Gadget, GadgetV1beta1 } = await import(write('gadgets.ts', found.stdout));
  expect(isResource(Gadget)).toBe(false);
  await served(Gadget);
  const gadget = await admin.create(Gadget.of({ metadata: metadata(), spec: { size: 1 } }));
  const { apiVersion, plural } = GadgetV1beta1;
  const { items } = await admin.request('GET', `/apis/${apiVersion}/namespaces/default/${plural}`);
  expect(items).toMatchObject([{ apiVersion: `${group}/v1beta1`, spec: gadget.spec }]);
});
