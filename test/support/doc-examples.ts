import { mkdtemp, readFile, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/** The TypeScript and YAML blocks of a page, in order, each with the file name in its first line. */
export async function readExamples(page: URL): Promise<{ name: string; code: string }[]> {
  const blocks = (await readFile(page, 'utf8')).matchAll(/^```(ts|yaml)\r?\n(.*?)^```/gms);
  return [...blocks].flatMap(([, language, code = '']) => {
    const name = /^(?:\/\/|#) ([\w.-]+\.(?:ts|yaml))\b/.exec(code)?.[1];
    if (!name && language === 'ts') throw new Error(`An example must start with "// name.ts":\n${code}`);
    return name ? { name, code } : [];
  });
}

/** The shell blocks between a heading, such as `## Install`, and the next, each as its lines without comments. */
export async function readCommands(page: URL, heading: string): Promise<string[][]> {
  const [, rest] = `\n${await readFile(page, 'utf8')}`.replaceAll('\r', '').split(`\n${heading}\n`);
  if (rest === undefined) throw new Error(`${page.pathname} has no heading ${heading}`);
  const blocks = rest.split('\n##')[0]!.matchAll(/^```sh\n(.*?)\n```/gms);
  return [...blocks].map(([, code = '']) => code.split('\n').map((line) => line.replace(/ +# .*/, '')));
}

/** Writes each TypeScript block of the pages to a new temporary directory. */
export async function writeExamples(...pages: URL[]): Promise<{ directory: string; files: string[] }> {
  const directory = await mkdtemp(join(tmpdir(), 'longshore-examples-'));
  await writeFile(join(directory, 'package.json'), '{ "type": "module" }');
  const files: string[] = [];
  for (const { name, code } of (await Promise.all(pages.map(readExamples))).flat()) {
    if (!name.endsWith('.ts')) continue;
    files.push(join(directory, name));
    await writeFile(join(directory, name), code);
  }
  return { directory, files };
}
