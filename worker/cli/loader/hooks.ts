// Module hooks, which Node runs on a thread of their own.
import type { InitializeHook, ResolveHook } from 'node:module';

let sdkUrl: string;

export const initialize: InitializeHook<string> = (url) => {
  sdkUrl = url;
};

export const resolve: ResolveHook = async (specifier, context, next) => {
  if (specifier === 'longshore') return { url: sdkUrl, shortCircuit: true };
  const resolved = await next(specifier, context);
  // Without "type": "module" in a package.json above it, tsx would compile the file to CommonJS.
  return /\.tsx?$/.test(resolved.url) ? { ...resolved, format: 'module' } : resolved;
};
