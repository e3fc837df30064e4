import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import ts from 'typescript';
import { afterAll, expect, test } from 'vitest';
import { readObjects } from '../../../worker/testing/read-objects.ts';
import { parseCrd } from '../../../worker/tools/import/crd.ts';
import { select } from '../../../worker/tools/import/import.ts';
import { renderModule } from '../../../worker/tools/import/module.ts';
import { readCrds } from '../../../worker/tools/import/sources.ts';
import { readExamples } from '../../support/doc-examples.ts';

const root = fileURLToPath(new URL('../../..', import.meta.url));
const GADGETS = join(root, 'test/support/gadgets.yaml');
const [gadgets] = readObjects(GADGETS);
const directory = mkdtempSync(join(tmpdir(), 'import-'));
afterAll(() => rmSync(directory, { recursive: true }));

function write(name: string, text: string) {
  writeFileSync(join(directory, name), text);
  return join(directory, name);
}

function crdOf(kind: string, spec: object = {}, group = 'example.com', versions = ['v1']) {
  const schema = { openAPIV3Schema: { type: 'object', properties: { spec } } };
  const plural = `${kind.toLowerCase()}s`;
  return {
    ...gadgets,
    metadata: { name: `${plural}.${group}` },
    spec: {
      group,
      scope: 'Cluster',
      names: { kind, plural },
      versions: versions.map((name) => ({ name, served: true, schema })),
    },
  };
}

const nested = (levels: number): object =>
  levels === 0 ? { type: 'string' } : { type: 'object', properties: { inner: nested(levels - 1) } };
const moduleOf = (...crds: object[]) => renderModule(select(crds.map(parseCrd)));
const kindsIn = (text: string) => [...text.matchAll(/^export const (\w+)/gm)].map(([, name]) => name);

const USE = String.raw`
import { Deployment, CronJob, defineResource, matchesSelector, schemas, z } from 'longshore';
import type { Container, ObjectOf, PodTemplateSpec } from 'longshore';
import { Gadget, GadgetV1beta1 } from './imported.js';

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
type Spec = Required<Gadget['spec']>;
export const checks: [
  Same<Gadget['spec']['size'], number>,
  Same<Gadget['spec']['schedule'], string | undefined>,
  Same<Spec['port'], number | string>,
  Same<Spec['modes'], ('fast' | 'it\'s "slow"\\' | '$\{x}')[]>,
  Same<Spec['level'], -1 | 1 | null>,
  Same<Spec['notes'], (string | null)[]>,
  Same<Spec['anything'], unknown>,
  Same<Spec['nothing'][string], never>,
  Same<Spec['values']['known'], boolean | undefined>,
  Same<Spec['values']['other'], unknown>,
  Same<Spec['limits'][string]['max'], number>,
  Same<Spec['manifest']['kind'], string>,
  Same<keyof Spec['a-b' | 'aB'], never>,
  Same<keyof Spec['名'], 'third'>,
  Same<Spec['say "hi"; \\' | '1st' | 'new'], string>,
  Same<keyof Spec['__proto__'], 'fourth'>,
  Same<Gadget['metadata']['name'], string>,
  Same<GadgetV1beta1['spec'], unknown>,
][number] = true;
export const allHold: Same<typeof checks, true> = true;

const metadata = { name: 'a' };
Gadget.of({ metadata, spec: { size: 1, manifest: { apiVersion: 'v1', kind: 'ConfigMap', data: {} } } });
// @ts-expect-error
Gadget.of({ metadata, spec: { size: 1, colour: 'red' } });

export const App = defineResource({
  group: 'example.com',
  version: 'v1',
  kind: 'App',
  spec: z.object({
    template: schemas.PodTemplateSpec,
    job: schemas.JobTemplateSpec,
    selector: schemas.LabelSelector,
    resources: schemas.ResourceRequirements.optional(),
    main: schemas.Container.pick({ image: true }).extend({ size: schemas.Quantity }),
    tolerations: z.array(schemas.Toleration).default([{ operator: 'Exists' }]),
  }),
});
export function use({ spec }: ObjectOf<typeof App>, template: PodTemplateSpec): Container {
  Deployment.of({ metadata, spec: { template: spec.template, selector: spec.selector } });
  CronJob.of({ metadata, spec: { schedule: '', jobTemplate: spec.job } });
  App.of({ metadata, spec: { ...spec, template } });
  // @ts-expect-error
  App.of({ metadata, spec: { ...spec, template: { spec: { containers: [{ image: 'nameless' }] } } } });
  // @ts-expect-error
  void spec.main.env;
  matchesSelector(spec.selector, {});
  return { name: spec.main.size, image: spec.main.image, resources: spec.resources };
}
`;

