import { readFileSync, realpathSync, statSync } from 'node:fs';
import { dirname, extname, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { OWN_MODULES } from './own-modules.ts';

// A match in a comment or a string does no harm: at worst one more file is read.
const IMPORT =
  /\b(?:from|import|require)\s*(?:\(\s*)?(['"`])(\.\.?(?:\/[^'"`\n]*)?|longshore\/config-audit)\1/g;
const EXTENSIONS = ['.ts', '.tsx', '.mts', '.js', '.mjs', '.cjs', '.json'];

/** The real path of the file that an import of `path` leads to, with the endings that TypeScript lets one omit. */
export function findModule(path: string): string | undefined {
  const candidates = [
    path,
    path.replace(/\.(m?)js$/, '.$1ts'),
    ...EXTENSIONS.map((extension) => path + extension),
    ...EXTENSIONS.map((extension) => resolve(path, `index${extension}`)),
  ];
  const found = candidates.find(isFile);
  return found && realpathSync(found);
}

function isFile(path: string): boolean {
  try {
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/**
 * The text of a module and of every file that it reaches by relative imports, by path, in the order of those
 * imports. The bundled checks count too, so that new ones refresh the reports of a module that adds to them. Line ends
 * and byte order marks, which differ between checkouts, are evened out.
 */
export function readSourceFiles(entry: string): Map<string, string> {
  const files = new Map([[entry, readText(entry)]]);
  for (const [file, text] of files) {
    if (extname(file) === '.json') continue;
    for (const [, , specifier = ''] of text.matchAll(IMPORT)) {
      const own = OWN_MODULES.get(specifier);
      const imported = findModule(own ? fileURLToPath(own) : resolve(dirname(file), specifier));
      if (imported && !files.has(imported)) files.set(imported, readText(imported));
    }
  }
  return files;
}

function readText(file: string): string {
  return readFileSync(file, 'utf8')
    .replace(/^\uFEFF/, '')
    .replaceAll('\r\n', '\n');
}
