import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { runInNewContext } from 'node:vm';
import { defineAdmission, defineResource, Pod, z } from 'longshore';
import { describe, expect, it, onTestFinished } from 'vitest';
import { versionsInUse } from '../../../worker/manifests/stored-functions.ts';
import { bundleScript } from '../../../worker/tools/build/bundle.ts';
import { planCrd } from '../../../worker/tools/crd-plan.ts';
import { checkFits, rolesOf } from '../../../worker/tools/deploy/installation.ts';
import { afterDeploy, afterPromotion, afterRollback } from '../../../worker/tools/deploy/versions.ts';
import note from '../../support/note-function.ts';

describe('a script', () => {
  function moduleOf(files: Record<string, string>) {
    const root = mkdtempSync(join(tmpdir(), 'deploy-'));
    onTestFinished(() => rmSync(root, { recursive: true }));
    for (const [path, text] of Object.entries(files)) {
      mkdirSync(dirname(join(root, path)), { recursive: true });
      writeFileSync(join(root, path), text);
    }
    return join(root, 'a.ts');
  }

  it('holds its packages, and is the same in any folder and with any line ends', async () => {
    const source =
      "import pad from 'pad';\nexport default async () => [pad, await import('node:os'), `a\nb`];\n";
    const others = {
      'node_modules/pad/index.js': "module.exports = require('./data.json');",
      'node_modules/pad/data.json': '7',
    };
    const script = await bundleScript(moduleOf({ 'a.ts': source, ...others }));
    expect(
      await bundleScript(moduleOf({ 'a.ts': `\uFEFF${source.replaceAll('\n', '\r\n')}`, ...others })),
    ).toBe(script);
    const module: any = {};
    runInNewContext(script, { module, require: (name: string) => ({ name }) });
    expect(await module.exports.default()).toMatchObject([7, { name: 'node:os' }, 'a\nb']);
  });

  it.each([
    ["import 'longshore/testing';", 'cannot import longshore/testing'],
    ["import './fast.node';", 'fast.node has native code'],
    ["import 'missing';", 'Could not resolve "missing"'],
    ["import 'reader';", 'node_modules/reader/index.js uses import.meta, __dirname'],
    ['await 1;', 'a.ts:1: Top-level await'],
    ['import(process.argv[0]);', 'a.ts:1: This "import" expression will not be bundled'],
  ])('cannot have %s', async (source, cause) => {
    const files = {
      'a.ts': source,
      'fast.node': '',
      'node_modules/reader/index.js': 'console.log(__dirname);',
    };
    await expect(bundleScript(moduleOf(files))).rejects.toThrow(cause);
  });
});

describe('the versions of a function', () => {
  const [a, b, c, ...more] = 'abcdef01'.split('').map((digit) => `sha256:${digit.repeat(64)}`);
  const stored = (spec: object, status?: object): any => ({ metadata: { name: 'site' }, spec, status });
  const staging = { matchLabels: { env: 'staging' } };
  const trial = {
    current: b,
    candidate: { digest: c, mode: 'active', clusters: staging },
    history: [a],
  } as any;

  it('keep five earlier ones, each once, and none that failed to load', () => {
    expect(afterDeploy(stored({ current: b, history: more }), a, {}).history).toEqual([
      b,
      ...more.slice(0, 4),
    ]);
    expect(afterDeploy(stored(trial), a, {})).toEqual({ current: a, history: [b] });
    const failed = { versions: [{ digest: b, state: 'Failed' }] };
    expect(afterDeploy(stored(trial, failed), c, {})).toEqual({ current: c, history: [a] });
    expect(() => afterDeploy(stored(trial), b, { observe: true })).toThrow('is the current version already');
  });

  it('are promoted only if they load', () => {
    expect(afterPromotion(stored(trial), undefined)).toEqual({ current: c, history: [b, a] });
    const failed = { versions: [{ digest: c, error: 'it throws' }] };
    expect(() => afterPromotion(stored(trial, failed), undefined)).toThrow('it throws');
    expect(() => afterPromotion(stored({ current: a }), undefined)).toThrow('has no candidate');
  });

  it('are rolled back one by one, the candidate first', () => {
    expect(afterRollback(stored(trial), undefined)).toEqual({ current: b, history: [a] });
    expect(afterRollback(stored(trial), 'aaaaaa')).toEqual({ current: a });
    expect(() => afterRollback(stored(trial), 'cccccc')).toThrow('has no earlier version cccccc');
    expect(() => afterRollback(stored({ candidate: trial.candidate }), undefined)).toThrow(
      'functions remove site',
    );
  });

  it('all have permissions, and the one that writes in a cluster has its CRDs there', () => {
    expect(versionsInUse(trial, { env: 'staging' })).toEqual([c, b, a]);
    expect(versionsInUse(trial, { env: 'live' })).toEqual([b, c, a]);
    expect(versionsInUse({ ...trial, candidate: { digest: c, mode: 'observe' } })).toEqual([b, c, a]);
  });
});

