// Runs programs as a user would, without the variables that `npm run` adds.
import { execFile } from 'node:child_process';
import { devNull } from 'node:os';
import { delimiter, dirname } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

export const CHECKOUT = fileURLToPath(new URL('../../..', import.meta.url));

/** A user's terminal, in which `node` is the given one. */
export class Shell {
  readonly env: NodeJS.ProcessEnv;

  constructor(node = process.execPath, env: NodeJS.ProcessEnv = {}) {
    // `npm run` adds the checkout's tools to PATH, and they would stand in for any that an installation lacks.
    const path = process.env.PATH!.split(delimiter).filter((entry) => !entry.includes('node_modules'));
    // It also exports its own state, such as the project's prefix. The settings for reaching a registry stay.
    const inherited = Object.entries(process.env).filter(
      ([name]) => !/^npm_(?!config_)|^npm_config_(\w*prefix|globalconfig|loglevel)$/.test(name),
    );
    this.env = {
      ...Object.fromEntries(inherited),
      PATH: [dirname(node), ...path].join(delimiter),
      KUBECONFIG: devNull,
      npm_config_audit: 'false',
      npm_config_fund: 'false',
      npm_config_update_notifier: 'false',
      ...env,
    };
  }

  /** Resolves to what the program printed on stdout. A failure shows all the output. */
  async run(cwd: string, program: string, ...args: string[]): Promise<string> {
    const { stdout } = await promisify(execFile)(program, args, { cwd, env: this.env }).catch((error) => {
      throw new Error(`${error.message}\n${error.stdout}`);
    });
    return stdout;
  }
}
