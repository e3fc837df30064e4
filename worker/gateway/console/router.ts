// Serves the console's page at `/`, and its files beside it. They hold no data, so they need no token.

import { join } from 'node:path';
import express, { type Router } from 'express';
import { HOME } from '../../model/release.ts';

/** Found by the package's name, so that the source serves the same build as dist/ does. */
export const ASSETS = join(HOME, 'dist/worker/gateway/console/assets');

const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  // With no policy allowed, the browser refuses every string that would be parsed as markup or code.
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
];

const HEADERS = new Map([
  ['content-security-policy', POLICY.join('; ')],
  ['cross-origin-resource-policy', 'same-origin'],
  ['referrer-policy', 'no-referrer'],
  ['x-content-type-options', 'nosniff'],
  ['x-frame-options', 'DENY'],
  // The files keep their names across releases.
  ['cache-control', 'no-cache'],
]);

export function consoleRouter(): Router {
  return express
    .Router()
    .use(express.static(ASSETS, { redirect: false, setHeaders: (response) => response.setHeaders(HEADERS) }));
}
