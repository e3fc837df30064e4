// Compiles the source into dist/. `npm run build` runs this, and then adds the console and the type declarations.
//
// worker/ and infra/ are bundled, because Node spends longer on finding and linking a module than on running it. The
// entry points share their chunks, so each module exists once, and a lazy import stays lazy. Nothing is minified, and
// a comment in each chunk names the source of what follows.
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { isBuiltin } from 'node:module';
import { join } from 'node:path';
import { build, type BuildOptions, type Metafile, type Plugin } from 'esbuild';

const ROOT = join(import.meta.dirname, '../..');

/** What is exported, or started by its path. Each keeps that path under dist/. */
const ENTRY_POINTS = [
  'worker/cli/main.ts',
  'worker/sdk/index.ts',
  'worker/testing/index.ts',
  'worker/manager/serverless.ts',
  'worker/manager/loader-hooks.ts',
  'worker/manager/deployed/trial.ts',
  'worker/tools/dev/session.ts',
  'infra/deploy/control-plane.ts',
  'infra/deploy/copy-programs.ts',
  'infra/deploy/generate-chart.ts',
  'infra/deploy/setup.ts',
];

/**
 * The packages that are bundled too, with their own dependencies, because a worker needs them before its first write.
 * Of the official Kubernetes client, only the generated part is taken, for `ctx.client`.
 * package.json pins each, so that its types and an audit describe the copy that runs. ioredis is not among them, since
 * BullMQ must have the same copy.
 */
const BUNDLED = [
  '@kubernetes/client-node',
  '@opentelemetry/api',
  'commander',
  'pino',
  'prom-client',
  'yaml',
  'zod',
];

/** The files of worker/ that are read when they are needed. */
const DATA = /\.lua$|^sdk.*\.json$/;

const COMMON: BuildOptions = {
  absWorkingDir: ROOT,
  outbase: '.',
  outdir: 'dist',
  bundle: true,
  format: 'esm',
  platform: 'node',
  target: 'node20.19',
};

/**
 * Gives bundled CommonJS code Node's own modules, since a chunk is an ES module and has no `require`. Every module gets
 * `node:http` that way: an import reads all of its exports, and in Node 24 that loads the whole `fetch` client.
 */
const BUILT_INS: Plugin = {
  name: 'built-ins',
  setup(bundler) {
    bundler.onResolve({ filter: /^\w/ }, ({ path, kind }) =>
      (kind === 'require-call' && isBuiltin(path)) || path === 'node:http'
        ? { path, namespace: 'built-in' }
        : undefined,
    );
    bundler.onLoad({ filter: /./, namespace: 'built-in' }, ({ path }) => ({
      contents: `module.exports = process.getBuiltinModule('${path}');`,
    }));
  },
};

/** The official client's own HTTP code is never called. */
const WITHOUT_FETCH: Plugin = {
  name: 'without-fetch',
  setup(bundler) {
    bundler.onResolve({ filter: /^node-fetch$/ }, ({ path }) => ({ path, namespace: 'unused' }));
    bundler.onLoad({ filter: /./, namespace: 'unused' }, () => ({ contents: 'export default undefined;' }));
  },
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

function manifestOf(folder: string): { name: string; version: string; dependencies: object } {
  return JSON.parse(readFileSync(join(ROOT, folder, 'package.json'), 'utf8')) as ReturnType<
    typeof manifestOf
  >;
}

/** The name, version and licence of each package that a bundle holds. It throws for one that has no licence file. */
function licencesOf(inputs: Metafile['inputs']): string {
  const folders = Object.keys(inputs).flatMap(
    (path) => /.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? [],
  );
  const sections = [...new Set(folders)].sort().map((folder) => {
    const { name, version } = manifestOf(folder);
    const file = readdirSync(join(ROOT, folder)).find((each) => /^licen[cs]e/i.test(each)) ?? 'LICENSE';
    return `=== ${name} ${version} ===\n\n${readFileSync(join(ROOT, folder, file), 'utf8')}`;
  });
  return sections.join('\n');
}

rmSync(join(ROOT, 'dist'), { recursive: true, force: true });
const [{ metafile }, runner] = await Promise.all([
  build({
    ...COMMON,
    entryPoints: ENTRY_POINTS,
    splitting: true,
    // As deep as the modules that find files by their own location: see `fileOf` in worker/model/release.ts.
    chunkNames: 'worker/chunks/[name]-[hash]',
    external: Object.keys(manifestOf('.').dependencies).filter((name) => !BUNDLED.includes(name)),
    // A package's ES modules, where it has them, leave out what is not used.
    mainFields: ['module', 'main'],
    metafile: true,
    plugins: [unbundled(/^\.\.\/\.\.\/functions\//), WITHOUT_FETCH, BUILT_INS],
  }),
  // A Stack's pod runs this one file, on a Node that has no packages. package.json pins those that it holds.
  build({
    ...COMMON,
    entryPoints: [{ in: 'functions/stack/pod/main.ts', out: 'functions/stack/runner' }],
    outExtension: { '.js': '.mjs' },
    alias: { longshore: './worker/sdk/index.ts' },
    mainFields: ['module', 'main'],
    metafile: true,
    // A lazy import is bundled even where nothing calls it, and the runner signs no certificate.
    plugins: [unbundled(/\/certificate-signing\.ts$/), BUILT_INS],
  }),
  // A controller's version is a digest of the files that its function imports, so those stay apart.
  build({ ...COMMON, entryPoints: ['functions/**/*.ts'], plugins: [unbundled(/./)] }),
]);
writeFileSync(
  join(ROOT, 'dist/THIRD-PARTY-LICENSES'),
  licencesOf({ ...metafile.inputs, ...runner.metafile.inputs }),
);
for (const path of readdirSync(join(ROOT, 'worker'), { recursive: true, encoding: 'utf8' })) {
  if (DATA.test(path)) cpSync(join(ROOT, 'worker', path), join(ROOT, 'dist/worker', path));
}
