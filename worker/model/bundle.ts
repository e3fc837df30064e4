// One version of a deployed function: a gzipped CommonJS script, in an immutable ConfigMap of the system namespace.
//
// The script sets `module.exports.default`, and requires only `longshore`, `longshore/config-audit` and Node's own
// modules. Its first line is a comment with its declarations, from which permissions follow without running it.
//
// A Function names the SHA-256 of the gzipped bytes, and nothing is unpacked before that matches. So whoever can write
// ConfigMaps, but no Function, can run no code.
import { createHash } from 'node:crypto';
import { gunzipSync, gzipSync } from 'node:zlib';
import { ConfigMap } from '../sdk/builtin.ts';
import { shortDigest } from './deployed.ts';

const MIB = 2 ** 20;
/** All that a ConfigMap can hold. */
export const MOST_PACKED_BYTES = MIB;
/** A process runs nothing else while it compiles the script. */
export const MOST_UNPACKED_BYTES = 8 * MIB;

/** On a bundle's ConfigMap, with the name of its Function. */
export const BUNDLE_LABEL = 'longshore.dev/bundle-of';
const KEY = 'function.cjs.gz';
const HEADER = '//longshore ';
/** The byte of a gzip header that names the operating system, and its value for "unknown". */
const [OS_OFFSET, ANY_OS] = [9, 255];

export interface Bundle {
  script: string;
  /** One line of JSON, as manifests/declarations.ts writes it. */
  declarations: string;
}

export interface PackedBundle {
  digest: string;
  bytes: Buffer;
}

/** Throws if the bundle is too large. */
export function packBundle({ script, declarations }: Bundle): PackedBundle {
  // JavaScript ends a comment at these two, which JSON leaves as they are.
  const line = declarations.replaceAll('\u2028', '\\u2028').replaceAll('\u2029', '\\u2029');
  const text = Buffer.from(`${HEADER}${line}\n${script}`);
  checkSize(text.length, MOST_UNPACKED_BYTES, 'uncompressed');
  const bytes = gzipSync(text, { level: 9 });
  bytes[OS_OFFSET] = ANY_OS;
  checkSize(bytes.length, MOST_PACKED_BYTES, 'compressed');
  return { digest: digestOf(bytes), bytes };
}

export function checkSize(bytes: number, most: number, form: 'compressed' | 'uncompressed'): void {
  if (bytes <= most) return;
  throw new Error(
    `the bundle has ${(Math.ceil((bytes / MIB) * 100) / 100).toFixed(2)} MiB ${form}, and the limit is ${most / MIB} MiB. ` +
      'Import less, or put the function into an image with `longshore build`',
  );
}

export function bundleName(digest: string): string {
  return `longshore-bundle-${digest.replace('sha256:', '')}`;
}

export function bundleConfigMap(
  { digest, bytes }: PackedBundle,
  owner: { name: string; namespace: string },
): ConfigMap {
  return ConfigMap.of({
    metadata: {
      name: bundleName(digest),
      namespace: owner.namespace,
      labels: { [BUNDLE_LABEL]: owner.name },
    },
    immutable: true,
    binaryData: { [KEY]: bytes.toString('base64') },
  });
}

/** The bundle that a Function names, from the ConfigMap of `bundleName`, if there is one. Throws unless it is intact. */
export function readBundle(digest: string, configMap: ConfigMap | undefined): Bundle {
  const subject = `the bundle ${shortDigest(digest)}`;
  if (!configMap) throw new Error(`${subject} is missing: there is no ConfigMap ${bundleName(digest)}`);
  const bytes = Buffer.from(configMap.binaryData?.[KEY] ?? '', 'base64');
  if (digestOf(bytes) !== digest) throw new Error(`${subject} does not match its digest`);
  let text: string;
  try {
    text = gunzipSync(bytes, { maxOutputLength: MOST_UNPACKED_BYTES }).toString();
  } catch (cause) {
    const isLarge = (cause as NodeJS.ErrnoException).code === 'ERR_BUFFER_TOO_LARGE';
    const fault = isLarge
      ? `is over the limit of ${MOST_UNPACKED_BYTES / MIB} MiB uncompressed`
      : 'is not gzipped';
    throw new Error(`${subject} ${fault}`, { cause });
  }
  const end = text.indexOf('\n');
  if (!text.startsWith(HEADER) || end < 0) throw new Error(`${subject} was not made by \`longshore deploy\``);
  return { declarations: text.slice(HEADER.length, end), script: text.slice(end + 1) };
}

function digestOf(bytes: Buffer): string {
  return `sha256:${createHash('sha256').update(bytes).digest('hex')}`;
}
