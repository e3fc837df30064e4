// Reads docker-compose.yml through Compose itself, and the Dockerfile's stages. Neither needs a Docker engine.
import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { findPrograms } from '../../infra/sandbox/programs.ts';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** The model that `docker compose up` would run in `directory`, with `dotenv` as its .env file. */
export async function composeModel(directory: string, dotenv?: string): Promise<any> {
  if (dotenv !== undefined) await writeFile(join(directory, '.env'), dotenv);
  const { stdout, stderr } = await promisify(execFile)(
    (await findPrograms(['docker-compose']))['docker-compose'],
    [`--file=${ROOT}docker-compose.yml`, `--project-directory=${directory}`, 'config', '--format=json'],
    // None of the developer's variables, settings or engine.
    { env: { HOME: directory, DOCKER_HOST: `unix://${directory}/no-engine` } },
  );
  if (stderr) throw new Error(`Compose warns: ${stderr}`);
  // The output is a compose file again, so its dollar signs are escaped.
  return JSON.parse(stdout.replaceAll('$$', '$'));
}

/** The instructions that make a stage, those of the stages below it first, each as `[name, rest]`. */
export function instructionsOf(target: string): [string, string][] {
  const dockerfile = readFileSync(join(ROOT, 'infra/deploy/Dockerfile'), 'utf8').replaceAll('\\\n', '');
  const stage = dockerfile.split(/^(?=FROM )/m).find((text) => text.includes(` AS ${target}\n`));
  if (!stage) throw new Error(`The Dockerfile has no stage ${target}`);
  const own = [...stage.matchAll(/^([A-Z]+) (.*)$/gm)].map(([, name, rest]): [string, string] => [
    name!,
    rest!,
  ]);
  const [parent = ''] = own[0]![1].split(' ');
  return parent.includes(':') ? own : [...instructionsOf(parent), ...own];
}

/** What a container takes from the image that is built from a stage. */
export function imageOf(target: string) {
  const instructions = instructionsOf(target);
  const all = (wanted: string) => instructions.flatMap(([name, rest]) => (name === wanted ? rest : []));
  return {
    entrypoint: JSON.parse(all('ENTRYPOINT').at(-1) ?? '[]') as string[],
    env: Object.fromEntries(all('ENV').flatMap((line) => line.split(' ').map((pair) => pair.split('=')))),
    user: all('USER').at(-1),
    workdir: all('WORKDIR').at(-1),
  };
}
