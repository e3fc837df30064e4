// The README's commands, so that tests of `dev` and `init` run what it says.
import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { CHECKOUT, Shell } from '../e2e/package/shell.ts';
import { readCommands } from './doc-examples.ts';

const README = new URL('../../README.md', import.meta.url);
/** How a script of this package or of a new project starts Longshore. */
const LONGSHORE = /^(?:exec node dist\/worker\/cli\/main\.js|longshore) /;

export const readme = await readFile(README, 'utf8');

/** The command of the README, in a block or in a sentence, that a pattern finds. */
export function readmeCommand(pattern: RegExp): string {
  const [command] = pattern.exec(readme) ?? [];
  if (!command) throw new Error(`The README has no command like ${pattern}`);
  return command;
}

/** What a command such as `npm start -- --flag` passes to Longshore. npm itself would rebuild the dist/ in use. */
export async function argumentsOf(command: string, project = CHECKOUT): Promise<string[]> {
  const [, name = '', rest = ''] = /^npm (?:run )?(\S+)(?: --( .*))?$/.exec(command) ?? [];
  const script: string =
    JSON.parse(await readFile(join(project, 'package.json'), 'utf8')).scripts[name] ?? '';
  if (!LONGSHORE.test(script)) throw new Error(`${command} does not start Longshore`);
  return (script.replace(LONGSHORE, '') + rest).split(' ');
}

/** Runs "Write a controller" with `home` as `~`, up to its `cd`. Returns the project, and the commands that follow. */
export async function writeController(home: string) {
  const [lines] = await readCommands(README, '## Write a controller');
  const commands = lines!.flatMap((line) => line.split(' && '));
  // `npm test` has done these two.
  const rest = commands.filter((command) => !['npm run deps', 'npm run build'].includes(command));
  const end = rest.findIndex((command) => command.startsWith('cd ')) + 1;
  const XDG_CACHE_HOME = process.env.XDG_CACHE_HOME || join(homedir(), '.cache');
  const shell = new Shell(process.execPath, { HOME: home, XDG_CACHE_HOME, npm_config_offline: 'true' });
  const output = await shell.run(CHECKOUT, 'sh', '-ec', [...rest.slice(0, end), 'pwd'].join('\n'));
  const [test = '', dev = '', ...others] = rest.slice(end);
  if (others.length > 0) throw new Error(`No test runs the README's ${others.join(', ')}`);
  return { shell, project: output.trimEnd().split('\n').at(-1)!, test, dev };
}
