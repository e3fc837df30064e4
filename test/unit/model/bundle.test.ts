import { createHash, randomBytes } from 'node:crypto';
import { gzipSync } from 'node:zlib';
import { describe, expect, it } from 'vitest';
import {
  bundleConfigMap,
  MOST_UNPACKED_BYTES,
  packBundle,
  readBundle,
} from '../../../worker/model/bundle.ts';

const owner = { name: 'site', namespace: 'system' };
const stored = (bytes: Buffer) => {
  const digest = `sha256:${createHash('sha256').update(bytes).digest('hex')}`;
  return [digest, bundleConfigMap({ digest, bytes }, owner)] as const;
};

describe('a bundle', () => {
  it('comes back as it was packed', () => {
    const packed = packBundle({ script: 'one\ntwo', declarations: JSON.stringify('a\u2028b') });
    const { script, declarations } = readBundle(packed.digest, bundleConfigMap(packed, owner));
    expect([script, JSON.parse(declarations)]).toEqual(['one\ntwo', 'a\u2028b']);
    expect(declarations).not.toContain('\u2028');
  });

  it('is refused past either limit', () => {
    const pack = (script: string) => () => packBundle({ script, declarations: '{}' });
    expect(pack(' '.repeat(MOST_UNPACKED_BYTES))).toThrow('8.01 MiB uncompressed, and the limit is 8 MiB');
    expect(pack(randomBytes(2 ** 20).toString('base64'))).toThrow('MiB compressed, and the limit is 1 MiB');
    expect(() => readBundle(...stored(gzipSync(' '.repeat(MOST_UNPACKED_BYTES + 1))))).toThrow(
      'over the limit',
    );
  });

  it('is refused if it is missing, replaced or of another format', () => {
    const [one, two] = ['one', 'two'].map((script) => packBundle({ script, declarations: '{}' }));
    expect(() => readBundle(one.digest, undefined)).toThrow('is missing');
    expect(() => readBundle(one.digest, bundleConfigMap(two, owner))).toThrow('does not match its digest');
    expect(() => readBundle(...stored(Buffer.from('plain')))).toThrow('is not gzipped');
    expect(() => readBundle(...stored(gzipSync('plain\n')))).toThrow('was not made by');
  });
});
