import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { readdir, realpath } from 'node:fs/promises';
import { delimiter, resolve } from 'node:path';

/**
 * The version of a Trivy that calls itself `dev`, as conda-forge's does. Its Go build info has none either, so this
 * takes conda's record of the package. Without one it is `dev+DIGEST`, which at least changes with the program.
 */
export async function versionOfUnnamed(program: string): Promise<string> {
  const candidates = (process.env.PATH ?? '').split(delimiter).map((folder) => resolve(folder, program));
  const files = await Promise.all(candidates.map((file) => realpath(file).catch(() => undefined)));
  const file = files.find(Boolean) ?? program;
  const records = await readdir(resolve(file, '../../conda-meta')).catch(() => []);
  const version = records.map((name) => /^trivy-(\d[^-]*)-[^-]+\.json$/.exec(name)?.[1]).find(Boolean);
  if (version) return version;
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(file) as AsyncIterable<Buffer>) hash.update(chunk);
  return `dev+${hash.digest('hex').slice(0, 12)}`;
}
