// The version of this release of Longshore.

import { createRequire } from 'node:module';

/** The package refers to itself by name, because dist/ and the source lie at different depths. */
export const VERSION = (createRequire(import.meta.url)('longshore/package.json') as { version: string })
  .version;

export const USER_AGENT = `longshore/${VERSION}`;
