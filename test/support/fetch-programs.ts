// Runs before all test files, so that no download counts against a test's time limit.
import { symlink } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { executablesIn } from '../../infra/os/executables.ts';
import { createScratchDirectory } from '../../infra/os/scratch-directory.ts';
import {
  ALL_PROGRAMS,
  findPrograms,
  MissingProgramError,
  type Program,
} from '../../infra/sandbox/programs.ts';
import { findDebianProgram } from './debian-programs.ts';
import { pulumiPrograms } from './pulumi-programs.ts';

/** Without these the run ends at once, since most tests need them. */
const SANDBOX: Program[] = ['etcd', 'kube-apiserver', 'kube-controller-manager', 'kubectl', 'redis-server'];
/** These are started by name, in any version. */
const ON_PATH: Program[] = ['git', 'openssl', 'ps', 'ssh', 'ssh-keygen'];
const DEBIAN = ['chromium', 'docker-registry', 'promtool'] as const;

/** The tests that need such a program ask for it again, and are skipped: see skipping-runner.ts. */
function unlessMissing(error: unknown): void {
  if (!(error instanceof MissingProgramError)) throw error;
}

async function fetchFromCondaForge(): Promise<void> {
  const names = ALL_PROGRAMS.filter((name) => !ON_PATH.includes(name));
  // One install is quickest, but fails whole for one package that this platform lacks.
  await findPrograms(names, console.log).catch(async () => {
    await findPrograms(SANDBOX, console.log);
    for (const name of names) await findPrograms([name], console.log).catch(unlessMissing);
  });
  await pulumiPrograms(console.log).catch(unlessMissing);
}

/** Adds what PATH lacks to it, for this run. Resolves to the teardown. */
async function completePath(): Promise<() => Promise<void>> {
  const absent = ON_PATH.filter((name) => executablesIn(process.env.PATH, name).length === 0);
  const programs = await findPrograms(absent, console.log);
  const links = await createScratchDirectory(join(tmpdir(), 'longshore-path-'));
  for (const name of absent) await symlink(programs[name], join(links.path, name));
  process.env.PATH += delimiter + links.path;
  return () => links.remove();
}

export async function setup(): Promise<() => Promise<void>> {
  await Promise.all([
    fetchFromCondaForge(),
    ...DEBIAN.map((name) => findDebianProgram(name).catch(unlessMissing)),
  ]);
  return completePath();
}
