import { mkdir, rm, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Context, guardedAgent, messageOf, z } from 'longshore';
import { type DatabaseCopy, Downloads, Metadata, readMetadata } from './downloads.ts';
import { ScanFailure } from './failure.ts';
import { jsonIn } from './manifests.ts';
import { readBody, send } from './network.ts';
import { PromiseCache } from './promise-cache.ts';
import { hasFindings, needsProbe, PROBE_TEMPLATE, probeOf, type Release } from './releases.ts';
import { readResult, type ScanResult } from './result.ts';
import { Scratch } from './scratch.ts';
import type { Settings } from './settings.ts';
import { QUIET_FLAGS, runTrivy } from './trivy-command.ts';
import { versionOfUnnamed } from './version.ts';

/** Where a scan runs, for how many milliseconds at most, and what stops it sooner. */
interface ScanOptions {
  cwd: string;
  timeout: number;
  signal: AbortSignal;
}

/** A Trivy with one version of the database, for the length of a run. */
export interface Scanner {
  version: string;
  /** When its database was built, in a form that sorts. The search for secrets needs none. */
  database: string | undefined;
  /** All that a result depends on, beside the image. */
  method: string;
  scratch: Scratch;
  /** Scans the OCI layout at `IMAGE_FOLDER` in the working directory. */
  scan(options: ScanOptions): Promise<ScanResult>;
  release(): Promise<void>;
}

export const IMAGE_FOLDER = 'image';

const PROBE_TIMEOUT_MS = 30_000;
const VERSION_LIFETIME_MS = 10_000;
/** The program may be replaced under a running worker. */
const PROGRAM_LIFETIME_MS = 10 * 60_000;
const NO_JAVA_DB = /Java DB|skip-java-db-update/;
const OFFLINE = [
  ['--cache-backend=memory', '--cache-dir=cache', '--offline-scan', ...QUIET_FLAGS],
  ['--skip-db-update', '--skip-java-db-update', '--skip-vex-repo-update'],
].flat();
const SCAN = [
  ['image', `--input=${IMAGE_FOLDER}`, '--list-all-pkgs', '--skip-check-update'],
  ['--format=json', '--output=result.json'],
].flat();
const PROBE_FILE = 'probe.json';
const PROBE = ['sbom', PROBE_FILE, '--scanners=vuln', '--format=template', `--template=${PROBE_TEMPLATE}`];

const Version = z.object({ Version: z.string().max(100) });
const ServerVersion = Version.partial().extend({ VulnerabilityDB: Metadata });
type ServerVersion = z.infer<typeof ServerVersion>;

/** Trivy and its databases, in whichever way the operator provides them. */
export class Trivy {
  private readonly settings: Settings;
  private readonly versions: PromiseCache<string>;
  private readonly databases: PromiseCache<Metadata>;
  private readonly servers: PromiseCache<ServerVersion>;
  /** By database and release. A failure is not kept, since it may be that of one scan's time limit. */
  private readonly lacking = new PromiseCache<boolean>({ success: Infinity, failure: 0 });
  private readonly scratch: Scratch;
  private readonly advisories: Downloads;
  private readonly javaIndex: Downloads;

  constructor(settings: Settings) {
    const { trivy, retryAfter } = settings;
    const lifetime = Math.min(VERSION_LIFETIME_MS, trivy.checkInterval);
    this.settings = settings;
    this.versions = new PromiseCache({
      success: PROGRAM_LIFETIME_MS,
      failure: Math.min(lifetime, retryAfter),
    });
    this.databases = new PromiseCache({ success: lifetime, failure: Math.min(lifetime, retryAfter) });
    this.servers = new PromiseCache({ success: lifetime, failure: Math.min(lifetime, retryAfter) });
    this.scratch = new Scratch(settings.scratch);
    this.advisories = new Downloads('db', trivy, retryAfter, this.scratch);
    this.javaIndex = new Downloads('java-db', trivy, retryAfter, this.scratch);
  }

