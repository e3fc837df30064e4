import { lstat, readdir, readlink } from 'node:fs/promises';
import { join, posix } from 'node:path';
import { invalid, unavailable } from '../problem.ts';
import type { ProjectDirectory } from './types.ts';

const PROJECT_FILES = ['Pulumi.yaml', 'Pulumi.yml', 'Pulumi.json'];
/** As many as Linux follows. */
const MAX_LINKS = 40;

/** A leading slash means the source's root, as it does for the Pulumi operator. */
export function parseDirectory(field: string, text = ''): ProjectDirectory {
  const path = posix.normalize(`./${text}`).replace(/\/$/, '');
  if (path.split('/')[0] === '..' || path.includes('\0')) {
    throw invalid(`${field} must be a directory inside the source`);
  }
  return { field, path };
}

/** The worker reads and writes files of the project, so no link to it or in it may lead to the worker's own. */
export async function findProject(root: string, { field, path }: ProjectDirectory): Promise<string> {
  const project = await follow(root, path);
  const entries = await readdir(join(root, project)).catch((): undefined => undefined);
  if (!entries) throw unavailable(`${field}: the source has no directory ${JSON.stringify(path)}`);
  if (!PROJECT_FILES.some((name) => entries.includes(name))) {
    const place = path === '.' ? "the source's root" : JSON.stringify(path);
    throw unavailable(`There is no Pulumi.yaml in ${place}${field ? `: check ${field}` : ''}`);
  }
  await checkLinks(root, project, new Set());
  return join(root, project);
}

/** Also goes through the directories that the links lead to. */
async function checkLinks(root: string, directory: string, seen: Set<string>): Promise<void> {
  if (seen.has(directory)) return;
  seen.add(directory);
  // A directory whose name is not UTF-8 is not found again, here or by anything else in the worker.
  const entries = await readdir(join(root, directory), { withFileTypes: true }).catch(unlessAbsent);
  for (const entry of entries ?? []) {
    const path = posix.join(directory, entry.name);
    if (entry.isDirectory()) await checkLinks(root, path, seen);
    if (!entry.isSymbolicLink()) continue;
    const target = await follow(root, path);
    const found = await lstat(join(root, target)).catch((): undefined => undefined);
    if (found?.isDirectory()) await checkLinks(root, target, seen);
  }
}

/** Where a path in `root` leads. Unlike `realpath`, it also judges a link to a file that does not exist yet. */
async function follow(root: string, path: string): Promise<string> {
  const refusal = (what: string): Error => unavailable(`The symbolic link ${JSON.stringify(path)} ${what}`);
  const reached: string[] = [];
  const ahead = path.split('/');
  let links = 0;
  for (let part = ahead.shift(); part !== undefined; part = ahead.shift()) {
    if (part === '' || part === '.') continue;
    if (part === '..') {
      if (reached.pop() === undefined) throw refusal('leads out of the source');
      continue;
    }
    const bytes = await readlink(join(root, ...reached, part), 'buffer').catch(unlessAbsent);
    const target = bytes?.toString();
    if (target === undefined) reached.push(part);
    else if (target.startsWith('/')) throw refusal('leads out of the source');
    else if (!bytes!.equals(Buffer.from(target))) throw refusal('has a target that is not UTF-8');
    else if (++links > MAX_LINKS) throw refusal('leads in a circle');
    else ahead.unshift(...target.split('/'));
  }
  return reached.join('/') || '.';
}

/** `EINVAL` is what `readlink` says of a file that is no link. */
function unlessAbsent({ code }: NodeJS.ErrnoException): undefined {
  if (code === 'EINVAL' || code === 'ENOENT' || code === 'ENOTDIR') return undefined;
  throw unavailable(`A path in the source cannot be followed: ${code}`);
}
