import fc from 'fast-check';
import { expect, test } from 'vitest';
import {
  parseImageId,
  parseReference,
  repositoryName,
} from '../../../../functions/vulnerabilities/reference.ts';

const DIGEST = `sha256:${'a'.repeat(64)}`;

test.for([
  ['nginx', { registry: 'docker.io', path: 'library/nginx', tag: 'latest' }],
  ['index.docker.io/nginx:1', { registry: 'docker.io', path: 'library/nginx', tag: '1' }],
  ['team/app:v1.2', { registry: 'docker.io', path: 'team/app', tag: 'v1.2' }],
  ['localhost/app', { registry: 'localhost', path: 'app', tag: 'latest' }],
  [`example.com:5000/a/b@${DIGEST}`, { registry: 'example.com:5000', path: 'a/b', digest: DIGEST }],
  [
    `[2001:db8::1]:5000/a:1@${DIGEST}`,
    { registry: '[2001:db8::1]:5000', path: 'a', tag: '1', digest: DIGEST },
  ],
] as const)('reads %s', ([text, parts]) => expect(parseReference(text)).toEqual(parts));

test.for(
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

test("reads each runtime's imageID", () => {
  const repository = { registry: 'docker.io', path: 'library/nginx' };
  for (const id of [`docker-pullable://nginx@${DIGEST}`, `docker.io/library/nginx@${DIGEST}`]) {
    expect(parseImageId(id)).toEqual({ digest: DIGEST, repository });
  }
  for (const id of [DIGEST, `docker://${DIGEST}`, DIGEST.slice(7)])
    expect(parseImageId(id)).toEqual({ digest: DIGEST });
  for (const id of [undefined, '', 'nginx:1', 'sha256:abc']) expect(parseImageId(id)).toBeUndefined();
});

test.each([
  ["an image's id", 'f'.repeat(64)],
  ['a path that is too long with `library/`', 'a'.repeat(248)],
  ['a host that a URL reads as hexadecimal', '0x7fA/a'],
  ['a host that a URL reads as octal', '010.0.0.1/a'],
  ['a host that a URL reads as a short address', '1:5000/a'],
])('%s is refused', (_, text) => expect(() => parseReference(text)).toThrow('is not an image name'));

test('the limit on a path does not count the host', () => {
  expect(parseReference(`example.com/${'a'.repeat(255)}`).path).toHaveLength(255);
});

test('any text is refused, or has parts that a URL keeps and that read back as the same', () => {
  const tokens = ['a', 'b1', 'A', '0', '0x7f', '.', '/', ':', '-', '_', '@', '?', '\n', 'a'.repeat(124)];
  const part = fc
    .array(fc.constantFrom(...tokens), { minLength: 1, maxLength: 3 })
    .map((some) => some.join(''));
  const text = fc.tuple(
    fc.oneof(
      fc.constantFrom('', 'index.docker.io/', 'localhost:5000/', '[::1]/'),
      part.map((host) => `${host}/`),
    ),
    fc.oneof(fc.constant('a'), part),
    fc.constantFrom('', ':1', `@${DIGEST}`, `:1@${DIGEST}`),
  );
  const property = fc.property(text, (parts) => {
    let reference;
    try {
      reference = parseReference(parts.join(''));
    } catch (error) {
      expect(String(error)).toMatch('is not an image name');
      return;
    }
    const { registry, path, tag, digest } = reference;
    const name = repositoryName(reference);
    const url = new URL(`https://${name}`);
    expect([url.hostname, url.pathname]).toEqual([registry.replace(/:\d+$/, '').toLowerCase(), `/${path}`]);
    expect(parseReference(name + (tag ? `:${tag}` : '') + (digest ? `@${digest}` : ''))).toEqual(reference);
    expect(parseImageId(parts.join(''))).toEqual(digest && { digest, repository: { registry, path } });
  });
  fc.assert(property, { seed: 1, numRuns: 1000 });
});
