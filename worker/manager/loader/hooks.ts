// Module hooks, which Node runs on a thread of their own.
import type { ResolveHook } from 'node:module';
import { OWN_MODULES } from './own-modules.ts';

export const resolve: ResolveHook = async (specifier, context, next) => {
  const own = OWN_MODULES.get(specifier);
  if (own) return { url: own.href, shortCircuit: true };
  const resolved = await next(specifier, context);
  // Without "type": "module" in a package.json above it, tsx would compile the file to CommonJS.
  return /\.tsx?$/.test(resolved.url) ? { ...resolved, format: 'module' } : resolved;
};
