// The version of this release of Longshore, and where its files are.

import { createRequire } from 'node:module';
import { dirname } from 'node:path';
import { fileURLToPath } from 'node:url';

const require = createRequire(import.meta.url);

/** The package's folder. It refers to itself by name, because dist/ and the source lie at different depths. */
export const HOME = dirname(require.resolve('longshore/package.json'));

export const VERSION = (require('longshore/package.json') as { version: string }).version;

export const USER_AGENT = `longshore/${VERSION}`;

/**
 * A file by its path from the root of the running code, which is dist/ or the source. The build moves a module into a
 * chunk, so its own `import.meta.url` does not say where its neighbours are. This one is two folders deep either way.
 */
export function fileOf(path: string): string {
  return fileURLToPath(new URL(`../../${path}`, import.meta.url));
}
