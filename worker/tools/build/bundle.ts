// Compiles a project's modules into JavaScript: for an image, beside the npm packages that they import, or into one
// script that holds those too.
import { isBuiltin } from 'node:module';
import { basename, dirname, extname, join, relative, resolve, sep } from 'node:path';
import {
  build,
  type BuildFailure,
  type BuildOptions,
  type Message,
  type OutputFile,
  type Plugin,
} from 'esbuild';
import { OWN_MODULES } from '../../manager/loader-hooks.ts';
import { findModule } from '../../manager/loader.ts';
import type { Files } from './folder.ts';
import { collectPackages, findPackage, nativeError } from './packages.ts';

const FOLDER = 'functions';
/** Stands in for `import.meta` and the like, so that a use of them shows in the output. */
const LOCATION = '__longshoreLocation';
/** An ES module has no `require`, which the project's CommonJS files need. */
const REQUIRE = "const require = process.getBuiltinModule('node:module').createRequire(import.meta.url);";

type Target = 'image' | 'bundle';

export interface Bundle {
  /** The compiled modules and node_modules. */
  files: Files;
  /** For each module that was given, its entry of `--functions` in the image. */
  entries: Map<string, string>;
  omitted: string[];
}

/** Takes only what the modules import, so nothing else of the project, such as a .env file, reaches the image. */
export async function bundle(modules: string[]): Promise<Bundle> {
  const names = modules.map((module) => basename(resolve(module), extname(module)).replace(/[^\w-]/g, '-'));
  const entryPoints = modules.map((module, index) => {
    const file = findModule(resolve(module));
    if (!file) throw new Error(`there is no module at ${resolve(module)}. Name yours with --functions`);
    const name = names[index]!;
    return { in: file, out: names.indexOf(name) < index ? `${name}-${index}` : name };
  });
  const imported = new Map<string, string>();
  const outputFiles = await compile({
    entryPoints,
    outdir: FOLDER,
    outExtension: { '.js': '.mjs' },
    // A module that two functions import stays one module.
    splitting: true,
    format: 'esm',
    plugins: [refuseNative('image'), leavePackages(imported)],
  });

  const { files, versions, omitted } = collectPackages(imported);
  // A controller's version is a digest of this text, and so changes with its packages as it does with its own code.
  const header = `// Packages: ${versions.join(' ') || 'none'}\n${REQUIRE}\n`;
  for (const { path, text } of outputFiles) {
    refuseLocation(text, 'image');
    files.set(relative('.', path), header + text.replace(/^#!.*/, ''));
  }
  const entries = new Map(
    modules.map((module, index) => [module, `./${FOLDER}/${entryPoints[index]!.out}.mjs`]),
  );
  return { files, entries, omitted };
}

/** One CommonJS script, which is the same wherever the project lies and whichever directory this runs in. */
export async function bundleScript(module: string): Promise<string> {
  const file = findModule(resolve(module));
  if (!file) throw new Error(`there is no module at ${resolve(module)}`);
  const [output] = await compile({
    entryPoints: [file],
    absWorkingDir: dirname(file),
    format: 'cjs',
    // A script has no `import()`, so each becomes a `require`.
    supported: { 'dynamic-import': false },
    plugins: [refuseNative('bundle'), LEAVE_LONGSHORE],
  });
  refuseLocation(output!.text, 'bundle');
  return output!.text.replace(/^#!.*/, '');
}

async function compile(options: BuildOptions): Promise<OutputFile[]> {
  const { outputFiles } = await build({
    ...options,
    write: false,
    bundle: true,
    platform: 'node',
    target: 'node20.19',
    keepNames: true,
    define: { 'import.meta': LOCATION, __dirname: LOCATION, __filename: LOCATION },
    logLevel: 'silent',
    logOverride: { 'unsupported-dynamic-import': 'error', 'unsupported-require-call': 'error' },
  }).catch((error: Partial<BuildFailure>) => {
    throw error.errors ? new Error(error.errors.map(describe).join('\n')) : (error as Error);
  });
  return outputFiles;
}

function refuseNative(target: Target): Plugin {
  const textOf = (file: string): string =>
    target === 'image' ? nativeError(file).message : `${file} has native code, which a bundle cannot hold`;
  return {
    name: 'native',
    setup: (bundler) =>
      bundler.onLoad({ filter: /\.node$/ }, ({ path }) => ({
        errors: [{ text: textOf(relative('.', path)) }],
      })),
  };
}

const LEAVE_LONGSHORE: Plugin = {
  name: 'longshore',
  setup: (bundler) =>
    bundler.onResolve({ filter: /^longshore($|\/)/ }, ({ path }) =>
      OWN_MODULES.has(path)
        ? { external: true }
        : { errors: [{ text: `a deployed function cannot import ${path}` }] },
    ),
};

/**
 * Leaves imports of installed packages as they are, and notes their folders. A linked package, as in a workspace, is
 * compiled like the project's own code.
 */
function leavePackages(imported: Map<string, string>): Plugin {
  return {
    name: 'packages',
    setup(bundler) {
      bundler.onResolve({ filter: /^[\w@]/ }, async ({ path, kind, resolveDir, pluginData }) => {
        const name = path.split('/', path.startsWith('@') ? 2 : 1).join('/');
        if (name === 'longshore') return { external: true };
        const folder = pluginData || isBuiltin(path) ? undefined : findPackage(name, resolveDir);
        if (!folder?.split(sep).includes('node_modules')) return undefined;
        const file = (await bundler.resolve(path, { kind, resolveDir, pluginData: true })).path;
        if (!file.startsWith(join(folder, sep)) || !/\.([cm]?js|node)$/.test(file)) return undefined;
        if ((imported.get(name) ?? folder) !== folder) {
          return { errors: [{ text: `the project imports two copies of ${name}. Run npm dedupe` }] };
        }
        imported.set(name, folder);
        return { external: true };
      });
    },
  };
}

function describe({ location, text }: Message): string {
  return location ? `${location.file}:${location.line}: ${text}` : text;
}

/** A file that is read by a path from a module's own would be missing, perhaps only when a rare branch runs. */
function refuseLocation(compiled: string, target: Target): void {
  const at = compiled.indexOf(LOCATION);
  if (at < 0) return;
  const source =
    compiled
      .slice(0, at)
      .match(/(?<=^\/\/ ).+/gm)
      ?.at(-1) ?? 'a module';
  throw new Error(
    `${source} uses import.meta, __dirname or __filename, but the files around it are not in the ${target}. ` +
      'Import such data as JSON or as a module, or mount it and read it by an absolute path',
  );
}
