// Runs a bundle's script in this process. Unlike an imported module it can be collected, once nothing uses its
// definitions and its timers are stopped. This is no sandbox: the script has all the power of the process.
import { setMaxListeners } from 'node:events';
import { createRequire, isBuiltin } from 'node:module';
import timers from 'node:timers';
import timerPromises from 'node:timers/promises';
import { promisify } from 'node:util';
import { compileFunction, runInNewContext } from 'node:vm';
import { admissionsOf, type Definition, isController, resourcesOf } from '../../manifests/crds.ts';
import { catalogOf } from '../../model/catalog.ts';
import type { Setup } from '../../sdk/controller.ts';
import { OWN_MODULES } from '../loader-hooks.ts';
import { definitionsOf } from '../loader.ts';

/** Only a script that behaves otherwise than in its trial can reach this. */
const TIMEOUT_MS = 5000;

const requireBuiltin = createRequire(import.meta.url);

export interface BundleScript {
  script: string;
  /** Names it in stack traces. */
  filename: string;
  /** What its controllers' `checkSetup` is called with. A gateway has none. */
  setup: Setup | undefined;
}

type Callback = (...args: unknown[]) => void;

/** The timers of one script. What a callback throws goes to `onError`, where it would otherwise end the process. */
export class ScriptTimers {
  private readonly pending = new Set<NodeJS.Timeout>();
  private readonly stopping = new AbortController();

  readonly promises = {
    ...timerPromises,
    setTimeout: (ms?: number, value?: unknown, options?: object) =>
      timerPromises.setTimeout(ms, value, { signal: this.stopping.signal, ...options }),
    setInterval: (ms?: number, value?: unknown, options?: object) =>
      timerPromises.setInterval(ms, value, { signal: this.stopping.signal, ...options }),
  };

  readonly globals = {
    setTimeout: Object.assign(this.start.bind(this, false), { [promisify.custom]: this.promises.setTimeout }),
    setInterval: this.start.bind(this, true),
    clearTimeout: this.clear.bind(this),
    clearInterval: this.clear.bind(this),
  };

  constructor(private readonly onError: (error: unknown) => void) {
    setMaxListeners(0, this.stopping.signal);
  }

  /** Timers that are started later never fire. */
  stop(): void {
    // An error's stack would keep its callers alive.
    this.stopping.abort('the function has been replaced');
    for (const timer of this.pending) this.clear(timer);
  }

  private start(repeats: boolean, callback: Callback, ms?: number, ...args: unknown[]): NodeJS.Timeout {
    const timer = (repeats ? setInterval : setTimeout)(() => {
      if (!repeats) this.pending.delete(timer);
      try {
        callback.apply(timer, args);
      } catch (error) {
        this.onError(error);
      }
    }, ms);
    this.pending.add(timer);
    if (this.stopping.signal.aborted) this.clear(timer);
    return timer;
  }

  private clear(timer: NodeJS.Timeout): void {
    this.pending.delete(timer);
    clearTimeout(timer);
  }
}

function refuseExit(): never {
  throw new Error('a deployed function may not call process.exit');
}

const guardedProcess = new Proxy(process, {
  get: (target, name): unknown => (name === 'exit' ? refuseExit : Reflect.get(target, name)),
});

/** Imports the parts of Longshore that a script may require. */
export async function importsOf({ script }: BundleScript): Promise<Map<string, unknown>> {
  const used = [...OWN_MODULES].filter(([name]) => script.includes(name));
  return new Map(await Promise.all(used.map(async ([name, url]) => [name, await import(url.href)] as const)));
}

/** Resolves to the script's definitions, once they have passed every check that needs no other function. */
export async function evaluate(
  { script, filename, setup }: BundleScript,
  imports: Map<string, unknown>,
  own: ScriptTimers,
): Promise<Definition[]> {
  const replaced: Record<string, unknown> = {
    process: guardedProcess,
    timers: { ...timers, ...own.globals, promises: own.promises },
    'timers/promises': own.promises,
  };
  function require(name: string): unknown {
    if (imports.has(name)) return imports.get(name);
    if (!isBuiltin(name)) throw new Error(`it requires ${name}, which is not in the bundle`);
    return replaced[name.replace('node:', '')] ?? requireBuiltin(name);
  }
  const module = { exports: {} as { default?: unknown } };
  const scope = { module, exports: module.exports, require, process: guardedProcess, ...own.globals };
  // The script has a function of its own, so that it may declare any of these names itself.
  const source = `return function () {${script}\n}`;
  const outer = compileFunction(source, Object.keys(scope), { filename }) as (...all: unknown[]) => Callback;
  const run = outer(...Object.values(scope)).bind(module.exports);
  runInNewContext('run()', { run }, { timeout: TIMEOUT_MS, displayErrors: false });

  const definitions = definitionsOf(module.exports.default, 'its default export');
  const controllers = definitions.filter(isController);
  admissionsOf(definitions);
  resourcesOf(definitions);
  catalogOf(controllers.map((controller) => ({ controller, version: '' })));
  for (const controller of controllers) {
    const { name, dedicated } = controller;
    if (controllers.filter((other) => other.name === name).length > 1)
      throw new Error(`it has two controllers named "${name}"`);
    if (dedicated)
      throw new Error(`the controller "${name}" is dedicated, so it must be in its workers' image`);
    if (setup) await controller.checkSetup?.(setup);
  }
  return definitions;
}
