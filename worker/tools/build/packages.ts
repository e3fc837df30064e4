// Copies installed npm packages, with all that they depend on, into one node_modules. They are copied and not compiled,
// so that CommonJS, computed requires and a package's own data files work in the image as they do in the project.
import { existsSync, readdirSync, readFileSync, realpathSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { HOME } from '../../model/release.ts';
import type { Files } from './folder.ts';

/** Longshore needs these packages only for types, or to compile TypeScript. */
const UNUSED = ['@kubernetes/client-node', 'esbuild', 'tsx'];
/** What no running program reads, and where credentials are kept. */
const LEFT_OUT = /^(node_modules|\.git|\.npmrc|\.env(\..*)?|\.kube|.*\.([cm]?ts|[cm]?[jt]s\.map))$/;

type Ranges = Record<string, string>;

interface Manifest {
  version?: string;
  cpu?: string[];
  dependencies?: Ranges;
  optionalDependencies?: Ranges;
  peerDependencies?: Ranges;
}

interface Wanted {
  /** The package and those that led to it, starting with the one that the project imports. */
  chain: string[];
  source: string;
  isOptional: boolean;
  /** The folders in the image of its dependent and of those that hold it, innermost first. */
  scopes: string[];
}

export interface Packages {
  files: Files;
  /** `NAME@VERSION` of each package that the project uses. */
  versions: string[];
  /** The project's optional dependencies that have native code, and so were left out. */
  omitted: string[];
}

/** The real folder of the package that Node finds from a directory. */
export function findPackage(name: string, from: string): string | undefined {
  const folder = join(from, 'node_modules', name);
  if (existsSync(join(folder, 'package.json'))) return realpathSync(folder);
  return dirname(from) === from ? undefined : findPackage(name, dirname(from));
}

/** `imported` has the folder of each package that the project imports. Every `longshore` becomes the running copy. */
export function collectPackages(imported: ReadonlyMap<string, string>): Packages {
  const packages: Packages = { files: new Map(), versions: [], omitted: [] };
  const sources = new Map<string, string>();

  // Breadth first, as npm does it: a package goes to the top, unless another version is in the way.
  function place(roots: [string, string][]): void {
    const queue = roots.map(([name, source]): Wanted => ({
      chain: [name],
      source,
      isOptional: false,
      scopes: [''],
    }));
    for (const { chain, source, isOptional, scopes } of queue) {
      const pathIn = (scope: string): string => join(scope, 'node_modules', chain.at(-1)!);
      const nearest = scopes.map((scope) => sources.get(pathIn(scope))).find(Boolean);
      if (nearest === source) continue;
      const manifest = JSON.parse(readFileSync(join(source, 'package.json'), 'utf8').trimStart()) as Manifest;
      const paths = source === HOME ? ['package.json', 'LICENSE', ...filesIn(HOME, 'dist')] : filesIn(source);
      const isProjects = chain[0] !== 'longshore';
      if (manifest.cpu || paths.some((path) => path === 'binding.gyp' || path.endsWith('.node'))) {
        if (!isOptional) throw nativeError(`the package ${chain.join(' > ')}`);
        if (isProjects) packages.omitted.push(chain.at(-1)!);
        continue;
      }
      const outer = nearest ? scopes : scopes.slice(-1);
      const folder = pathIn(outer[0]!);
      sources.set(folder, source);
      if (isProjects) packages.versions.push(`${chain.at(-1)}@${manifest.version}`);
      for (const path of paths) packages.files.set(join(folder, path), readFileSync(join(source, path)));
      // Longshore's packages stay apart, so that no version in the project gives it and BullMQ two copies of ioredis.
      queue.push(...dependenciesOf(manifest, source, chain, source === HOME ? [folder] : [folder, ...outer]));
    }
  }
  place([...imported].sort(([left], [right]) => (left < right ? -1 : 1)));
  place([['longshore', HOME]]);
  return packages;
}

export function nativeError(what: string): Error {
  return new Error(
    `${what} has native code, which is built for this machine and may not run in the image. ` +
      'Use a package in JavaScript or WebAssembly, or install it in an image of your own',
  );
}

function dependenciesOf(manifest: Manifest, folder: string, chain: string[], scopes: string[]): Wanted[] {
  const { dependencies = {}, optionalDependencies = {}, peerDependencies = {} } = manifest;
  const unused = folder === HOME ? UNUSED : ['longshore'];
  return Object.keys({ ...dependencies, ...optionalDependencies, ...peerDependencies })
    .filter((name) => !name.startsWith('@types/') && !unused.includes(name))
    .flatMap((name) => {
      const source = findPackage(name, folder);
      const isOptional = name in optionalDependencies || !(name in dependencies);
      // Packages name it as a peer for the sake of their types.
      if (isOptional && name === 'typescript') return [];
      if (source) return { chain: [...chain, name], source, isOptional, scopes };
      if (isOptional) return [];
      throw new Error(`the package ${[...chain, name].join(' > ')} is not installed. Run npm install`);
    });
}

/** The paths, from `root`, of the files that are worth copying. Links are not followed, since they could lead anywhere. */
export function filesIn(root: string, folder = ''): string[] {
  return readdirSync(join(root, folder), { withFileTypes: true }).flatMap((entry) => {
    const path = join(folder, entry.name);
    if (LEFT_OUT.test(entry.name)) return [];
    return entry.isDirectory() ? filesIn(root, path) : entry.isFile() ? path : [];
  });
}
