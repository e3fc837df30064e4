// Module hooks that resolve a user's `longshore` to the running copy. Node loads this file again on a thread of its
// own, so it imports nothing.
import type { ResolveHook } from 'node:module';

const pathOf = (path: string): URL => new URL(`../../${path}.js`, import.meta.url);

/** The entry points that a user's function imports, each at its place in the running copy of Longshore. */
export const OWN_MODULES = new Map([
  ['longshore', pathOf('worker/sdk/index')],
  ['longshore/config-audit', pathOf('functions/config-audit/library')],
]);

export const resolve: ResolveHook = async (specifier, context, next) => {
  const own = OWN_MODULES.get(specifier);
  if (own) return { url: own.href, shortCircuit: true };
  const resolved = await next(specifier, context);
  // Without "type": "module" in a package.json above it, tsx would compile the file to CommonJS.
  return /\.tsx?$/.test(resolved.url) ? { ...resolved, format: 'module' } : resolved;
};
