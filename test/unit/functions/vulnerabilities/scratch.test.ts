import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { mkdtemp, readdir, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { Scratch } from '../../../../functions/vulnerabilities/scratch.ts';

/** A disk of 1 MB, of which a database takes 200 kB. */
async function openDisk() {
  const directory = await mkdtemp(join(tmpdir(), 'scratch-'));
  onTestFinished(() => rm(directory, { recursive: true }));
  await fill(directory, 200);
  const scratch = new Scratch({ directory, bytes: 1e6 });
  const ctx = { signal: new AbortController().signal, tempDir: () => mkdtemp(join(directory, 'run-')) };
  return { directory, scratch, scan: (kilobytes, work) => scratch.scan(ctx, kilobytes * 1e3, work) };
}

const fill = (directory: string, kilobytes: number) =>
  writeFile(join(directory, 'file'), randomBytes(kilobytes * 1e3));

async function untilStopped(signal: AbortSignal) {
  if (!signal.aborted) await once(signal, 'abort');
  throw new Error('Killed');
}

test('scans whose layers do not fit together take turns', async () => {
  const { directory, scan } = await openDisk();
  const work = async (own: string) => {
    await fill(own, 400);
    return (await readdir(directory)).length;
  };
  expect(await Promise.all([scan(400, work), scan(400, work)])).toEqual([2, 2]);
  await expect(scan(750, work)).rejects.toMatchObject({ reason: 'ImageTooLarge' });
});

test.each([
  [500, 'done'],
  [800, 'ImageTooLarge'],
])(
  'a scan that unpacks %d kB beside a larger image is the one to run again alone: %s',
  async (size, outcome) => {
    const { directory, scan } = await openDisk();
    const events: string[] = [];
    let filled, stopped;
    const [hasFilled, hasStopped] = [
      new Promise((done) => (filled = done)),
      new Promise((done) => (stopped = done)),
    ];
    const neighbour = scan(550, async (own) => {
      await fill(own, 550).then(filled);
      await hasStopped;
      events.push('neighbour');
    });
    await hasFilled;
    const growing = scan(10, async (own, signal) => {
      events.push('growing');
      await fill(own, size);
      if (events.length === 1 || size > 700) await untilStopped(signal).finally(stopped);
      return 'done';
    });
    expect(await growing.catch((error) => error.reason)).toBe(outcome);
    await neighbour;
    expect([events, await readdir(directory)]).toEqual([['growing', 'neighbour', 'growing'], ['file']]);
  },
);

test('the download of a database that does not fit is stopped', async () => {
  const { directory, scratch } = await openDisk();
  const cache = await mkdtemp(join(directory, 'db-'));
  const download = scratch.download(cache, (signal) => fill(cache, 800).then(() => untilStopped(signal)));
  await expect(download).rejects.toThrow("it does not fit in the worker's 1 MB of scratch disk");
});

test('a stopped scan gives its space back before it can end', async () => {
  const { directory, scan } = await openDisk();
  const waiting = scan(10, async (own, signal) => {
    await fill(own, 800);
    await untilStopped(signal).finally(() => expect.poll(() => readdir(directory)).toEqual(['file']));
  });
  await expect(waiting).rejects.toMatchObject({ reason: 'ImageTooLarge' });
}, 20_000);
