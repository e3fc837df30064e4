// Writes a set of files as a folder. A list of checksums in the folder tells an earlier build from anybody's own work.
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';

/** Contents by relative path. */
export type Files = Map<string, string | Buffer>;

const CHECKSUMS = '.longshore-checksums';

export function sha256(content: string | Buffer): string {
  return createHash('sha256').update(content).digest('hex');
}

/** In the format of `sha256sum`. */
export function checksumsOf(files: Files): string {
  const paths = [...files.keys()].sort();
  return paths.map((path) => `${sha256(files.get(path)!)}  ${path}\n`).join('');
}

/** The image's user is not their owner, so the files are readable by all, whatever the umask. */
export function writeFiles(root: string, files: Files): void {
  const umask = process.umask(0o022);
  try {
    for (const [path, content] of files) {
      mkdirSync(dirname(join(root, path)), { recursive: true });
      const isScript = content.slice(0, 2).toString() === '#!';
      writeFileSync(join(root, path), content, { mode: isScript ? 0o755 : 0o644 });
    }
  } finally {
    process.umask(umask);
  }
}

/** Throws unless all that the folder holds is as a build left it. */
export function checkReplaceable(root: string): void {
  if (!existsSync(root)) return;
  if (!statSync(root).isDirectory()) throw new Error(`${root} is not a directory. Choose another --out`);
  const list = join(root, CHECKSUMS);
  const written = new Set(existsSync(list) ? readFileSync(list, 'utf8').split('\n') : []);
  function check(folder: string): void {
    for (const entry of readdirSync(folder, { withFileTypes: true })) {
      const file = join(folder, entry.name);
      if (entry.isDirectory()) check(file);
      else if (file === list || entry.name === '.DS_Store') continue;
      else if (!entry.isFile() || !written.has(`${sha256(readFileSync(file))}  ${relative(root, file)}`)) {
        throw new Error(
          `${file} was added or changed by someone else, and a build replaces the whole folder. ` +
            'Move the file away, or choose another --out',
        );
      }
    }
  }
  check(root);
}

/** The checksums come first, so that the next build can replace one that was interrupted. */
export function replaceFolder(root: string, files: Files): void {
  checkReplaceable(root);
  for (const name of existsSync(root) ? readdirSync(root) : []) {
    if (name !== CHECKSUMS) rmSync(join(root, name), { recursive: true });
  }
  writeFiles(root, new Map([[CHECKSUMS, checksumsOf(files)], ...files]));
}
