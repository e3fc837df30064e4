// `longshore init`: copies the template into a new project, and links it to this copy of Longshore.
import {
  existsSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  realpathSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { createRequire } from 'node:module';
import { basename, dirname, join, resolve } from 'node:path';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { HOME } from '../../model/release.ts';
import { print, shellWord } from '../output.ts';

const require = createRequire(import.meta.url);
const TEMPLATE = join(HOME, 'worker/tools/init/template');
const TOOLS = ['@types/node', 'tsx', 'typescript'];
const PROGRAMS = { longshore: 'longshore/dist/worker/cli/main.js', tsc: 'typescript/bin/tsc' };

type Ranges = Record<string, string>;

/** Scaffolds a project that depends on this copy of Longshore. It writes nothing if it would replace anything. */
export async function init(directory: string): Promise<void> {
  if (directory === '') throw new Error('init needs a directory; give . for the current one');
  const root = resolve(directory);
  const files = new Map(
    readdirSync(TEMPLATE).map((name) => [name, readFileSync(join(TEMPLATE, name), 'utf8')]),
  );
  // npm leaves a .gitignore out of a package, so this one is not among the templates.
  files.set('.gitignore', 'node_modules/\n/build/\n');
  files.set('package.json', `${JSON.stringify(manifestOf(packageName(basename(root))), undefined, 2)}\n`);

  let missingTools: string[];
  try {
    const taken = [...files.keys(), 'node_modules'].filter((name) =>
      lstatSync(join(root, name), { throwIfNoEntry: false }),
    );
    if (taken.length > 0)
      throw new Error(`it already has ${taken.join(', ')}. Choose a new directory, or move those away`);
    mkdirSync(root, { recursive: true });
    for (const [name, text] of files) writeFileSync(join(root, name), text, { flag: 'wx' });
    missingTools = linkPackages(join(root, 'node_modules'));
  } catch (error) {
    const isFile = ['ENOTDIR', 'EEXIST'].includes((error as NodeJS.ErrnoException).code ?? '');
    const cause = isFile ? 'a file is in the way of the directory' : messageOf(error);
    throw new Error(`cannot create a project in ${root}: ${cause}`, { cause: error });
  }

  const steps = [
    ...(root === process.cwd() ? [] : [`cd ${shellWord(directory.startsWith('-') ? root : directory)}`]),
    'npm test            # runs controller.ts on a real API server',
    'npm run dev         # keeps it running, and reloads it on save',
    ...(missingTools.length > 0
      ? [`npm install         # fetches ${missingTools.join(' and ')}, to check types`]
      : []),
    'npm run typecheck',
    'npm run build       # writes its Dockerfile and chart, and prints how to deploy them',
  ];
  await print(
    `Created ${root}, linked to the Longshore in ${HOME}\n\n${steps.map((step) => `  ${step}\n`).join('')}`,
  );
}

/** A name that npm accepts, as close to the directory's as it can be. */
export function packageName(directoryName: string): string {
  const words =
    directoryName
      .normalize('NFKD')
      .replace(/\p{M}/gu, '')
      .toLowerCase()
      .match(/[a-z\d]+/g) ?? [];
  const name = words.join('-').slice(0, 200).replace(/-$/, '');
  // A package cannot have the name of its own dependency, nor of a module of Node's.
  const isTaken = ['longshore', ...TOOLS].includes(name) || require.resolve.paths(name) === null;
  return isTaken ? `${name}-operator` : name || 'operator';
}

function manifestOf(name: string): object {
  const own = require('longshore/package.json') as Record<
    'engines' | 'dependencies' | 'devDependencies',
    Ranges
  >;
  const ranges = { ...own.dependencies, ...own.devDependencies };
  return {
    name,
    private: true,
    type: 'module',
    engines: own.engines,
    scripts: {
      build: 'longshore build --functions ./controller.ts',
      dev: 'longshore dev --functions ./controller.ts --examples examples.yaml',
      test: 'node --import tsx --test *.test.ts',
      typecheck: 'tsc',
    },
    // A path, because a package named longshore in a registry is not this one.
    dependencies: { longshore: `file:${HOME}` },
    devDependencies: Object.fromEntries(TOOLS.map((tool) => [tool, ranges[tool]])),
  };
}

/** Links Longshore and the tools installed with it, so that the project runs with no download. Returns the rest. */
function linkPackages(modules: string): string[] {
  function link(target: string, path: string): void {
    mkdirSync(dirname(join(modules, path)), { recursive: true });
    symlinkSync(target, join(modules, path));
  }
  link(HOME, 'longshore');
  const missing: string[] = [];
  for (const tool of TOOLS) {
    const found = require.resolve
      .paths(tool)
      ?.map((parent) => join(parent, tool))
      .find(existsSync);
    if (found) link(realpathSync(found), tool);
    else missing.push(tool);
  }
  for (const [name, file] of Object.entries(PROGRAMS)) {
    if (existsSync(join(modules, file))) link(join('..', file), join('.bin', name));
  }
  return missing;
}
