import { gzipSync } from 'node:zlib';
import { Header, type HeaderData } from 'tar';

export type Entry = HeaderData & { text?: string };

/** A tar archive whose headers say whatever the test wants. */
export function tarOf(entries: Entry[]): Buffer {
  const blocks = entries.flatMap(({ text = '', ...fields }) => {
    const header = new Header({ type: 'File', mode: 0o644, size: Buffer.byteLength(text), ...fields });
    header.encode();
    return [header.block!, Buffer.from(text), Buffer.alloc((512 - (Buffer.byteLength(text) % 512)) % 512)];
  });
  return Buffer.concat([...blocks, Buffer.alloc(1024)]);
}

export const archiveOf = (entries: Entry[]): Buffer => gzipSync(tarOf(entries));
