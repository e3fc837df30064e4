// Keeps a worker's scans within its scratch disk, because the kubelet evicts a pod whose volume outgrows its size.
//
// Scans start in order, each once there is room for its compressed layers. What Trivy unpacks is not known beforehand,
// so the disk is measured while anything runs. When it is nearly full, the scan that is furthest beyond its layers is
// stopped. If others ran beside it, it runs again alone, and only an image that does not fit then has failed.
import { lstat, readdir, rm } from 'node:fs/promises';
import { join, sep } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Context } from 'longshore';
import { ScanFailure } from './failure.ts';

export interface ScratchSettings {
  directory: string;
  /** Infinity leaves the directory unmeasured. */
  bytes: number;
}

interface Writer {
  directory: string;
  /** Undefined for the download of a database, which is stopped only after every scan. */
  layerBytes?: number;
  stop: AbortController;
}

const MEASURE_MS = 200;
/** The rest is for what is written between a measurement and a stop. */
const USABLE = 0.9;
const CROWDED = new Error('Other scans needed the scratch disk');

export class Scratch {
  private readonly settings: ScratchSettings;
  private readonly limit: number;
  private readonly writers = new Set<Writer>();
  /** The scans that run and then those that wait, each with the bytes that it needs. */
  private readonly queue: { bytes: number }[] = [];
  /** What the disk holds beside the scans: mostly databases. */
  private otherBytes = 0;
  private isMeasuring = false;

  constructor(settings: ScratchSettings) {
    this.settings = settings;
    this.limit = settings.bytes * USABLE;
  }

  /** Runs a scan in a directory of its own, perhaps twice. Throws `ImageTooLarge` if it does not fit alone. */
  async scan<T>(
    ctx: Pick<Context, 'signal' | 'tempDir'>,
    layerBytes: number,
    work: (directory: string, signal: AbortSignal) => Promise<T>,
    isAlone = false,
  ): Promise<T> {
    const place = { bytes: isAlone ? Infinity : layerBytes };
    await this.measure();
    if (layerBytes > this.limit - this.otherBytes) throw this.tooLarge();
    this.queue.push(place);
    try {
      while (!this.hasRoomFor(place)) await sleep(MEASURE_MS, undefined, { signal: ctx.signal });
      const directory = await ctx.tempDir();
      const remove = (): Promise<void> => rm(directory, { recursive: true, force: true, maxRetries: 3 });
      const stop = new AbortController();
      // A scan that waits for a database cannot end at once, and must give its space back all the same.
      stop.signal.addEventListener('abort', () => void remove().catch(() => {}));
      return await this.watch({ directory, layerBytes, stop }, (signal) =>
        work(directory, signal).finally(remove),
      );
    } catch (error) {
      if (error !== CROWDED) throw error;
    } finally {
      this.queue.splice(this.queue.indexOf(place), 1);
    }
    return this.scan(ctx, layerBytes, work, true);
  }

  /** Runs the download of a database, and stops it if it does not fit. */
  download<T>(directory: string, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    return this.watch({ directory, stop: new AbortController() }, work);
  }

  private hasRoomFor(place: { bytes: number }): boolean {
    const upToIt = this.queue.slice(0, this.queue.indexOf(place) + 1);
    const bytes = upToIt.reduce((sum, each) => sum + each.bytes, 0);
    return upToIt.length === 1 || bytes <= this.limit - this.otherBytes;
  }

  private async watch<T>(writer: Writer, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    this.writers.add(writer);
    void this.keepMeasuring();
    try {
      return await work(writer.stop.signal);
    } catch (error) {
      writer.stop.signal.throwIfAborted();
      throw error;
    } finally {
      this.writers.delete(writer);
    }
  }

  private async keepMeasuring(): Promise<void> {
    if (this.isMeasuring) return;
    this.isMeasuring = true;
    for (; this.writers.size > 0; await sleep(MEASURE_MS)) await this.measure();
    this.isMeasuring = false;
  }

  /** Stops one writer if the disk is nearly full. */
  private async measure(): Promise<void> {
    if (this.limit === Infinity) return;
    const scans = [...this.writers].filter(({ layerBytes }) => layerBytes !== undefined);
    const sizes = await Promise.all(scans.map(({ directory }) => sizeOf(directory)));
    // A scan may have begun since, and must not be taken for a database.
    const isScan = (path: string): boolean =>
      [...scans, ...this.writers].some((each) => each.layerBytes !== undefined && each.directory === path);
    this.otherBytes = await sizeOf(this.settings.directory, isScan);

    // A scan that has ended or been stopped is about to give its space back.
    const running = scans
      .map((scan, index) => ({ scan, bytes: sizes[index]!, excess: sizes[index]! - scan.layerBytes! }))
      .filter(({ scan }) => this.writers.has(scan) && !scan.stop.signal.aborted);
    if (running.reduce((sum, { bytes }) => sum + bytes, this.otherBytes) <= this.limit) return;
    const [worst] = running.sort((left, right) => right.excess - left.excess);
    if (worst) return worst.scan.stop.abort(running.length > 1 ? CROWDED : this.tooLarge());
    for (const { directory, layerBytes, stop } of this.writers) {
      const isDownloadHere = layerBytes === undefined && directory.startsWith(this.settings.directory + sep);
      if (isDownloadHere) stop.abort(new Error(`it ${this.doesNotFit()}`));
    }
  }

  private tooLarge(): ScanFailure {
    return new ScanFailure('ImageTooLarge', `The image ${this.doesNotFit()}`);
  }

  private doesNotFit(): string {
    const size = `${this.settings.bytes / 1e6} MB`;
    return `does not fit in the worker's ${size} of scratch disk. In the chart, raise its pool's tmpSize`;
  }
}

/** The bytes that a tree takes on disk, as the kubelet counts them. Whatever goes away meanwhile counts as nothing. */
async function sizeOf(path: string, skips?: (path: string) => boolean): Promise<number> {
  const stats = skips?.(path) ? undefined : await lstat(path).catch(() => undefined);
  const names = stats?.isDirectory() ? await readdir(path).catch(() => []) : [];
  const sizes = await Promise.all(names.map((name) => sizeOf(join(path, name), skips)));
  return sizes.reduce((sum, size) => sum + size, (stats?.blocks ?? 0) * 512);
}
