import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import {
  checkIsolation,
  programController,
  stackController,
} from '../../../../functions/stack/controllers.ts';
import { readSettings } from '../../../../functions/stack/settings.ts';
import { checkSupported } from '../../../../functions/stack/unsupported.ts';
import { rbacOf } from '../../../../worker/manifests/rbac.ts';
import { readExamples } from '../../../support/doc-examples.ts';

const PAGE = new URL('../../../../docs/functions/stack.md', import.meta.url);
const check = (spec: object) => () => checkSupported({ stack: 'dev', ...spec });

describe('a field that Longshore cannot act on', () => {
  test.each([
    [{ serviceAccountName: 'pulumi' }, 'spec.serviceAccountName is not supported'],
    [{ workspaceTemplate: { spec: {} } }, 'spec.workspaceTemplate is not supported'],
    [{ updateTemplate: { spec: {} } }, 'spec.updateTemplate is not supported'],
    [{ workspaceReclaimPolicy: 'Retain' }, 'spec.workspaceReclaimPolicy is not supported'],
    [{ paths: ['infra/*'] }, 'spec.paths is not supported'],
    [{ gitAuth: { githubApp: { appID: {} } } }, 'spec.gitAuth.githubApp is not supported'],
    [{ destroyOnFinalise: true }, 'spec.destroyOnFinalise is not a field'],
    [{ constructor: 1 }, 'spec.constructor is not a field'],
    [{ prerequisites: [{ name: 'a', namespace: 'b' }] }, 'spec.prerequisites[0].namespace is not a field'],
    [{ envRefs: { A: { type: 'Secret', vault: {} } } }, 'spec.envRefs[A].vault is not a field'],
    [{ paths: ['a'], serviceAccountName: 'b' }, /spec.paths .*; spec.serviceAccountName /],
  ])('%j stalls by name', (spec, message) => {
    expect(check(spec)).toThrow(message);
  });

  test('what asks for nothing passes, as does any configuration', () => {
    const unused = {
      serviceAccountName: '',
      paths: [],
      workspaceTemplate: {},
      workspaceReclaimPolicy: 'Delete',
    };
    expect(check({ ...unused, config: { any: { deep: [{ json: null }] } } })).not.toThrow();
  });

  test("the manual's Stacks pass", async () => {
    const stacks = (await readExamples(PAGE))
      .map(({ code }) => parse(code))
      .filter(({ kind }) => kind === 'Stack');
    expect(stacks).not.toEqual([]);
    for (const { spec } of stacks) expect(check(spec)).not.toThrow();
  });
});

describe('settings', () => {
  test.each([
    [{ namespaces: undefined, fleet: false }, 'every namespace'],
    [{ namespaces: ['a', 'b'], fleet: false }, 'several namespaces'],
    [{ namespaces: ['a'], fleet: true }, 'several clusters'],
  ])('%j needs the opt-in', (reach, message) => {
    expect(() => checkIsolation(reach, readSettings({}))).toThrow(message);
    expect(() => checkIsolation(reach, readSettings({ INSECURE_NO_NAMESPACE_ISOLATION: 'false' }))).toThrow(
      message,
    );
    expect(() => checkIsolation(reach, readSettings({ INSECURE_NO_NAMESPACE_ISOLATION: '1' }))).not.toThrow();
  });

  test('one namespace needs none', () => {
    expect(() => checkIsolation({ namespaces: ['a'], fleet: false }, readSettings({}))).not.toThrow();
  });

  test.each(['LONGSHORE_STACK_TIMEOUT', 'LONGSHORE_STACK_CONCURRENCY', 'INSECURE_NO_NAMESPACE_ISOLATION'])(
    'a wrong %s is named',
    (name) => expect(() => readSettings({ [name]: 'lots' })).toThrow(`${name} must be`),
  );
});

test('the function can create nothing but Events, and delete nothing', () => {
  const controllers = [stackController(readSettings({})), programController];
  const options = { namespaces: ['infra'], systemNamespace: 'longshore-system', serviceAccount: 'stack' };
  const roles: any[] = rbacOf(controllers, options).filter(({ kind }) => kind.endsWith('Role'));
  const allowed = (verb: string) =>
    roles
      .flatMap(({ rules }) => rules)
      .flatMap(({ verbs, resources }) => (verbs.includes(verb) ? resources : []));
  expect(allowed('create')).toEqual(['events']);
  expect(allowed('delete')).toEqual([]);
  expect(allowed('patch').sort()).toEqual(['programs/status', 'stacks', 'stacks/status']);
});