describe('a CRD', () => {
  const resourceOf = (shape: any) =>
    defineResource({ group: 'example.com', version: 'v1', kind: 'Site', spec: z.object(shape) });
  const crdOf = (shape: any) => resourceOf(shape).crd();
  const [a, b] = [z.string(), z.string()];

  it('may gain fields and rules', () => {
    const wanted = crdOf({ a: a.max(3), b });
    expect(planCrd(wanted, crdOf({ a }))).toMatchObject({ crd: wanted, fault: 'outdated' });
  });

  it.each([
    ['v1 spec.b', crdOf({ a }), crdOf({ a, b })],
    [
      'v1 spec.list[].b',
      crdOf({ list: z.array(z.object({ a })) }),
      crdOf({ list: z.array(z.object({ a, b })) }),
    ],
    ['v1 spec.open', crdOf({ open: z.object({ a }) }), crdOf({ open: z.looseObject({ a }) })],
    ['v2', crdOf({ a }), resourceOf({ a }).withVersion({ version: 'v2' }).crd()],
  ])('stays rather than lose %s', (path, wanted, installed) => {
    const message = expect.stringContaining(`would prune ${path} from`);
    const { crd, pruning } = planCrd(wanted, installed);
    expect([crd, pruning]).toEqual([undefined, { message, isConflict: false }]);
    expect(planCrd(wanted, installed, { dropFields: true }).crd).toBe(wanted);
  });

  it('is in conflict with one that renames a field', () => {
    const message = expect.stringMatching(/lacks v1 spec.b, but .* prune v1 spec.a/);
    expect(planCrd(crdOf({ b }), crdOf({ a })).pruning).toEqual({ message, isConflict: true });
  });
});

describe("a chart's accounts", () => {
  const accounts = ['watcher', 'worker', 'gateway'].map((name) => ({
    name,
    roles: [name],
    serves: ['validate'],
  }));
  const installation: any = {
    systemNamespace: 'system',
    serviceAccount: 'longshore',
    accounts,
    namespaces: ['shop'],
  };

  it('each get their own part, within the namespaces', () => {
    const objects: any[] = rolesOf(installation, 'note', [note]);
    expect(objects.map(({ kind, metadata }) => `${kind} ${metadata.namespace}/${metadata.name}`)).toEqual(
      ['watcher', 'worker'].flatMap((name) =>
        ['Role', 'RoleBinding'].map((kind) => `${kind} shop/system:${name}-function:note`),
      ),
    );
    expect(objects[0].rules.map(({ verbs }: any) => verbs.join())).toEqual([
      'get,list,watch',
      'get,list,watch',
    ]);
  });

  it('are given no webhook that their gateway cannot serve', () => {
    checkFits(installation, [defineAdmission({ name: 'pods', for: Pod, validate() {} })]);
    const mutating = defineAdmission({ name: 'pods', for: Pod, mutate() {} });
    expect(() => checkFits(installation, [mutating])).toThrow('does not serve mutate');
  });
});
