import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { checkIsolation, stackControllers } from '../../../../functions/stack/controllers.ts';
import { readSettings } from '../../../../functions/stack/settings.ts';
import { checkSupported } from '../../../../functions/stack/unsupported.ts';
import { rbacOf } from '../../../../worker/manifests/rbac.ts';
import { readExamples } from '../../../support/doc-examples.ts';

const LOCAL = { LONGSHORE_STACK_RUNNER: 'local' };
const check =
  (spec: object, runner = 'pod') =>
  () =>
    checkSupported({ stack: 'dev', ...spec }, runner);

describe('a field that Longshore cannot act on', () => {
  test.each([
    [{ workspaceTemplate: { spec: { stacks: [] } } }, 'spec.workspaceTemplate.spec.stacks is not supported'],
    [{ workspaceTemplate: { image: 'a' } }, 'spec.workspaceTemplate.image is not supported'],
    [
      { workspaceTemplate: { spec: { podTemplate: { spec: { containers: {} } } } } },
      'podTemplate.spec.containers: ',
    ],
    [{ updateTemplate: { spec: { type: 'destroy' } } }, 'spec.updateTemplate.spec.type is not supported'],
    [{ updateTemplate: { spec: { ttlAfterCompleted: '1d' } } }, 'ttlAfterCompleted: must be a duration'],
    [{ workspaceReclaimPolicy: 'Recycle' }, 'spec.workspaceReclaimPolicy must be Retain or Delete'],
    [{ paths: ['infra/*'] }, 'spec.paths is not supported'],
    [{ gitAuth: { githubApp: { appID: {} } } }, 'spec.gitAuth.githubApp is not supported'],
    [{ destroyOnFinalise: true }, 'spec.destroyOnFinalise is not a field'],
    [{ constructor: 1 }, 'spec.constructor is not a field'],
    [{ prerequisites: [{ name: 'a', namespace: 'b' }] }, 'spec.prerequisites[0].namespace is not a field'],
    [{ envRefs: { A: { type: 'Secret', vault: {} } } }, 'spec.envRefs[A].vault is not a field'],
  ])('%j stalls by name', (spec, message) => {
    expect(check(spec)).toThrow(message);
  });

  test('what shapes a pod stalls under the local runner alone', () => {
    const spec = { serviceAccountName: 'b', workspaceTemplate: { spec: { image: 'a' } } };
    expect(check(spec)).not.toThrow();
    expect(check(spec, 'local')).toThrow(/spec.serviceAccountName .*=local.*; spec.workspaceTemplate /);
  });

  test('what asks for nothing passes, as does any configuration', () => {
    const unused = {
      serviceAccountName: '',
      paths: [],
      workspaceTemplate: {},
      workspaceReclaimPolicy: 'Delete',
    };
    expect(check({ ...unused, config: { any: { deep: [{ json: null }] } } }, 'local')).not.toThrow();
  });

  test("a null in a template counts as not given, as the operator's CRD has it", () => {
    const workspaceTemplate = { spec: { image: null, resources: null, podTemplate: { spec: null } } };
    expect(check({ workspaceTemplate, updateTemplate: { spec: null } })).not.toThrow();
  });

  test.each(['stack', 'stack-pods'])('the Stacks of %s.md pass', async (page) => {
    const stacks = (await readExamples(new URL(`../../../../docs/functions/${page}.md`, import.meta.url)))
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

  test('the pod runner shares workers in a whole fleet, and says what it lacks or would ignore', async () => {
    const controllersWith = (env) => stackControllers(readSettings(env));
    const setup = { works: true, namespaces: undefined, fleet: true };
    const controllers = controllersWith({ LONGSHORE_STACK_RUNNER_IMAGE: 'longshore:tools' });
    expect(controllers.map(({ dedicated }) => Boolean(dedicated))).toEqual([false, false, false]);
    await controllers[0].checkSetup(setup);
    await expect(controllersWith({})[0].checkSetup(setup)).rejects.toThrow(
      'LONGSHORE_STACK_RUNNER_IMAGE must name',
    );
    await expect(controllersWith(LOCAL)[0].checkSetup(setup)).rejects.toThrow('several clusters');
    expect(() => readSettings({ LONGSHORE_STACK_PASS_ENV: 'A' })).toThrow(
      'needs LONGSHORE_STACK_RUNNER=local',
    );
  });

  test('one namespace needs none', () => {
    expect(() => checkIsolation({ namespaces: ['a'], fleet: false }, readSettings({}))).not.toThrow();
  });

  test.each([
    'LONGSHORE_STACK_RUNNER',
    'LONGSHORE_STACK_TIMEOUT',
    'LONGSHORE_STACK_CONCURRENCY',
    'INSECURE_NO_NAMESPACE_ISOLATION',
  ])('a wrong %s is named', (name) =>
    expect(() => readSettings({ [name]: 'lots' })).toThrow(`${name} must be`),
  );
});

test('the local runner can create nothing but Events, and delete nothing', () => {
  const controllers = stackControllers(readSettings(LOCAL));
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
