import fc from 'fast-check';
import { expect, test } from 'vitest';
import { stringify } from 'yaml';
import { createClient } from '../../../../infra/kube/client.ts';
import type { ClusterConfig } from '../../../../infra/kube/config.ts';
import { KubeconfigError } from '../../../../infra/kube/errors.ts';
import { kubeconfigOf, selectContext } from '../../../../infra/kube/kubeconfig.ts';
import { parseUntrusted, vetKubeconfig } from '../../../../infra/kube/untrusted-kubeconfig.ts';
import { parseYaml } from '../../../../infra/kube/yaml.ts';
import { AllowList } from '../../../../infra/net/allow-list.ts';
import { accessOf } from '../../../../worker/fleet/registration.ts';
import { awkwardJson, damagedText, damagedValue, SEARCH } from '../../../support/damage.ts';

const SECRET = 'hunter2-s3cr3t';
const exec = {
  apiVersion: 'client.authentication.k8s.io/v1',
  command: 'plugin',
  args: ['a'],
  env: [{ name: 'A', value: SECRET }],
  provideClusterInfo: true,
};
const oidc = { 'idp-issuer-url': 'https://127.0.0.1:1', 'client-id': 'c', 'id-token': SECRET };
const extensions = [{ name: 'client.authentication.k8s.io/exec', extension: { a: 'b' } }];
const samples = [
  { token: SECRET, as: 'someone', 'as-groups': ['g'], 'as-user-extra': { scope: ['a'] } },
  { username: 'u', password: SECRET },
  { exec },
  { 'auth-provider': { name: 'oidc', config: oidc } },
].map((user) => ({
  kind: 'Config',
  'current-context': 'x',
  clusters: [
    {
      name: 'c',
      cluster: {
        server: 'https://127.0.0.1:1',
        'tls-server-name': 'api',
        'proxy-url': 'http://127.0.0.1:2',
        extensions,
      },
    },
  ],
  users: [{ name: 'u', user }],
  contexts: [{ name: 'x', context: { cluster: 'c', user: 'u' } }],
}));
const YAML_WORDS = [
  '\n',
  '\r',
  '\t',
  ' ',
  ': ',
  '- ',
  '? ',
  '#',
  '"',
  "'",
  '[',
  '{',
  '}',
  '|',
  '\n---\n',
  '%YAML 1.1\n---\n',
  '\ufeff',
  '&a ',
  '*a',
  ' &a [*a] #',
  '\n<<: *a\n',
  '!!binary ',
  '!!set ',
  '!!omap ',
  '!x ',
  '%',
  '@',
];
const parts = fc.oneof(
  awkwardJson,
  fc.constantFrom(
    'https://[::1]',
    'https://a:%zz@127.0.0.1',
    'socks5://%ff:b@127.0.0.1',
    'socks5://a b',
    'https://127.0.0.1//',
    'a\0b',
    'a\nb',
    '\ud800',
    'é€',
  ),
  fc.constantFrom({ '\ud800': ['a'] }, { '': ['a'] }, { 'é€ ': ['a'] }, { tokenFile: '/absent' }, { exec }),
);
const yamlValue = fc.constantFrom(
  '&a [*a]',
  '&a {a: *a}',
  '&a {<<: *a}',
  '{<<: 1}',
  '{[a]: b}',
  '{"\\ud800": [a]}',
  '!!set {a}',
  '!!omap [a: b]',
  '!!binary YQ==',
  '!!timestamp 2000-01-01',
  '.nan',
);
const texts = fc.oneof(
  ...samples.flatMap((sample) => [
    damagedValue(sample, parts).map((value) => stringify(value)),
    damagedText(stringify(sample), YAML_WORDS),
    damagedValue(sample, fc.constant('HOLE')).chain((value) =>
      yamlValue.map((node) => stringify(value).replaceAll('HOLE', node)),
    ),
  ]),
);

const guard = new AllowList(['127.0.0.1']);
const READERS = {
  trusted: async (text: string) =>
    selectContext(kubeconfigOf(await parseYaml(text, 'kubeconfig'), '/absent/file')),
  untrusted: async (text: string) => vetKubeconfig(await parseUntrusted(text), { name: 'x', guard }),
};

/** All that is done with a config before its first request. */
async function use(config: ClusterConfig): Promise<ClusterConfig> {
  await accessOf(config);
  await (await createClient(config)).close();
  return config;
}

test.each(['trusted', 'untrusted'] as const)(
  'a damaged %s kubeconfig is usable, or refused with no secret quoted',
  async (trust) => {
    const property = fc.asyncProperty(texts, async (text) => {
      const result = await READERS[trust](text)
        .then(use)
        .catch((error: Error) => error);
      if (result instanceof Error) {
        expect(result).toBeInstanceOf(KubeconfigError);
        expect(result.message).not.toContain(SECRET);
      } else if (trust === 'untrusted') {
        expect(['none', 'token', 'basic']).toContain(result.login.type);
        expect(result).toMatchObject({ server: expect.stringMatching(/^https:/), guard });
      }
    });
    await fc.assert(property, SEARCH);
  },
);

test.each([
  [`${'- '.repeat(20_000)}a`, 'is nested more than 24 deep'],
  ['extensions: &a [*a]', 'expands too far'],
  ['users: [{name: u, user: !!omap [token: a]}]', 'user "u": must be a mapping'],
  [
    JSON.stringify({
      ...samples[0],
      users: [{ name: 'u', user: { as: 'a', 'as-user-extra': { '\ud800': ['a'] } } }],
    }),
    'is not valid Unicode',
  ],
])('what the search has found is refused with its cause (%#)', async (text, cause) => {
  for (const read of Object.values(READERS)) await expect(read(text)).rejects.toThrow(cause);
});

test('a registration full of bad escapes is refused before an error is made for each', async () => {
  await expect(parseUntrusted(`a: "${'\\x'.repeat(60_000)}"`)).rejects.toThrow('more than 2000 backslashes');
});
