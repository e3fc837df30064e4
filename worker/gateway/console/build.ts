// Bundles the page. `npm run build` runs this from the source, so the package needs none of these libraries.

import { readFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { build } from 'esbuild';
import { ASSETS } from './router.ts';

const BUNDLED = ['preact', 'uplot'];

async function licenceOf(name: string): Promise<string> {
  const root = dirname(createRequire(import.meta.url).resolve(`${name}/package.json`));
  return `/*! ${name}\n${await readFile(join(root, 'LICENSE'), 'utf8')}*/`;
}

await build({
  absWorkingDir: join(import.meta.dirname, 'page'),
  entryPoints: { console: 'main.tsx', index: 'index.html', icon: 'icon.svg' },
  loader: { '.html': 'copy', '.svg': 'copy' },
  outdir: ASSETS,
  bundle: true,
  minify: true,
  format: 'esm',
  target: 'es2023',
  footer: { js: (await Promise.all(BUNDLED.map(licenceOf))).join('\n') },
});
