import { execFileSync } from 'node:child_process';
import { cp, mkdir, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import { executablesIn } from '../../infra/os/executables.ts';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const SOURCE = join(ROOT, 'test/bench');
export const CACHE = join(ROOT, 'node_modules/.cache/longshore-bench');

export interface Programs {
  longshore: string;
  workload: string;
  peer: string;
  driver: string;
  delay: string;
  clientNode: string;
}

async function buildGo(): Promise<void> {
  if (executablesIn(process.env.PATH, 'go').length === 0) {
    const version = /^go (\S+)/m.exec(await readFile(join(SOURCE, 'go.mod'), 'utf8'))![1];
    throw new Error(
      `The benchmark needs Go ${version} or newer on PATH, to build its peer and load generator. Install it ` +
        `from https://go.dev/dl, or with: micromamba install --channel conda-forge "go>=${version}"`,
    );
  }
  console.error('Building the Go programs, which takes some minutes the first time');
  await mkdir(CACHE, { recursive: true });
  const args = ['build', '-buildvcs=false', '-o', CACHE, './peer', './driver', './delay'];
  execFileSync('go', args, { cwd: SOURCE, stdio: 'inherit' });
}

/** Builds the Go programs, and copies Longshore into `directory`, so that a rebuild cannot change it in mid-run. */
export async function preparePrograms(directory: string): Promise<Programs> {
  await buildGo();
  for (const name of ['dist', 'package.json']) {
    await cp(join(ROOT, name), join(directory, name), { recursive: true });
  }
  await symlink(join(ROOT, 'node_modules'), join(directory, 'node_modules'));

  const workload = join(directory, 'workload.js');
  const { default: ts } = await import('typescript');
  const source = await readFile(join(SOURCE, 'workload.ts'), 'utf8');
  await writeFile(
    workload,
    ts.transpile(source, { target: ts.ScriptTarget.ES2023, module: ts.ModuleKind.ESNext }),
  );
  const longshore = join(directory, 'dist/worker/cli/main.js');
  const clientNode = join(directory, 'client-node.mjs');
  await build({
    entryPoints: [join(SOURCE, 'client-node/main.ts')],
    outfile: clientNode,
    bundle: true,
    platform: 'node',
    format: 'esm',
    banner: { js: "const require = (await import('node:module')).createRequire(import.meta.url);" },
  });
  const [peer, driver, delay] = [join(CACHE, 'peer'), join(CACHE, 'driver'), join(CACHE, 'delay')];
  return { longshore, workload, clientNode, peer, driver, delay };
}
