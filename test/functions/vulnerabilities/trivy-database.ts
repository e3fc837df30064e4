// A small vulnerability database in Trivy's format, which is a bbolt file of JSON values.
import { mkdir, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';

export interface Advisory {
  id: string;
  /** An Alpine 3.19 package, or with `npm` a Node.js one. */
  name: string;
  npm?: boolean;
  fixed: string;
  severity: string;
  title?: string;
}

type Bucket = Map<string, Bucket | string>;

const PAGE = 4096;
const HEADER = 16;
const [BRANCH, LEAF, META, FREELIST] = [0x01, 0x02, 0x04, 0x10];

/** The files of Trivy's `db` folder. */
export function databaseFiles(advisories: Advisory[], updatedAt: string, nextUpdate = updatedAt) {
  const root: Bucket = new Map();
  function put(path: string[], key: string, value: object) {
    let bucket = root;
    for (const name of path) bucket = (bucket.get(name) ?? bucket.set(name, new Map()).get(name)) as Bucket;
    bucket.set(key, JSON.stringify(value));
  }
  for (const { id, name, npm, fixed, severity, title = `A flaw in ${name}` } of advisories) {
    const versions = { VulnerableVersions: [`<${fixed}`], PatchedVersions: [fixed] };
    if (npm) put(['npm::GitHub Security Advisory npm', name], id, versions);
    else put(['alpine 3.19', name], id, { FixedVersion: fixed });
    put(['vulnerability'], id, {
      Title: title,
      Description: `What ${id} is about. `.repeat(20),
      Severity: severity,
      CVSS: { nvd: { V3Score: 7.5 } },
      PublishedDate: '2024-01-02T00:00:00Z',
      LastModifiedDate: '2024-03-04T00:00:00Z',
    });
  }
  const metadata = { Version: 2, UpdatedAt: updatedAt, NextUpdate: nextUpdate, DownloadedAt: updatedAt };
  return { 'trivy.db': boltFile(root), 'metadata.json': JSON.stringify(metadata) };
}

/** Replaces the database in a Trivy cache directory, the version last. */
export async function writeDatabase(cache: string, advisories: Advisory[], updatedAt: string): Promise<void> {
  await mkdir(join(cache, 'db'), { recursive: true });
  for (const [name, content] of Object.entries(databaseFiles(advisories, updatedAt))) {
    await writeFile(join(cache, name), content);
    await rename(join(cache, name), join(cache, 'db', name));
  }
}

function page(id: number, flags: number, count: number, ...body: Buffer[]): Buffer {
  const content = Buffer.concat(body);
  const length = Math.ceil((HEADER + content.length) / PAGE);
  const bytes = Buffer.alloc(length * PAGE);
  bytes.writeBigUInt64LE(BigInt(id));
  bytes.writeUInt16LE(flags, 8);
  bytes.writeUInt16LE(count, 10);
  bytes.writeUInt32LE(length - 1, 12);
  content.copy(bytes, HEADER);
  return bytes;
}

const uint32s = (...values: number[]) => Buffer.from(new Uint32Array(values).buffer);
const uint64s = (...values: (number | bigint)[]) =>
  Buffer.from(new BigUint64Array(values.map(BigInt)).buffer);

/** Two meta pages, an empty free list, and one leaf for each bucket, however long. The root branches, as a real one does. */
function boltFile(root: Bucket): Buffer {
  const leaves: Buffer[] = [];
  let nextPage = 3;
  function writeLeaf(bucket: Bucket): number {
    const keys = [...bucket.keys()].sort();
    const [elements, data]: [Buffer[], Buffer[]] = [[], []];
    let offset = keys.length * 16;
    for (const [position, name] of keys.entries()) {
      const item = bucket.get(name)!;
      const key = Buffer.from(name);
      const value = typeof item === 'string' ? Buffer.from(item) : uint64s(writeLeaf(item), 0);
      elements.push(
        uint32s(typeof item === 'string' ? 0 : 1, offset - position * 16, key.length, value.length),
      );
      data.push(key, value);
      offset += key.length + value.length;
    }
    const id = nextPage;
    leaves.push(page(id, LEAF, keys.length, Buffer.concat(elements), Buffer.concat(data)));
    nextPage += leaves.at(-1)!.length / PAGE;
    return id;
  }
  const names = [...root.keys()].sort();
  const children = names.map((name, position) => {
    const offset = (names.length - position) * 16 + names.slice(0, position).join('').length;
    return Buffer.concat([
      uint32s(offset, name.length),
      uint64s(writeLeaf(new Map([[name, root.get(name)!]]))),
    ]);
  });
  const rootPage = nextPage++;
  leaves.push(page(rootPage, BRANCH, names.length, ...children, Buffer.from(names.join(''))));
  const metas = [0, 1].map((id) => {
    const fields = Buffer.concat([uint32s(0xed0cdaed, 2, PAGE, 0), uint64s(rootPage, 0, 2, nextPage, id)]);
    return page(id, META, 0, fields, uint64s(fnv1a(fields)));
  });
  return Buffer.concat([...metas, page(2, FREELIST, 0), ...leaves]);
}

function fnv1a(bytes: Buffer): bigint {
  let hash = 0xcbf29ce484222325n;
  for (const byte of bytes) hash = BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
  return hash;
}
