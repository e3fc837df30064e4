// Loads the entries of `--functions`, which are bundled names or users' modules, and gives each controller a version.
// A version is a digest of source text and settings alone, so it is equal in all processes that run the same code.
import { createHash } from 'node:crypto';
import { readFileSync, realpathSync, statSync } from 'node:fs';
import Module, { createRequire, register } from 'node:module';
import { basename, dirname, extname, resolve } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import type { KubeObject } from '../../infra/kube/types.ts';
import { isMapping } from '../../infra/primitives/json.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { admissionsOf, type Definition, isAdmission, isController } from '../manifests/crds.ts';
import { enabledName } from '../manifests/member-webhooks.ts';
import { fileOf } from '../model/release.ts';
import type { LoadedController } from '../model/runtime.ts';
import { checkAdmission } from '../sdk/admission-checks.ts';
import type { Controller } from '../sdk/controller.ts';
import { ownedSources } from '../sdk/declarations.ts';
import { checkDefinition } from '../sdk/define-controller.ts';
import { quote } from '../sdk/parsers.ts';
import { isResource } from '../sdk/resource.ts';
import { OWN_MODULES } from './loader-hooks.ts';
import { FUNCTIONS, nameOf, type SettingValues } from './settings/settings.ts';

interface BundledFunction {
  /** Under functions/. */
  folder: string;
  load(): Promise<unknown>;
  examples?(): Promise<{ default: KubeObject[] }>;
}

export interface LoadedFunctions {
  controllers: LoadedController[];
  /** Everything that the modules export: controllers, admissions and resources. */
  definitions: Definition[];
  /** The entry of `--functions` that each definition came from, by its `enabledName`. */
  origins: Map<string, string>;
}

const BUNDLED: Record<string, BundledFunction> = {
  rbac: {
    folder: 'rbac',
    load: () => import('../../functions/rbac/index.ts'),
    examples: () => import('../../functions/rbac/examples.ts'),
  },
  'fleet-rbac': {
    folder: 'rbac/fleet',
    load: () => import('../../functions/rbac/fleet/index.ts'),
    examples: () => import('../../functions/rbac/fleet/examples.ts'),
  },
  'config-audit': {
    folder: 'config-audit',
    load: () => import('../../functions/config-audit/index.ts'),
    examples: () => import('../../functions/config-audit/examples.ts'),
  },
  vulnerabilities: {
    folder: 'vulnerabilities',
    load: () => import('../../functions/vulnerabilities/index.ts'),
  },
  cis: { folder: 'cis', load: () => import('../../functions/cis/index.ts') },
  stack: { folder: 'stack', load: () => import('../../functions/stack/index.ts') },
  elastic: {
    folder: 'elastic',
    load: () => import('../../functions/elastic/index.ts'),
    examples: () => import('../../functions/elastic/examples.ts'),
  },
};

