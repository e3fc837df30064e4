import { rmSync } from 'node:fs';
import { mkdir, mkdtemp, readdir, readFile, rm } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { type Context, messageOf, z } from 'longshore';
import { ScanFailure } from './failure.ts';
import { jsonIn } from './manifests.ts';
import type { Scratch } from './scratch.ts';
import type { TrivySettings } from './settings.ts';
import { QUIET_FLAGS, runTrivy } from './trivy-command.ts';

export const DOWNLOAD_TIMEOUT_MS = 10 * 60_000;
/** A registry mirror that lags serves a database that is always due, so a download is not repeated at every check. */
const CHECKS_BETWEEN_DOWNLOADS = 4;

const time = z.iso.datetime({ offset: true }).transform((text) => new Date(text).toISOString());
export const Metadata = z.object({ UpdatedAt: time, NextUpdate: time });
export type Metadata = z.infer<typeof Metadata>;

/** The folders of Trivy's cache: the advisories, and the index that names JAR files. */
export type Folder = 'db' | 'java-db';

/** One download. It is never changed, and is removed once it is replaced and no scan has it. */
export interface DatabaseCopy {
  directory: string;
  metadata: Metadata;
  release(): Promise<void>;
}

export async function readMetadata(directory: string): Promise<Metadata> {
  const file = join(directory, 'metadata.json');
  const metadata = Metadata.safeParse(await readFile(file).then(jsonIn, () => undefined)).data;
  if (metadata) return metadata;
  throw new ScanFailure('ScannerUnavailable', `There is no Trivy database: ${file} is missing or invalid`);
}

/** This worker's copy of one database. A newer one goes to a new directory, so running scans never notice. */
export class Downloads {
  private readonly folder: Folder;
  private readonly settings: TrivySettings;
  private readonly retryAfter: number;
  private readonly scratch: Scratch;
  private latest: (DatabaseCopy & { users: number }) | undefined;
  private underWay: Promise<void> | undefined;
  private failure: ScanFailure | undefined;
  private nextAttempt = 0;

  constructor(folder: Folder, settings: TrivySettings, retryAfter: number, scratch: Scratch) {
    this.folder = folder;
    this.settings = settings;
    this.retryAfter = retryAfter;
    this.scratch = scratch;
  }

  get hasAny(): boolean {
    return this.latest !== undefined;
  }

  /** The newest copy, to be released. One run downloads it when due, and others wait only if there is none yet. */
  async acquire(ctx: Context): Promise<DatabaseCopy> {
    while (this.underWay && !this.latest) await this.underWay.catch(() => {});
    ctx.signal.throwIfAborted();
    const isDue = !this.latest || Date.parse(this.latest.metadata.NextUpdate) <= Date.now();
    if (isDue && !this.underWay && performance.now() >= this.nextAttempt) {
      this.underWay = this.refresh(ctx).finally(() => (this.underWay = undefined));
      await this.underWay;
    }
    if (!this.latest) throw this.failure;
    this.latest.users++;
    return this.latest;
  }

  private async refresh(ctx: Context): Promise<void> {
    const earlier = this.latest;
    try {
      this.latest = await this.download(ctx);
      ctx.log.info({ version: this.latest.metadata.UpdatedAt }, `Downloaded Trivy's ${this.folder}`);
    } catch (error) {
      ctx.signal.throwIfAborted();
      const message = `Trivy's ${this.folder} was not downloaded: ${messageOf(error)}`;
      this.failure = new ScanFailure('ScannerUnavailable', message);
      ctx.log.warn(message);
    }
    const isReplaced = earlier !== this.latest;
    const pause = this.settings.checkInterval * (isReplaced ? CHECKS_BETWEEN_DOWNLOADS : 1);
    this.nextAttempt = performance.now() + (this.latest ? pause : this.retryAfter);
    if (isReplaced) await earlier?.release();
  }

  private async download(ctx: Context): Promise<DatabaseCopy & { users: number }> {
    const { settings, folder } = this;
    const cache = await mkdtemp(join(await homeIn(settings.downloadTo), `${folder}-`));
    const remove = (): Promise<void> => rm(cache, { recursive: true, force: true });
    const repository = folder === 'db' ? settings.repository : settings.javaRepository;
    const args = ['image', ...QUIET_FLAGS, `--download-${folder}-only`, `--timeout=${DOWNLOAD_TIMEOUT_MS}ms`];
    args.push('--cache-dir=.', ...(repository ? [`--${folder}-repository=${repository}`] : []));
    try {
      const options = { cwd: cache, env: settings.downloadEnv, timeout: DOWNLOAD_TIMEOUT_MS };
      await this.scratch.download(cache, (signal) => runTrivy(ctx, settings, args, { ...options, signal }));
      const directory = join(cache, folder);
      const copy = {
        directory,
        metadata: await readMetadata(directory),
        users: 1,
        release: async (): Promise<void> => (--copy.users === 0 ? remove() : undefined),
      };
      return copy;
    } catch (error) {
      await remove();
      throw error;
    }
  }
}

const homes = new Map<string, Promise<string>>();

/** This process's directory in `parent`. */
function homeIn(parent: string): Promise<string> {
  if (!homes.has(parent)) {
    const home = createHome(parent);
    home.catch(() => homes.delete(parent));
    homes.set(parent, home);
  }
  return homes.get(parent)!;
}

/** Also removes the gigabytes that killed workers have left. A restarted container has its predecessor's pid. */
async function createHome(parent: string): Promise<string> {
  const prefix = `longshore-trivy-${hostname()}_`;
  await mkdir(parent, { recursive: true });
  for (const name of await readdir(parent)) {
    const pid = name.startsWith(prefix) ? Number.parseInt(name.slice(prefix.length), 10) : 0;
    if (pid > 0 && (pid === process.pid || !isAlive(pid))) {
      await rm(join(parent, name), { recursive: true, force: true }).catch(() => {});
    }
  }
  const home = await mkdtemp(join(parent, `${prefix}${process.pid}-`));
  process.once('exit', () => rmSync(home, { recursive: true, force: true }));
  return home;
}

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code !== 'ESRCH';
  }
}
