// Writes chart/generated from the bundled functions' definitions. `npm run chart` runs it, in dist/.
import { execFile } from 'node:child_process';
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { parse, stringify } from 'yaml';

const BUNDLED = { LONGSHORE_FUNCTIONS: 'rbac,fleet-rbac,config-audit,vulnerabilities,cis,stack,elastic' };
const LOCAL_STACK = { LONGSHORE_FUNCTIONS: 'stack', LONGSHORE_STACK_RUNNER: 'local' };
const CONFINED = { WATCH_NAMESPACE: 'any' };
const HEADER = "# Generated from the functions' definitions by `npm run chart`.\n";
const CLI = fileURLToPath(new URL('../../worker/cli/main.js', import.meta.url));

interface GeneratedValues {
  definitions: object;
  customResourceDefinitions: Record<string, object>;
}

/** A function reads its settings as it loads, so each mode takes a process, and none of the caller's variables. */
async function printed<T = GeneratedValues>(env: Record<string, string>, what = 'values'): Promise<T> {
  const { stdout } = await promisify(execFile)(process.execPath, [CLI, 'manifests', what], { env });
  return parse(stdout) as T;
}

const [directory] = process.argv.slice(2);
if (!directory) throw new Error("Give the chart's directory");
const [everywhere, confined, local, localConfined, functionCrd] = await Promise.all([
  printed(BUNDLED),
  printed({ ...BUNDLED, ...CONFINED }),
  printed(LOCAL_STACK),
  printed({ ...LOCAL_STACK, ...CONFINED }),
  printed<object>({ LONGSHORE_FUNCTIONS: 'none' }, 'crds'),
]);
const files: [string, object][] = [
  ['functions', everywhere.definitions],
  ['functions-confined', confined.definitions],
  ['local-stack', local.definitions],
  ['local-stack-confined', localConfined.definitions],
  ['crds/functions.longshore.dev', functionCrd],
  ...Object.entries(everywhere.customResourceDefinitions).map(([name, crd]): [string, object] => [
    `crds/${name}`,
    crd,
  ]),
];
await rm(join(directory, 'generated'), { recursive: true, force: true });
for (const [name, content] of files) {
  const file = join(directory, 'generated', `${name}.yaml`);
  await mkdir(dirname(file), { recursive: true });
  await writeFile(file, HEADER + stringify(content, { compat: 'yaml-1.1', lineWidth: 0 }));
}