// A match in a comment or a string does no harm: at worst one more file is read.
const IMPORT =
  /\b(?:from|import|require)\s*(?:\(\s*)?(['"`])(\.\.?(?:\/[^'"`\n]*)?|longshore\/config-audit)\1/g;
const EXTENSIONS = ['.ts', '.tsx', '.mts', '.js', '.mjs', '.cjs', '.json'];

let isTypeScriptRegistered = false;
let isSdkRegistered = false;

/** Imports bundled functions and users' modules. Paths are taken from the working directory. */
export async function loadFunctions(settings: SettingValues<typeof FUNCTIONS>): Promise<LoadedFunctions> {
  // Functions read it as they load, and the flag or a cleaned list may differ from it.
  process.env.WATCH_NAMESPACE = settings.namespaces?.join(',') ?? '';
  const origins = new Map<string, string>();
  const loaded: LoadedFunctions = { controllers: [], definitions: [], origins };
  // An empty list would mean the default, so an installation that has only deployed functions says `none`.
  for (const entry of settings.functions.filter((each) => each !== 'none')) {
    try {
      const { controllers, definitions } = await loadEntry(entry);
      loaded.definitions.push(...definitions);
      // This refuses a name that an earlier entry has taken.
      admissionsOf(loaded.definitions);
      for (const each of definitions) if (!isController(each)) origins.set(enabledName(each), entry);
      for (const found of controllers) {
        const { name } = found.controller;
        const origin = origins.get(name);
        if (origin) throw new Error(`the controller ${quote(name)} is also defined by ${quote(origin)}`);
        origins.set(name, entry);
        loaded.controllers.push(found);
      }
    } catch (error) {
      const problem = `${nameOf(FUNCTIONS.functions)} cannot load ${quote(entry)}: ${messageOf(error)}`;
      throw new Error(problem + locationOf(error), { cause: error });
    }
  }
  return loaded;
}

/** The example objects of the bundled functions among `entries`. */
export async function loadExamples(entries: string[]): Promise<KubeObject[]> {
  const modules = await Promise.all(entries.flatMap((entry) => BUNDLED[entry]?.examples?.() ?? []));
  return modules.flatMap((module) => module.default);
}

/** Checks what a module exports by default, or what a caller passes as its controllers. */
export function controllersOf(value: unknown, what: string): Controller[] {
  const controllers = [value].flat() as (Controller | undefined)[];
  if (controllers.length === 0 || controllers.some((item) => typeof item?.reconcile !== 'function')) {
    throw new Error(`${what} must be a controller from defineController, or an array of them`);
  }
  for (const controller of controllers as Controller[]) checkDefinition(controller);
  return controllers as Controller[];
}

/** As `controllersOf`, where admissions and resources may be given too. */
export function definitionsOf(value: unknown, what: string): Definition[] {
  const definitions = [value].flat() as Definition[];
  const isKnown = (item: Definition): boolean =>
    isMapping(item) && (isController(item) || isAdmission(item) || isResource(item));
  if (definitions.length === 0 || !definitions.every(isKnown)) {
    throw new Error(
      `${what} must be a controller from defineController, an admission, a resource, or an array of them`,
    );
  }
  for (const controller of definitions.filter(isController)) checkDefinition(controller);
  for (const admission of admissionsOf(definitions)) checkAdmission(admission);
  return definitions;
}

/** Throws if a caller's option `controllers` has one name twice. */
export function checkDistinct(controllers: Controller[]): void {
  const names = controllers.map(({ name }) => name);
  const repeated = names.find((name, index) => names.indexOf(name) < index);
  if (repeated) throw new TypeError(`controllers has "${repeated}" twice`);
}

async function loadEntry(entry: string): Promise<Omit<LoadedFunctions, 'origins'>> {
  const bundled = Object.hasOwn(BUNDLED, entry) ? BUNDLED[entry] : undefined;
  const file = findModule(bundled ? fileOf(`functions/${bundled.folder}`) : pathOf(entry));
  if (!file) throw new Error(`there is no module at ${resolve(entry)}`);
  const sources = readSourceFiles(file);
  const hasTypeScript = [...sources.keys()].some((path) => /\.(m?ts|tsx)$/.test(path));
  const module = await (bundled?.load() ?? importUserModule(file, hasTypeScript));
  const definitions = definitionsOf(defaultExportOf(module), 'its default export');
  const controllers = definitions.filter(isController).map((controller) => ({
    controller,
    version: versionOf(controller, [...sources.values()]),
    origin: basename(entry),
  }));
  return { controllers, definitions };
}

/** Any other entry of `--functions` is the name of a bundled function. */
export function isModulePath(entry: string): boolean {
  return /[./]/.test(entry);
}

function pathOf(entry: string): string {
  if (isModulePath(entry)) return resolve(entry);
  const names = Object.keys(BUNDLED).join(', ');
  throw new Error(
    `it is not a bundled function (${names}). For a module, write a path such as ./${entry}.ts`,
  );
}

function defaultExportOf(module: unknown): unknown {
  const exported = (module as { default?: { __esModule?: boolean; default?: unknown } }).default;
  // A module compiled to CommonJS has its default export one level down.
  return exported?.__esModule ? exported.default : exported;
}

/** The line of the user's code that threw, which is shown instead of a stack trace. */
function locationOf(error: unknown): string {
  const locations = String((error as Error | undefined)?.stack).matchAll(
    /(?:^|at |\()(?:file:\/\/)?(\/[^\n()]+:\d+)\)?$/gm,
  );
  const isOurs = (location: string): boolean =>
    location.includes('/node_modules/') ||
    ['worker', 'functions'].some((folder) => location.startsWith(fileOf(folder)));
  const location = [...locations].map(([, found = '']) => found).find((found) => !isOurs(found));
  return location ? ` (at ${location})` : '';
}

/**
 * Imports a user's module so that its `longshore` is the running copy, whether it has another installed or none.
 * With two copies, errors would fail `instanceof`.
 */
async function importUserModule(file: string, hasTypeScript: boolean): Promise<unknown> {
  // The SDK is loaded first, because hooks slow every later import, and CommonJS can require only a loaded module.
  await import('../sdk/index.ts');
  if (hasTypeScript && !isTypeScriptRegistered) {
    (await import('tsx/esm/api')).register();
    isTypeScriptRegistered = true;
    // The hooks registered last run first.
    isSdkRegistered = false;
  }
  // Hooks run on a thread of their own, which a compiled project that runs its own copy can do without.
  if (!isSdkRegistered && (hasTypeScript || !findsRunningCopy(file))) {
    register(pathToFileURL(fileOf('worker/manager/loader-hooks.js')));
    redirectRequire();
    isSdkRegistered = true;
  }
  return import(pathToFileURL(file).href);
}

function findsRunningCopy(file: string): boolean {
  try {
    return createRequire(file).resolve('longshore') === fileURLToPath(OWN_MODULES.get('longshore')!);
  } catch {
    return false;
  }
}

/** Before Node 22.15, no public hook reaches `require`. */
function redirectRequire(): void {
  const commonJs = Module as unknown as { _resolveFilename: (request: string, ...rest: unknown[]) => string };
  const original = commonJs._resolveFilename;
  commonJs._resolveFilename = (request, ...rest) => {
    const own = OWN_MODULES.get(request);
    return own ? fileURLToPath(own) : original.call(Module, request, ...rest);
  };
}

/** The real path of the file that an import of `path` leads to, with the endings that TypeScript lets one omit. */
export function findModule(path: string): string | undefined {
  const candidates = [
    path,
    path.replace(/\.(m?)js$/, '.$1ts'),
    ...EXTENSIONS.map((extension) => path + extension),
    ...EXTENSIONS.map((extension) => resolve(path, `index${extension}`)),
  ];
  const found = candidates.find(isFile);
  return found && realpathSync(found);
}

function isFile(path: string): boolean {
  try {
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/**
 * The text of a module and of every file that it reaches by relative imports, by path, in the order of those
 * imports. `longshore/config-audit` counts too, so an upgrade of its checks changes the version of a module that
 * imports it. Line ends and byte order marks, which differ between checkouts, are evened out.
 */
export function readSourceFiles(entry: string): Map<string, string> {
  const files = new Map([[entry, readText(entry)]]);
  for (const [file, text] of files) {
    if (extname(file) === '.json') continue;
    for (const [, , specifier = ''] of text.matchAll(IMPORT)) {
      const own = OWN_MODULES.get(specifier);
      const imported = findModule(own ? fileURLToPath(own) : resolve(dirname(file), specifier));
      if (imported && !files.has(imported)) files.set(imported, readText(imported));
    }
  }
  return files;
}

function readText(file: string): string {
  return readFileSync(file, 'utf8')
    .replace(/^\uFEFF/, '')
    .replaceAll('\r\n', '\n');
}

/** A digest of code and of the controller's settings. Neither paths nor the order of keys affect it. */
export function versionOf(controller: Controller, code: string[]): string {
  const text = JSON.stringify([code, controller.settings], (_key, value: unknown) =>
    isMapping(value)
      ? Object.fromEntries(Object.entries(value).sort(([left], [right]) => (left < right ? -1 : 1)))
      : value,
  );
  return createHash('sha256').update(text).digest('hex').slice(0, 16);
}

/** The text of each function in a definition, for a controller whose module is unknown. */
export function functionSources(controller: Controller): string[] {
  const parts: object[] = [
    controller,
    ...ownedSources(controller),
    ...(controller.watches ?? []),
    ...(controller.triggers ?? []),
    ...(controller.indexes ?? []),
  ];
  return parts.flatMap((part) =>
    Object.values(part)
      .filter((value) => typeof value === 'function')
      .map(String),
  );
}
