import { mkdtemp, readFile, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/** Writes each TypeScript block of a page to a new temporary directory, under the name in its first line. */
export async function writeExamples(page: URL): Promise<{ directory: string; files: string[] }> {
  const directory = await mkdtemp(join(tmpdir(), 'longshore-examples-'));
  await writeFile(join(directory, 'package.json'), '{ "type": "module" }');
  const files: string[] = [];
  for (const [, code = ''] of (await readFile(page, 'utf8')).matchAll(/^```ts\r?\n(.*?)^```/gms)) {
    const name = /^\/\/ ([\w-]+\.ts)\b/.exec(code)?.[1];
    if (!name) throw new Error(`An example must start with "// name.ts":\n${code}`);
    files.push(join(directory, name));
    await writeFile(join(directory, name), code);
  }
  return { directory, files };
}
