import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { KubeObject } from '../../../infra/kube/types.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { type Definition, isController } from '../../manifests/crds.ts';
import type { LoadedController } from '../../model/runtime.ts';
import { checkDefinition } from '../../sdk/check-definition.ts';
import type { Controller } from '../../sdk/controller.ts';
import type { Resource } from '../../sdk/resource.ts';
import { quote } from '../settings/parsers.ts';
import { nameOf, type Values } from '../settings/setting.ts';
import { FUNCTIONS } from '../settings/settings.ts';
import { findModule, readSourceFiles } from './source-files.ts';
import { versionOf } from './version.ts';

interface Bundled {
  /** Under functions/. */
  folder: string;
  load(): Promise<unknown>;
  examples?(): Promise<{ default: KubeObject[] }>;
}

export interface LoadedFunctions {
  controllers: LoadedController[];
  /** Everything that the modules export: the controllers, and resources that need none. */
  definitions: Definition[];
  /** The entry of `--functions` that each controller came from, by its name. */
  origins: Map<string, string>;
}

const BUNDLED = new Map<string, Bundled>([
  [
    'rbac',
    {
      folder: 'rbac',
      load: () => import('../../../functions/rbac/index.ts'),
      examples: () => import('../../../functions/rbac/examples.ts'),
    },
  ],
  [
    'fleet-rbac',
    {
      folder: 'rbac/fleet',
      load: () => import('../../../functions/rbac/fleet/index.ts'),
      examples: () => import('../../../functions/rbac/fleet/examples.ts'),
    },
  ],
  [
    'config-audit',
    {
      folder: 'config-audit',
      load: () => import('../../../functions/config-audit/index.ts'),
      examples: () => import('../../../functions/config-audit/examples.ts'),
    },
  ],
  [
    'vulnerabilities',
    {
      folder: 'vulnerabilities',
      load: () => import('../../../functions/vulnerabilities/index.ts'),
    },
  ],
  [
    'cis',
    {
      folder: 'cis',
      load: () => import('../../../functions/cis/index.ts'),
    },
  ],
  [
    'stack',
    {
      folder: 'stack',
      load: () => import('../../../functions/stack/index.ts'),
    },
  ],
]);

/** Imports bundled functions and users' modules. Paths are taken from the working directory. */
export async function loadFunctions(settings: Values<typeof FUNCTIONS>): Promise<LoadedFunctions> {
  // Functions read it as they load, and the flag or a cleaned list may differ from it.
  process.env.WATCH_NAMESPACE = settings.namespaces?.join(',') ?? '';
  const origins = new Map<string, string>();
  const loaded: LoadedFunctions = { controllers: [], definitions: [], origins };
  for (const entry of settings.functions) {
    try {
      const { controllers, definitions } = await loadEntry(entry);
      loaded.definitions.push(...definitions);
      for (const found of controllers) {
        const { name } = found.controller;
        const origin = origins.get(name);
        if (origin) throw new Error(`the controller ${quote(name)} is also defined by ${quote(origin)}`);
        origins.set(name, entry);
        loaded.controllers.push(found);
      }
    } catch (error) {
      const problem = `${nameOf(FUNCTIONS.functions)} cannot load ${quote(entry)}: ${messageOf(error)}`;
      throw new Error(problem + placeOf(error), { cause: error });
    }
  }
  return loaded;
}

/** The example objects of the bundled functions among `entries`. */
export async function loadExamples(entries: string[]): Promise<KubeObject[]> {
  const modules = await Promise.all(entries.flatMap((entry) => BUNDLED.get(entry)?.examples?.() ?? []));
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

/** As `controllersOf`, where resources may be given too. */
export function definitionsOf(value: unknown, what: string): Definition[] {
  const items = [value].flat() as (Resource | undefined)[];
  const resources = items.filter((item): item is Resource => typeof item?.crd === 'function');
  const others = items.filter((item) => typeof item?.crd !== 'function');
  return resources.length > 0 && others.length === 0
    ? resources
    : [...controllersOf(others, what), ...resources];
}

async function loadEntry(entry: string): Promise<Omit<LoadedFunctions, 'origins'>> {
  const bundled = BUNDLED.get(entry);
  const file = findModule(
    bundled ? fileURLToPath(new URL(`../../../functions/${bundled.folder}`, import.meta.url)) : pathOf(entry),
  );
  if (!file) throw new Error(`there is no module at ${resolve(entry)}`);
  const sources = readSourceFiles(file);
  const hasTypeScript = [...sources.keys()].some((path) => /\.(m?ts|tsx)$/.test(path));
  const module = await (bundled?.load() ??
    (await import('./import-user-module.ts')).importUserModule(file, hasTypeScript));
  const definitions = definitionsOf(defaultExportOf(module), 'its default export');
  const controllers = definitions
    .filter(isController)
    .map((controller) => ({ controller, version: versionOf(controller, [...sources.values()]) }));
  return { controllers, definitions };
}

function pathOf(entry: string): string {
  if (/[./]/.test(entry)) return resolve(entry);
  const names = [...BUNDLED.keys()].join(', ');
  throw new Error(
    `it is not a bundled function (${names}). For a module, write a path such as ./${entry}.ts`,
  );
}

function defaultExportOf(module: unknown): unknown {
  const exported = (module as { default?: { __esModule?: boolean; default?: unknown } }).default;
  // A module compiled to CommonJS has its default export one level down.
  return exported?.__esModule ? exported.default : exported;
}

/** The line of the user's code that threw, in place of a stack trace. */
function placeOf(error: unknown): string {
  const home = fileURLToPath(new URL('../../..', import.meta.url));
  const places = String((error as Error | undefined)?.stack).matchAll(
    /(?:^|at |\()(?:file:\/\/)?(\/[^\n()]+:\d+)\)?$/gm,
  );
  const isOurs = (place: string): boolean =>
    place.includes('/node_modules/') ||
    ['worker', 'functions'].some((folder) => place.startsWith(home + folder));
  const place = [...places].map(([, found = '']) => found).find((found) => !isOurs(found));
  return place ? ` (at ${place})` : '';
}
