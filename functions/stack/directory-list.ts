import { isAbsolute } from 'node:path';

/** Only commas separate, since a path may have spaces. */
export function parseDirectories(text: string): string[] {
  const directories = text.split(',').flatMap((each) => each.trim() || []);
  const relative = directories.find((directory) => !isAbsolute(directory));
  if (relative === undefined) return directories;
  throw new Error(`must list absolute paths, with commas between them, not ${JSON.stringify(relative)}`);
}
