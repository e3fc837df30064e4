// Functions that tests give to a spawned `longshore`. As JavaScript they spare each process a TypeScript loader.
import { mkdir, rename, writeFile } from 'node:fs/promises';
import { fileURLToPath } from 'node:url';

const MODULES = {
  'busy-function': '../e2e/operations/busy-function.ts',
  errands: './errands.ts',
  misbehaving: '../e2e/process-faults/misbehaving.ts',
  'note-function': './note-function.ts',
  page: '../../worker/tools/init/template/controller.ts',
  'traced-functions': '../e2e/tracing/traced-functions.ts',
  'webhook-kinds': './webhook-kinds.ts',
};
/** Inside the package, where `longshore` resolves to dist/. */
const FOLDER = fileURLToPath(new URL('../.compiled', import.meta.url));

/** The value of `--functions` for one of these modules. */
export function compiled(name: keyof typeof MODULES): string {
  return `${FOLDER}/${name}.mjs`;
}

/** Runs before all test files. */
export async function setup() {
  const { build } = await import('esbuild');
  const { outputFiles } = await build({
    absWorkingDir: import.meta.dirname,
    entryPoints: MODULES,
    outdir: FOLDER,
    outExtension: { '.js': '.mjs' },
    bundle: true,
    format: 'esm',
    platform: 'node',
    packages: 'external',
    external: ['longshore'],
    write: false,
  });
  await mkdir(FOLDER, { recursive: true });
  for (const { path, contents } of outputFiles) {
    // Another run may be reading it.
    await writeFile(`${path}.${process.pid}`, contents);
    await rename(`${path}.${process.pid}`, path);
  }
}
