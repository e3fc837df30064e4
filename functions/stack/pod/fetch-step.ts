// The pod's first step, in Longshore's image. It fetches the source with credentials that the program never gets, and
// leaves the runner where Pulumi's image can start it.
import { copyFile, mkdir, readFile, realpath, symlink, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { invalid, StackProblem, unavailable } from '../problem.ts';
import { fetchSource } from '../sources/fetch.ts';
import { readSourceSettings } from '../sources/settings.ts';
import type { FetchContext } from '../sources/types.ts';
import { type FetchInputs, RUNNER_DIRECTORY, SOURCE, WORKSPACE } from './layout.ts';

/** A source that cannot be had does not fail the pod: a destroy may do without it. */
const PROBLEM_FILE = join(RUNNER_DIRECTORY, 'problem.json');

export async function fetchStep(inputs: FetchInputs, ctx: FetchContext): Promise<void> {
  // The other containers may run as other users.
  process.umask(0);
  await mkdir(RUNNER_DIRECTORY, { recursive: true });
  await Promise.all([
    copyRunner(),
    fillWorkspace(inputs, ctx).catch(async (error: unknown) => {
      if (!(error instanceof StackProblem)) throw error;
      const { reason, message, retry } = error;
      await writeFile(PROBLEM_FILE, JSON.stringify({ reason, message, retry }));
    }),
  ]);
}

/** With its own libraries and their loader, this Node runs in any image, whether or not that has one. */
async function copyRunner(): Promise<void> {
  const { sharedObjects } = process.report.getReport() as { sharedObjects: string[] };
  const libraries = sharedObjects.filter((path) => path.startsWith('/'));
  const nameOf = (path: string): string => (basename(path).startsWith('ld-') ? 'ld.so' : basename(path));
  await Promise.all([
    ...libraries.map((path) => copyFile(path, join(RUNNER_DIRECTORY, nameOf(path)))),
    copyFile(process.execPath, join(RUNNER_DIRECTORY, 'node')),
    copyFile(process.argv[1]!, join(RUNNER_DIRECTORY, 'runner.mjs')),
  ]);
}

async function fillWorkspace({ origin, limits, knownHosts }: FetchInputs, ctx: FetchContext): Promise<void> {
  if (!origin) return;
  if (origin.type === 'workspace') return origin.path ? symlink(origin.path, WORKSPACE) : undefined;
  if (origin.type === 'git' && origin.remote.repository.transport === 'file')
    throw invalid('spec.projectRepo is a path, which a pod does not have');
  const hostsFile = join(await ctx.tempDir(), 'known_hosts');
  await Promise.all([writeFile(hostsFile, knownHosts), mkdir(SOURCE, { recursive: true })]);
  const settings = { ...readSourceSettings(process.env), ...limits, knownHosts: hostsFile };
  await symlink(await fetchSource(origin, SOURCE, ctx, settings), WORKSPACE);
}

/** For the second step: the project's directory, or the problem that the first one met. */
export async function fetchedProject(): Promise<string> {
  const text = await readFile(PROBLEM_FILE, 'utf8').catch(() => undefined);
  if (text) {
    const { reason, message, retry } = JSON.parse(text) as StackProblem;
    throw new StackProblem(reason, message, { retry });
  }
  return realpath(WORKSPACE).catch(() => {
    throw unavailable(`The pod has no project at ${WORKSPACE}: check spec.workspaceTemplate`);
  });
}
