// Functions that tests give to a spawned `longshore`. As JavaScript they spare each process a TypeScript loader.
import { mkdir, rename, writeFile } from 'node:fs/promises';
import { fileURLToPath } from 'node:url';

const NAMES = [
  'busy-function',
  'errands',
  'misbehaving',
  'note-function',
  'page',
  'traced-functions',
  'webhook-kinds',
] as const;
/** Inside the package, where `longshore` resolves to dist/. */
const FOLDER = fileURLToPath(new URL('../.compiled', import.meta.url));

/** The value of `--functions` for a module of this folder. */
export function compiled(name: (typeof NAMES)[number]): string {
  return `${FOLDER}/${name}.mjs`;
}

/** Runs before all test files. */
export async function setup() {
  const { build } = await import('esbuild');
  const { outputFiles } = await build({
    entryPoints: NAMES.map((name) => fileURLToPath(new URL(`${name}.ts`, import.meta.url))),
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
