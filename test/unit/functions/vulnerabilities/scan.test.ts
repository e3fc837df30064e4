import { Readable } from 'node:stream';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { retryDelay, timeLeft } from '../../../../functions/vulnerabilities/freshness.ts';
import { entriesOf, loginsFor } from '../../../../functions/vulnerabilities/keyring.ts';
import { parseImageId, parseReference } from '../../../../functions/vulnerabilities/reference.ts';
import { readSettings } from '../../../../functions/vulnerabilities/settings.ts';
import { splitJson } from '../../../../functions/vulnerabilities/split-json.ts';
import { targetsOf } from '../../../../functions/vulnerabilities/targets.ts';

const digestOf = (letter: string) => `sha256:${letter.repeat(64)}`;
const [A, B] = [digestOf('a'), digestOf('b')];

describe('image names', () => {
  it.for([
    ['nginx', { registry: 'docker.io', path: 'library/nginx', tag: 'latest' }],
    ['index.docker.io/nginx:1', { registry: 'docker.io', path: 'library/nginx', tag: '1' }],
    ['team/app:v1.2', { registry: 'docker.io', path: 'team/app', tag: 'v1.2' }],
    ['localhost/app', { registry: 'localhost', path: 'app', tag: 'latest' }],
    [`example.com:5000/a/b@${A}`, { registry: 'example.com:5000', path: 'a/b', digest: A }],
    [`[2001:db8::1]:5000/a:1@${A}`, { registry: '[2001:db8::1]:5000', path: 'a', tag: '1', digest: A }],
  ] as const)('reads %s', ([text, parts]) => expect(parseReference(text)).toEqual(parts));

  it.for(
    [
      '',
      '--help',
      '-v',
      '/image.tar',
      './image',
      'a/../b',
      'unix:///a',
      'u:p@example.com/a',
      'a b',
      'a\n',
      'a:',
      'a@',
      'example.com/a?b',
      'example.com:99999/a',
      'a'.repeat(1e5),
    ].map((text) => [text.slice(0, 30), text]),
  )('refuses %j', ([, text]) => expect(() => parseReference(text!)).toThrow('is not an image name'));

  it("reads each runtime's imageID", () => {
    const repository = { registry: 'docker.io', path: 'library/nginx' };
    for (const id of [`docker-pullable://nginx@${A}`, `docker.io/library/nginx@${A}`]) {
      expect(parseImageId(id)).toEqual({ digest: A, repository });
    }
    for (const id of [A, `docker://${A}`, A.slice(7)]) expect(parseImageId(id)).toEqual({ digest: A });
    for (const id of [undefined, '', 'nginx:1', 'sha256:abc']) expect(parseImageId(id)).toBeUndefined();
  });
});

describe('pull secrets', () => {
  const secret = (text: string): any => ({
    type: 'kubernetes.io/dockerconfigjson',
    data: { '.dockerconfigjson': Buffer.from(text).toString('base64') },
  });
  const matching = (addresses: string[], image: string) => {
    const auths = Object.fromEntries(addresses.map((username) => [username, { username, password: 'p' }]));
    return loginsFor(entriesOf(secret(JSON.stringify({ auths })))!, parseReference(image)).map(
      (login) => login.username,
    );
  };

  it.for([
    ['example.com', 'example.com/a', true],
    ['https://example.com/v2/', 'example.com/a', true],
    ['http://example.com/v1/team', 'example.com/team/a', true],
    ['example.com/team', 'example.com/teams/a', true],
    ['example.com/team', 'example.com/other/a', false],
    ['example.com', 'example.com:5000/a', false],
    ['example.com:443', 'example.com/a', false],
    ['*.example.com:5000', 'eu.example.com:5000/a', true],
    ['e*-*1.example.*', 'eu-west1.example.org/a', true],
    ['*.example.com', 'example.com/a', false],
    ['*.example.com', 'a.eu.example.com/a', false],
    ['ab*ba.com', 'aba.com/a', false],
    ['example.com', 'example.com.example.org/a', false],
    ['https://index.docker.io/v1/', 'nginx', true],
    ['docker.io/library', 'nginx', true],
    ['registry-1.docker.io', 'nginx', false],
    ['index.docker.io', 'example.com/a', false],
  ] as const)('%s for %s: %s', ([address, image, matches]) =>
    expect(matching([address], image)).toEqual(matches ? [address] : []),
  );

  it("tries the most specific first, and Docker Hub's old name only if nothing else matches", () => {
    const addresses = ['*.com', 'example.com/team', 'example.com'];
    expect(matching(addresses, 'example.com/team/a')).toEqual(['example.com/team', 'example.com', '*.com']);
    expect(matching(['index.docker.io', 'docker.io'], 'nginx')).toEqual(['docker.io']);
  });

  it('prefers `auth`, and reads a file with a BOM, CRLF and capitals', () => {
    const text = `\uFEFF{\r\n"Auths": {"example.com": {"Username": "x", "auth": "${btoa('me:a:b')}"}}}\r\n`;
    expect(entriesOf(secret(text))).toMatchObject([{ login: { username: 'me', password: 'a:b' } }]);
    expect(entriesOf(secret('{"auths": oops'))).toBeUndefined();
    expect(entriesOf({ ...secret(text), type: 'Opaque' })).toBeUndefined();
  });
});

