import { execFile } from 'node:child_process';
import { cp, readdir, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { parseAllDocuments } from 'yaml';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

type Patch = [file: string, find: RegExp, replacement: string];

const NO_FENCE: Patch = ['worker/pool/locks.ts', /this\.abort\.abort\(/g, 'void ('];

/** Safeguards that can be cut out of the private copy, to show that the checker notices. */
export const BREAKS = {
  /** A change to a running key starts a second run, and neither is stopped. */
  lock: [['worker/store/lua/scheduler.lua', /if phase == 'running' then/g, 'if false then'], NO_FENCE],
  /** Redis still gives a key to one worker, but a worker that has lost it writes on. */
  fence: [NO_FENCE],
  /** An empty or half-filled mirror is read as if it were complete. */
  sync: [
    ['worker/store/mirror/lua/read.lua', /if epoch ~= readerEpoch then/g, 'if false then'],
    ['worker/store/mirror/lua/read.lua', /if unsynced then/g, 'if false then'],
  ],
  /** A candidate that should only observe has its writes sent. */
  observe: [['worker/pool/cluster-worker.ts', /const written = isObserver \?/g, 'const written = false ?']],
} satisfies Record<string, Patch[]>;

export type Break = keyof typeof BREAKS;

/** The faults that each safeguard is for. Under the others a run without it may well pass. */
export const EXPOSED_BY: Record<Break, string[]> = {
  lock: ['function-blocks', 'worker-freeze'],
  fence: ['function-blocks', 'worker-freeze'],
  sync: ['redis-flush-unwatched'],
  observe: ['deploy-observed'],
};

function replaceOnce(text: string, [file, find, replacement]: Patch): string {
  const found = text.match(find)?.length ?? 0;
  if (found !== 1)
    throw new Error(`${file} has ${found} matches of ${find}, not 1: update test/chaos/build.ts`);
  return text.replace(find, replacement);
}

/** The file of `dist` that holds a source file. A chunk names each of its modules in a comment. */
async function builtFrom(source: string, dist: string): Promise<string> {
  if (!source.endsWith('.ts')) return join(dist, source);
  const chunks = join(dist, 'worker/chunks');
  for (const name of await readdir(chunks)) {
    if ((await readFile(join(chunks, name), 'utf8')).includes(`// ${source}\n`)) return join(chunks, name);
  }
  throw new Error(`No chunk holds ${source}: update test/chaos/build.ts`);
}

/** A copy of dist/ that a later build cannot disturb. */
export class Build {
  readonly main: string;
  /** The release of the tally function that new processes load. */
  release = 0;
  private readonly directory: string;

  private constructor(directory: string) {
    this.directory = directory;
    this.main = join(directory, 'dist/worker/cli/main.js');
  }

  static async copy(directory: string, broken?: Break): Promise<Build> {
    await cp(join(ROOT, 'dist'), join(directory, 'dist'), { recursive: true });
    await cp(join(ROOT, 'package.json'), join(directory, 'package.json'));
    await symlink(join(ROOT, 'node_modules'), join(directory, 'node_modules'));
    for (const patch of broken ? BREAKS[broken] : []) {
      const file = await builtFrom(patch[0], join(directory, 'dist'));
      await writeFile(file, replaceOnce(await readFile(file, 'utf8'), patch as Patch));
    }
    const build = new Build(directory);
    await build.publishRelease();
    return build;
  }

  /** The value of `--functions`. */
  get functions(): string {
    return `rbac,${this.moduleOf(this.release)}`;
  }

  async publishRelease(): Promise<void> {
    const next = this.release + 1;
    await writeFile(this.moduleOf(next), await this.sourceOf(String(next)));
    this.release = next;
  }

  async sourceOf(release: string): Promise<string> {
    const name = 'tally-function.mjs';
    const source = await readFile(new URL(name, import.meta.url), 'utf8');
    return replaceOnce(source, [name, /RELEASE = '1'/g, `RELEASE = '${release}'`]);
  }

  /** The objects that a command prints for both functions. */
  async print(command: string[], env = {}): Promise<any[]> {
    const args = [this.main, ...command, '--functions', this.functions];
    const { stdout } = await promisify(execFile)(process.execPath, args, { env });
    return parseAllDocuments(stdout).map((document) => document.toJS());
  }

  private moduleOf(release: number): string {
    return join(this.directory, `tally-${release}.mjs`);
  }
}
