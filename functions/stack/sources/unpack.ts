import { createReadStream } from 'node:fs';
import { open, rm } from 'node:fs/promises';
import { pipeline } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { messageOf } from 'longshore';
import type { ReadEntry } from 'tar';
import { StackProblem, unavailable } from '../problem.ts';
import { fileCounter, tooLarge } from './limits.ts';
import type { SourceSettings } from './types.ts';

type Limits = Pick<SourceSettings, 'maxBytes' | 'maxFiles'>;

const PLAIN_TYPES = ['File', 'OldFile', 'ContiguousFile', 'Directory'];
const MAX_DEPTH = 100;
/** Room for an entry's headers and padding. */
const OVERHEAD_BYTES = 2048;
/** The gzip layer is taken off here, where it is measured, so the library must find no other. */
const TAR_OPTIONS = { strict: true, maxDecompressionRatio: 0 };

/** Unpacks a .tar.gz of files and directories into `root`. Nothing is written there unless every entry passes. */
export async function unpack(
  archive: string,
  root: string,
  limits: Limits,
  signal: AbortSignal,
): Promise<void> {
  const { extract } = await import('tar');
  const file = `${archive}.checked`;
  try {
    await inflateAndCheck(archive, file, limits, signal);
    await extract({ ...TAR_OPTIONS, file, cwd: root, preserveOwner: false, noMtime: true, filter: tameMode });
  } catch (error) {
    signal.throwIfAborted();
    if (error instanceof StackProblem) throw error;
    // The directory's name differs with each try.
    throw unavailable(`Cannot unpack the artifact: ${messageOf(error).replaceAll(`${root}/`, '')}`);
  } finally {
    await rm(file, { force: true });
  }
}

async function inflateAndCheck(
  archive: string,
  file: string,
  limits: Limits,
  signal: AbortSignal,
): Promise<void> {
  const { Parser } = await import('tar');
  const count = fileCounter(limits);
  const parser = new Parser(TAR_OPTIONS);
  const seen = { entries: [] as ReadEntry[], errors: [] as Error[], isAtEnd: false };
  parser.on('entry', (entry: ReadEntry) => {
    seen.entries.push(entry);
    entry.resume();
  });
  parser.on('ignoredEntry', (entry: ReadEntry) => seen.entries.push(entry));
  parser.on('error', (error: Error) => seen.errors.push(error));
  parser.on('eof', () => (seen.isAtEnd = true));

  const output = await open(file, 'wx');
  let room = limits.maxBytes + limits.maxFiles * OVERHEAD_BYTES;
  try {
    // An error of either stream ends the loop.
    const chunks = pipeline(createReadStream(archive), createGunzip({ chunkSize: 65_536 }), () => {});
    for await (const chunk of chunks as AsyncIterable<Buffer>) {
      signal.throwIfAborted();
      room -= chunk.length;
      if (room < 0) throw tooLarge(limits);
      parser.write(chunk);
      if (seen.errors[0]) throw seen.errors[0];
      for (const entry of seen.entries.splice(0)) {
        checkEntry(entry);
        count(entry.size);
      }
      await output.appendFile(chunk);
      // The parser would keep whatever follows in memory.
      if (seen.isAtEnd) return;
    }
  } finally {
    await output.close();
  }
  throw new Error('it is cut short, or is no tar archive');
}

function checkEntry({ path, type }: ReadEntry): void {
  const refuse = (why: string): Error =>
    unavailable(`The artifact's entry ${JSON.stringify(path.slice(0, 200))} ${why}`);
  const parts = path.split('/');
  if (!PLAIN_TYPES.includes(type)) throw refuse(`is of the type ${type}, not a file or directory`);
  if (path.startsWith('/') || parts.includes('..')) throw refuse('leads out of the source');
  if (parts.length > MAX_DEPTH) throw refuse(`is nested more than ${MAX_DEPTH} deep`);
}

/** Keeps only whether a file is a program: no setuid bit, and nothing that the worker could not remove. */
function tameMode(_path: string, entry: object): boolean {
  const read = entry as ReadEntry;
  read.mode = read.type === 'Directory' || (read.mode ?? 0) & 0o100 ? 0o755 : 0o644;
  return true;
}
