import { ConfigMap, Secret } from 'longshore';
import { beforeAll, expect, test } from 'vitest';
import { resolveInputs } from '../../../../functions/stack/inputs/index.ts';
import { literal, NAMESPACE, problemOf, type Rig, secretRef, stackOf } from './rig.ts';

export function inputCases(rig: Rig) {
  const inputsOf = (spec: object) => rig.run((ctx) => resolveInputs(stackOf(spec), ctx));
  const metadata = (name: string) => ({ name, namespace: NAMESPACE });
  const fromMap = (key: string, json?: boolean) => ({ name: 'settings', key, json });

  beforeAll(async () => {
    const data = {
      json: '\uFEFF{\r\n  "sizes": [1, 2]\r\n}\r\n',
      text: '007',
      empty: '',
      huge: '{"id": 12345678901234567890}',
      deep: '['.repeat(100_000) + ']'.repeat(100_000),
    };
    const binaryData = { binary: btoa('as bytes') };
    await rig.admin.apply(ConfigMap.of({ metadata: metadata('settings'), data, binaryData }));
    await rig.admin.apply(ConfigMap.of({ metadata: metadata('variables'), data: { A: 'map', B: 'map' } }));
    await rig.secret('variables', { B: 'secret b', C: 'secret c', 'ca.crt': 'certificate' });
    await rig.secret('values', {
      accessToken: 'pul-123\n',
      exact: ' é\r\n',
      empty: '',
      long: 'x'.repeat(131_072),
    });
    await rig.secret('theirs', { key: 'their secret' }, 'other');
    await rig.admin.apply(
      Secret.of({ metadata: metadata('bytes'), data: { latin: btoa('\xe9'), nul: btoa('a\0') } }),
    );
  });

  test('gives configuration as it was written, and a reference wins', async () => {
    const { config, secrets } = await inputsOf({
      config: { 'aws:region': 'eu-west-1', tags: { on: true }, text: 'loses' },
      configRef: {
        json: fromMap('json', true),
        text: fromMap('text'),
        empty: fromMap('empty'),
        binary: fromMap('binary'),
      },
      secrets: { old: 'inline', exact: 'loses' },
      secretsRef: {
        exact: secretRef('values', 'exact', NAMESPACE),
        empty: secretRef('values', 'empty'),
        typed: literal(''),
      },
    });
    expect(config).toEqual({
      'aws:region': 'eu-west-1',
      tags: { on: true },
      json: { sizes: [1, 2] },
      text: '007',
      empty: '',
      binary: 'as bytes',
    });
    expect(secrets).toEqual({ old: 'inline', exact: ' é\r\n', empty: '', typed: '' });
  });

  test('merges the variables, marks those from Secrets, and warns of keys that it skips', async () => {
    const events: object[] = [];
    const stack = stackOf({
      envs: ['variables'],
      envSecrets: ['variables'],
      accessTokenSecret: 'values',
      envRefs: { C: literal('literal'), D: secretRef('values', 'exact'), E: secretRef('values', 'empty') },
    });
    const { env, sensitive } = await rig.run(({ get }) =>
      resolveInputs(stack, { get, event: (event) => events.push(event) }),
    );
    expect(env).toEqual({
      A: 'map',
      B: 'secret b',
      C: 'literal',
      D: ' é\r\n',
      E: '',
      PULUMI_ACCESS_TOKEN: 'pul-123',
    });
    expect(sensitive).toEqual(['secret b', 'pul-123', ' é\r\n']);
    expect(events).toMatchObject([
      { reason: 'VariablesSkipped', message: expect.stringMatching(/: ca\.crt$/) },
    ]);
  });

  test('reads no Secret of another namespace, though the worker may', async () => {
    const theirs = secretRef('theirs', 'key', 'other');
    const git = { projectRepo: 'http://127.0.0.1:1/site', branch: 'main', gitAuth: { accessToken: theirs } };
    for (const work of [
      () => inputsOf({ envRefs: { A: theirs } }),
      () => inputsOf({ secretsRef: { a: theirs } }),
      () => rig.revision(git),
    ]) {
      expect(await problemOf(work(), 'CrossNamespaceRefForbidden')).toContain(
        ".secret.namespace must be the Stack's own",
      );
    }
  });

  test.each([
    [
      { envRefs: { A: { type: 'Env', env: { name: 'A' } } } },
      'spec.envRefs.A.type must be Secret or Literal: Env',
    ],
    [{ secretsRef: { a: { type: 'FS', filesystem: { path: 'a' } } } }, 'spec.secretsRef.a.type must be'],
    [{ envRefs: { A: { type: 'Secret' } } }, 'spec.envRefs.A.secret is missing'],
    [{ envRefs: { A: { ...literal('a'), type: 'Secret' } } }, 'spec.envRefs.A.literal does not go with'],
    [{ envSecrets: ['other/theirs'] }, 'spec.envSecrets[0] is not a valid name'],
    [{ config: { ids: [2 ** 63] } }, 'spec.config.ids has a number too large'],
  ])('stalls for %j', async (spec, message) => {
    expect(await problemOf(inputsOf(spec), 'SpecInvalid')).toContain(message);
  });

  test.each([
    [
      { secretsRef: { a: secretRef('theirs', 'key') } },
      'spec.secretsRef.a.secret: Secret theirs does not exist',
    ],
    [{ secretsRef: { a: secretRef('values', 'constructor') } }, 'Secret values has no key "constructor"'],
    [{ secretsRef: { a: secretRef('bytes', 'latin') } }, 'is not UTF-8 text'],
    [{ envRefs: { A: secretRef('bytes', 'nul') } }, 'the variable A cannot hold a NUL'],
    [{ envRefs: { A: secretRef('values', 'long') } }, 'must be under 128 KiB'],
    [{ envs: ['absent'] }, 'spec.envs[0]: ConfigMap absent does not exist'],
    [{ configRef: { a: fromMap('text', true) } }, 'the key text of ConfigMap settings is not JSON'],
    [{ configRef: { a: fromMap('huge', true) } }, 'write it as a string'],
    [{ configRef: { a: fromMap('deep', true) } }, 'is nested more than 64 deep'],
  ])('stalls and tries again for %j', async (spec, message) => {
    expect(await problemOf(inputsOf(spec), 'SpecInvalid', true)).toContain(message);
  });
}
