// Compiles the source into dist/. `npm run build` runs this, and then adds the console and the type declarations.
//
// worker/ and infra/ are bundled, because Node spends longer on finding and linking a module than on running it. The
// entry points share their chunks, so each module exists once, and a lazy import stays lazy. Nothing is minified, and
// a comment in each chunk names the source of what follows.
import { cpSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { build, type BuildOptions, type Plugin } from 'esbuild';

const ROOT = join(import.meta.dirname, '../..');

/** What is exported, or started by its path. Each keeps that path under dist/. */
const ENTRY_POINTS = [
  'worker/cli/main.ts',
  'worker/sdk/index.ts',
  'worker/testing/index.ts',
  'worker/manager/serverless.ts',
  'worker/manager/loader-hooks.ts',
  'worker/tools/dev/session.ts',
  'infra/deploy/control-plane.ts',
  'infra/deploy/copy-programs.ts',
  'infra/deploy/generate-chart.ts',
  'infra/deploy/setup.ts',
];

const COMMON: BuildOptions = {
  absWorkingDir: ROOT,
  outbase: '.',
  outdir: 'dist',
  bundle: true,
  format: 'esm',
  platform: 'node',
  target: 'node20.19',
  packages: 'external',
  external: ['longshore'],
};

/** Leaves the imports that match to Node, as imports of the compiled files. */
function unbundled(filter: RegExp): Plugin {
  return {
    name: 'unbundled',
    setup: (bundler) =>
      bundler.onResolve({ filter }, ({ path, kind }) =>
        kind === 'entry-point' ? undefined : { path: path.replace(/\.ts$/, '.js'), external: true },
      ),
  };
}

rmSync(join(ROOT, 'dist'), { recursive: true, force: true });
await Promise.all([
  build({
    ...COMMON,
    entryPoints: ENTRY_POINTS,
    splitting: true,
    // As deep as the modules that find files by their own location: see `fileOf` in worker/model/release.ts.
    chunkNames: 'worker/chunks/[name]-[hash]',
    plugins: [unbundled(/^\.\.\/\.\.\/functions\//)],
  }),
  // A controller's version is a digest of the files that its function imports, so those stay apart.
  build({ ...COMMON, entryPoints: ['functions/**/*.ts'], plugins: [unbundled(/^\./)] }),
]);
for (const path of readdirSync(join(ROOT, 'worker'), { recursive: true, encoding: 'utf8' })) {
  if (path.endsWith('.lua')) cpSync(join(ROOT, 'worker', path), join(ROOT, 'dist/worker', path));
}
