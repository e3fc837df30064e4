import Module, { createRequire, register } from 'node:module';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { OWN_MODULES } from './own-modules.ts';

let isTypeScriptRegistered = false;
let isSdkRegistered = false;

/**
 * Imports a user's module so that its `longshore` is the running copy, whether it has another installed or none.
 * With two copies, errors would fail `instanceof`.
 */
export async function importUserModule(file: string, hasTypeScript: boolean): Promise<unknown> {
  // Hooks slow every later import, and the SDK must be loaded before CommonJS can require it without a wait.
  await import('../../sdk/index.ts');
  if (hasTypeScript && !isTypeScriptRegistered) {
    (await import('tsx/esm/api')).register();
    isTypeScriptRegistered = true;
    // The hooks registered last run first.
    isSdkRegistered = false;
  }
  // Hooks run on a thread of their own, which a compiled project that runs its own copy can do without.
  if (!isSdkRegistered && (hasTypeScript || !findsRunningCopy(file))) {
    register('./hooks.js', import.meta.url);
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