test('imported kinds and embedded schemas have the right types under strict TypeScript', async () => {
  const awkward = ['KubeObject', 'Partial', 'Array', 'class', 'GadgetSpec'].map((kind) => crdOf(kind));
  const examples = await readExamples(new URL('../../../docs/controllers/kinds.md', import.meta.url));
  write('package.json', '{ "type": "module" }');
  const files = [
    write('imported.ts', moduleOf(gadgets, ...awkward, crdOf('Deep', nested(99)))),
    write('use.ts', USE),
    ...examples.map(({ name, code }) => write(name, code)),
  ];
  const { config } = ts.readConfigFile(`${root}/tsconfig.json`, ts.sys.readFile);
  const { options } = ts.parseJsonConfigFileContent(config, ts.sys, root, undefined, `${root}/tsconfig.json`);
  const host = {
    ...ts.createCompilerHost(options),
    jsDocParsingMode: ts.JSDocParsingMode.ParseForTypeErrors,
  };
  const program = ts.createProgram(files, { ...options, rootDir: '/' }, host);
  const errors = files.flatMap((file) => ts.getPreEmitDiagnostics(program, program.getSourceFile(file)));
  expect(ts.formatDiagnostics(errors, host)).toBe('');
});

test("a CRD's text becomes comments, and stays there", () => {
  const text = moduleOf(gadgets);
  expect(text).toContain(
    '  /**\n   * When it runs.\n   * @default "*\\/5 * * * *"\n   */\n  schedule?: string;',
  );
  expect(text).toContain('/** @deprecated Use v1 *\\/ instead */\nexport const GadgetV1beta1');
  expect(text).toContain('\\u2028\\u001b[2J\n * Its second line.');
  expect(ts.transpile(text, { removeComments: true })).not.toContain('ran');
});

test('the plain name goes to the version that kubectl prefers, and a shared kind takes its group', () => {
  const versions = ['other', 'v1', 'v3beta2', 'v11alpha1', 'v3beta10', 'v2'];
  expect(kindsIn(moduleOf(crdOf('A', {}, 'example.com', versions))).join(' ')).toBe(
    'A AV1 AV3beta10 AV3beta2 AV11alpha1 AOther',
  );
  expect(kindsIn(moduleOf(gadgets, crdOf('A', {}, 'b.org'), crdOf('A', {}, 'a-z.io')))).toEqual([
    'AAZIo',
    'ABOrg',
    'Gadget',
    'GadgetV1beta1',
  ]);
});

test('a type that a CRD repeats is declared once', () => {
  const text = moduleOf(crdOf('A', { type: 'object', properties: { one: nested(1), two: nested(1) } }));
  expect(text).toContain('  one?: ASpecOne;\n  two?: ASpecOne;\n');
  expect(text).not.toContain('ASpecTwo');
});

test('kinds can be chosen, and a CRD may be given twice only if it is the same', () => {
  const crds = [crdOf('A'), crdOf('B'), crdOf('C'), crdOf('A')].map(parseCrd);
  expect(select(crds, ['cs.example.com', 'a']).map(({ kind }) => kind)).toEqual(['A', 'C']);
  expect(() => select(crds, ['D'])).toThrow('--kinds: D is not among A, B, C');
  expect(() => moduleOf(crdOf('A'), crdOf('A', nested(1)))).toThrow('as.example.com is given twice');
});

const yaml = readFileSync(GADGETS, 'utf8');
test.each([
  ['a bundle saved on Windows', `\uFEFF---\nresources: [a]\n---\n---\n${yaml}---\n`.replaceAll('\n', '\r\n')],
  ['a List', JSON.stringify({ apiVersion: 'v1', kind: 'List', items: [gadgets] }, null, '\t')],
  [
    "the API server's own list",
    JSON.stringify({
      apiVersion: gadgets.apiVersion,
      kind: 'CustomResourceDefinitionList',
      items: [{ ...gadgets, apiVersion: undefined, kind: undefined }],
    }),
  ],
])('%s reads as the plain file', async (_, text) => {
  expect(renderModule(await readCrds(write('variant', text), {}))).toBe(moduleOf(gadgets));
});

const json = (value: object) => () => JSON.stringify(value);
test.each([
  [json({ ...gadgets, apiVersion: 'apiextensions.k8s.io/v1beta1' }), 'must be apiextensions.k8s.io/v1,'],
  [json(crdOf('A', { type: 'text' })), 'CRD as.example.com: v1.spec: type: Invalid option'],
  [json(crdOf('A', { items: { $ref: '#/a' } })), 'v1.spec[]: $ref: a CRD cannot have references'],
  [json(crdOf('A"; run(); "')), 'kind must be a name such as'],
  [json(crdOf('A', nested(100))), 'nested more than 100 levels deep'],
  [() => yaml + yaml, /The key apiVersion is repeated at line \d+/],
  [() => '['.repeat(5e6), 'Nested more than 500 levels deep at line 1'],
  [() => '- '.repeat(5e6), 'Nested more than 500 levels deep at line 1'],
  [() => ' '.repeat(2 ** 25 + 1), 'it is larger than 32 MiB'],
])('bad input %# is refused with its cause', async (text, problem) => {
  await expect(readCrds(write('bad', text()), {})).rejects.toThrow(problem);
});

test('a mistyped file is not looked for in the cluster', async () => {
  await expect(readCrds('cert-manager.crds.yaml', { kubeconfig: '/nonexistent' })).rejects.toThrow(
    'cert-manager.crds.yaml: no such file or directory',
  );
});