  async open(ctx: Context): Promise<Scanner> {
    const version = await this.versions.get('', () => this.askVersion(ctx));
    const { server, supplied } = this.settings.trivy;
    const { scanners } = this.settings;
    const remote = server ? await this.servers.get('', () => askServer(server)) : undefined;
    const copy = !remote && scanners.includes('vuln') ? await this.advisoriesFor(ctx) : undefined;
    const database = (remote?.VulnerabilityDB ?? copy?.metadata)?.UpdatedAt;
    return {
      version,
      database,
      method: [version, remote?.Version, database, ...scanners].join(),
      release: async () => copy?.release(),
      scratch: this.scratch,
      scan: async (options) => {
        const directory = options.cwd;
        await mkdir(join(directory, 'cache'));
        if (copy) await symlink(copy.directory, join(directory, 'cache', 'db'));
        if (supplied) await symlink(join(supplied, 'java-db'), join(directory, 'cache', 'java-db'));
        await (supplied ? this.run(ctx, options) : this.runWithJavaIndex(ctx, options));
        await rm(join(directory, IMAGE_FOLDER), { recursive: true });
        const lacks = async (release: Release): Promise<boolean> =>
          database !== undefined &&
          needsProbe(release) &&
          this.lacking.get(JSON.stringify([database, release]), async () => {
            await writeFile(join(directory, PROBE_FILE), probeOf(release));
            return !hasFindings(await this.command(ctx, PROBE, options));
          });
        return readResult(join(directory, 'result.json'), lacks, this.settings.maxReportBytes);
      },
    };
  }

  private async advisoriesFor(ctx: Context): Promise<DatabaseCopy> {
    const { supplied } = this.settings.trivy;
    if (!supplied) return this.advisories.acquire(ctx);
    const directory = join(supplied, 'db');
    const metadata = await this.databases.get('supplied', () => readMetadata(directory));
    return { directory, metadata, release: async () => {} };
  }

  /** The index is large, so a worker fetches it only once it has met a JAR. */
  private async runWithJavaIndex(ctx: Context, options: ScanOptions): Promise<void> {
    if (!this.javaIndex.hasAny) {
      try {
        return await this.run(ctx, options);
      } catch (error) {
        if (!(error instanceof ScanFailure && NO_JAVA_DB.test(error.message))) throw error;
      }
    }
    const index = await this.javaIndex.acquire(ctx);
    try {
      await symlink(index.directory, join(options.cwd, 'cache', 'java-db'));
      await this.run(ctx, options);
    } finally {
      await index.release();
    }
  }

  private async run(ctx: Context, options: ScanOptions): Promise<void> {
    await this.command(ctx, [...SCAN, `--scanners=${this.settings.scanners.join()}`], options);
  }

  private command(ctx: Context, words: string[], options: ScanOptions): Promise<string> {
    const { trivy } = this.settings;
    // Trivy's own limit is five minutes unless it is told, and ours must come first.
    const args = [
      ...words,
      ...OFFLINE,
      `--timeout=${options.timeout + 60_000}ms`,
      ...(trivy.server ? [`--server=${trivy.server}`] : []),
    ];
    const login = trivy.server && { TRIVY_TOKEN: trivy.token, TRIVY_TOKEN_HEADER: trivy.tokenHeader };
    return runTrivy(ctx, trivy, args, { ...options, env: { ...trivy.scanEnv, ...login } });
  }

  private async askVersion(ctx: Context): Promise<string> {
    const options = { cwd: await ctx.tempDir(), timeout: PROBE_TIMEOUT_MS };
    const answer = await runTrivy(ctx, this.settings.trivy, ['version', '--format=json'], options);
    const version = Version.safeParse(jsonIn(Buffer.from(answer))).data?.Version;
    if (version) return version === 'dev' ? versionOfUnnamed(this.settings.trivy.program) : version;
    throw new ScanFailure(
      'ScannerUnavailable',
      `${this.settings.trivy.program} does not answer as Trivy does`,
    );
  }
}

async function askServer(server: string): Promise<ServerVersion> {
  const url = new URL(`${server}/version`);
  // Unlike `fetch`, the agent trusts the certificates that Trivy does. The operator chose the address.
  const agent = await guardedAgent({ allow: ['*', '127.0.0.0/8', '::1'], secure: url.protocol === 'https:' });
  try {
    const response = await send(url, { agent, signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) });
    const answer = ServerVersion.safeParse(jsonIn(await readBody(response, 2 ** 20, 'its answer'))).data;
    if (answer) return answer;
    throw new Error(`it answered ${response.statusCode}, without the version of a database`);
  } catch (error) {
    throw new ScanFailure('ScannerUnavailable', `Cannot use the Trivy server ${server}: ${messageOf(error)}`);
  } finally {
    agent.destroy();
  }
}
