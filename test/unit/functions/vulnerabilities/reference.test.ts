import fc from 'fast-check';
import { expect, test } from 'vitest';
import {
  parseImageId,
  parseReference,
  repositoryName,
} from '../../../../functions/vulnerabilities/reference.ts';

const DIGEST = `sha256:${'a'.repeat(64)}`;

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