describe('what to scan', () => {
  const template = { containers: [{ name: 'app', image: 'app:2' }] };
  const pod = (image: string, imageID: string, phase = 'Running'): any => ({
    spec: { containers: [{ name: 'app', image }] },
    status: { phase, containerStatuses: [{ name: 'app', imageID }] },
  });
  const chosen = (pods: any[], reported: string[] = []) =>
    targetsOf(template, pods, () => reported).map(({ image, running }) => [image, running?.digest])[0];

  it("takes the newest Pod's digest, and stays with the reported one while it runs", () => {
    const pods = [pod('app:2', A), pod('app:2', B), pod('app:2', '')];
    expect(chosen(pods)).toEqual(['app:2', B]);
    expect(chosen(pods, [A])).toEqual(['app:2', A]);
    expect(chosen([pod('app:2', A, 'Succeeded'), pod('app:2', B, 'Succeeded')], [A])).toEqual(['app:2', B]);
  });

  it('takes an image other than the declared one only from Pods that run, and only if all have it', () => {
    expect(chosen([pod('mirror/app:2', A)])).toEqual(['mirror/app:2', A]);
    expect(chosen([pod('app:1', A), pod('app:2', B)], [A])).toEqual(['app:2', B]);
    expect(chosen([pod('app:1', A, 'Succeeded')])).toEqual(['app:2', undefined]);
  });
});

it('lets a report stand by its age and database', () => {
  const report: any = {
    metadata: { annotations: { 'longshore.dev/database': '2' } },
    report: { updateTimestamp: new Date(1e6).toISOString() },
  };
  const left = ['1', '2', undefined, '3'].map((database) => timeLeft(report, database, 100, 1e6 + 40));
  expect(left).toEqual([160, 60, 60, 0]);
  expect([timeLeft(report, '2', 100, 1e6 + 101), timeLeft(report, '2', 100, 0)]).toEqual([0, 0]);
  const delays = [0, 400_000, 1e9].map((now) => retryDelay(new Date(0).toISOString(), 30_000, now));
  expect(delays).toEqual([30_000, 100_000, 600_000]);
});

it('parses any JSON in pieces, wherever its chunks end', async () => {
  const property = fc.asyncProperty(
    fc.array(fc.jsonValue()),
    fc.integer({ min: 1, max: 9 }),
    async (values, size) => {
      const text = JSON.stringify({ items: values.map((value) => ({ value, text: '\\"}]' })) });
      const chunks = Readable.from(text.match(new RegExp(`.{1,${size}}`, 'gs'))!);
      const { outline, pieces } = await splitJson(chunks, 3, (piece) => piece);
      expect((outline as any).items.map((position: number) => pieces[position])).toEqual(
        JSON.parse(text).items,
      );
    },
  );
  await fc.assert(property, { seed: 7 });
  await expect(splitJson(Readable.from(['{"items":[{"a":']), 3, String)).rejects.toThrow(SyntaxError);
});

it("prefers its own settings to the operators', and names a wrong one without its password", () => {
  const env = { OPERATOR_SCANNER_REPORT_TTL: '2h', OPERATOR_VULNERABILITY_SCANNER_ENABLED: 'false' };
  expect(readSettings(env)).toMatchObject({ ttl: 7_200_000, enabled: false, concurrency: 10 });
  expect(readSettings({ ...env, LONGSHORE_VULNERABILITIES_REPORT_TTL: '1h' }).ttl).toBe(3_600_000);
  for (const name of ['LONGSHORE_TRIVY_SERVER', 'LONGSHORE_VULNERABILITIES_HTTP_REGISTRIES']) {
    expect(() => readSettings({ [name]: 'https://me:hunter2@example.com' })).toThrow(
      new RegExp(`^${name} (?!.*hunter2)`),
    );
  }
  expect(() => readSettings({ LONGSHORE_VULNERABILITIES_MAX_REPORT_BYTES: '2000000' })).toThrow(
    'must be from',
  );
});
