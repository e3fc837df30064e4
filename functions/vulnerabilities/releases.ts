// Which releases of distributions a Trivy database knows. For any other, Trivy finds nothing and does not say why.
import { type FileHandle, open } from 'node:fs/promises';
import { join } from 'node:path';

/**
 * By Trivy's name for a distribution: how its buckets' names start, and how many numbers of a version follow. Red Hat's
 * advisories and those of rolling distributions are not filed by release.
 */
const BUCKETS = new Map<string, [prefix: string, numbers: number]>([
  ['alma', ['alma', 1]],
  ['alpine', ['alpine', 2]],
  ['amazon', ['amazon linux', 1]],
  ['azurelinux', ['Azure Linux', 2]],
  ['cbl-mariner', ['CBL-Mariner', 2]],
  ['debian', ['debian', 1]],
  ['opensuse-leap', ['openSUSE Leap', 2]],
  ['oracle', ['Oracle Linux', 1]],
  ['photon', ['Photon OS', 2]],
  ['rocky', ['rocky', 1]],
  ['slem', ['SUSE Linux Enterprise Micro', 2]],
  ['sles', ['SUSE Linux Enterprise', 2]],
  ['ubuntu', ['ubuntu', 2]],
]);

/** `directory` is the `db` folder of a Trivy cache. */
export async function lacksRelease(directory: string, family: string, version: string): Promise<boolean> {
  const [prefix, numbers] = BUCKETS.get(family) ?? [];
  if (!prefix) return false;
  // Alpine's edge calls itself an alpha of the next release.
  const release = version.includes('_alpha')
    ? 'edge'
    : (/^[\d.]+/.exec(version)?.[0].split('.', numbers).join('.') ?? version);
  const file = await open(join(directory, 'trivy.db'));
  try {
    return !(await bucketsIn(file)).includes(`${prefix} ${release}`);
  } finally {
    await file.close();
  }
}

/** The size of a page's header, and of each element after it. */
const SLOT = 16;
const BRANCH_FLAG = 1;

/** The top-level buckets of a bbolt file: the keys of the B+ tree that the newer of its two meta pages points to. */
async function bucketsIn(file: FileHandle): Promise<string[]> {
  const read = async (position: number, length: number): Promise<Buffer> =>
    (await file.read(Buffer.alloc(length), 0, length, position)).buffer;
  const metaAt = async (position: number): Promise<{ pageSize: number; root: bigint; txid: bigint }> => {
    const meta = await read(position + SLOT, 56);
    return { pageSize: meta.readUInt32LE(8), root: meta.readBigUInt64LE(16), txid: meta.readBigUInt64LE(48) };
  };
  const first = await metaAt(0);
  const second = await metaAt(first.pageSize);
  const { pageSize, root } = second.txid > first.txid ? second : first;

  async function keysUnder(id: bigint): Promise<string[]> {
    const position = Number(id) * pageSize;
    const header = await read(position, SLOT);
    const [flags, count, overflow] = [
      header.readUInt16LE(8),
      header.readUInt16LE(10),
      header.readUInt32LE(12),
    ];
    const page = await read(position, (overflow + 1) * pageSize);
    const elements = Array.from({ length: count }, (_, index) => page.subarray((index + 1) * SLOT));
    if (flags & BRANCH_FLAG)
      return (await Promise.all(elements.map((element) => keysUnder(element.readBigUInt64LE(8))))).flat();
    return elements.map((element) => {
      const [offset, length] = [element.readUInt32LE(4), element.readUInt32LE(8)];
      return element.toString('utf8', offset, offset + length);
    });
  }
  return keysUnder(root);
}
