// The programs of the tests and the linter that conda-forge does not have.
import { existsSync, readdirSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { executablesIn } from '../../infra/os/executables.ts';
import { MissingProgramError } from '../../infra/sandbox/programs.ts';
import { unpackDebianPackages } from './debian-packages.ts';

interface Source {
  /** Names the program, in place of any other. */
  variable?: string;
  /** Its names on PATH. */
  commands: string[];
  packages: string[];
  /** Where those packages have it. */
  path: string;
  /** What it needs, besides libraries, to find its files under `root`. */
  env?(root: string): NodeJS.ProcessEnv;
}

const SOURCES = {
  chromium: {
    variable: 'CHROMIUM',
    commands: ['chromium', 'chromium-browser', 'google-chrome'],
    // It looks for the files of chromium-common beside itself, so an installed copy of those would not do.
    packages: ['chromium-headless-shell', 'chromium-common', 'fonts-liberation'],
    path: 'usr/lib/chromium/chromium-headless-shell',
    env: (root) => ({ FONTCONFIG_PATH: `${root}/etc/fonts`, XDG_DATA_HOME: `${root}/usr/share` }),
  },
  'docker-registry': {
    commands: ['docker-registry'],
    packages: ['docker-registry'],
    path: 'usr/bin/docker-registry',
  },
  luacheck: {
    commands: ['luacheck'],
    packages: ['lua-check'],
    path: 'usr/bin/luacheck',
    env: (root) => ({
      PATH: [`${root}/usr/bin`, process.env.PATH].join(delimiter),
      LUA_PATH: `${root}/usr/share/lua/5.1/?.lua;${root}/usr/share/lua/5.1/?/init.lua;;`,
      LUA_CPATH: `${libraryFolders(root)
        .map((folder) => `${folder}/lua/5.1/?.so;`)
        .join('')};`,
    }),
  },
  // Newer releases have a package of that name, on which this one depends.
  promtool: { commands: ['promtool'], packages: ['prometheus'], path: 'usr/bin/promtool' },
} satisfies Record<string, Source>;

function libraryFolders(root: string): string[] {
  const parents = [join(root, 'lib'), join(root, 'usr/lib')].filter((folder) => existsSync(folder));
  const folders = parents.flatMap((parent) => readdirSync(parent).map((name) => join(parent, name)));
  return folders.filter((folder) => /-linux-gnu\w*$/.test(folder));
}

/**
 * The machine's own program, or else Debian's, unpacked into the cache. `env` has the variables to add when it is started.
 * Throws a `MissingProgramError` if it cannot be had.
 */
export async function findDebianProgram(
  name: keyof typeof SOURCES,
): Promise<{ program: string; env: NodeJS.ProcessEnv }> {
  const { variable, commands, packages, path, env }: Source = SOURCES[name];
  const [onPath] = commands.flatMap((command) => executablesIn(process.env.PATH, command));
  const own = (variable && process.env[variable]) || onPath;
  if (own) return { program: own, env: {} };

  const root = await unpackDebianPackages(packages).catch((cause: Error) => {
    throw new MissingProgramError(`${name} is not on PATH. ${cause.message}`, { cause });
  });
  // libpulse names its own folder by an absolute path.
  const libraries = libraryFolders(root).flatMap((folder) => [folder, join(folder, 'pulseaudio')]);
  return { program: join(root, path), env: { LD_LIBRARY_PATH: libraries.join(delimiter), ...env?.(root) } };
}
