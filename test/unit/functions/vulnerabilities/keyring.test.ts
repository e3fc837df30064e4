import { describe, expect, it } from 'vitest';
import { entriesOf, loginsFor } from '../../../../functions/vulnerabilities/keyring.ts';
import { parseReference } from '../../../../functions/vulnerabilities/reference.ts';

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
