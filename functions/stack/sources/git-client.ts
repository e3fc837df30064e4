import { mkdir, readdir, realpath, rm, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { abridged, ExecError, type ExecResult } from 'longshore';
import { invalid, type StackProblem, unavailable } from '../problem.ts';
import type { Repository } from './git-address.ts';
import type { Remote } from './git-credentials.ts';
import { guardGit } from './git-guard.ts';
import { tooLarge, tooManyFiles } from './limits.ts';
import { LOCAL_REPOSITORIES } from './settings.ts';
import { explainSsh, prepareSsh } from './ssh.ts';
import type { FetchContext, SourceSettings } from './types.ts';

interface RunOptions {
  cwd?: string;
  timeout?: number;
  /** Applies the size limit to each file that git writes. */
  isDownload?: boolean;
}

/** Git for one remote, with no configuration but ours. */
export interface Git {
  /** What to give git for the remote. */
  url: string;
  /** Returns standard output, and throws for a failure. */
  run(args: string[], options?: RunOptions): Promise<string>;
  /** Leaves a failure to the caller, who may pass it to `explain`. */
  attempt(args: string[], options?: RunOptions): Promise<ExecResult>;
  explain(failure: ExecResult): Promise<StackProblem>;
}

/** `unpackLimit` keeps a download in one file, which `ulimit` can then bound. */
const CONFIG = `[core]
hooksPath = /dev/null
fsync = none
[fetch]
unpackLimit = 1
[maintenance]
auto = false
[gc]
auto = 0
[http]
lowSpeedLimit = 1
lowSpeedTime = 60
`;

/** `printf` is built into the shell, so the password is in no process's arguments. */
const HELPER = `!f() { printf 'username=%s\\npassword=%s\\n' "$LONGSHORE_USERNAME" "$LONGSHORE_PASSWORD"; }; f`;
/** The first argument is a number of 512-byte blocks. */
const WITH_FILE_LIMIT = 'ulimit -c 0; ulimit -f "$1"; shift; exec git "$@"';
const MAX_OUTPUT_BYTES = 64 * 2 ** 20;

/** The credentials are on disk only during `work`, so they are gone before the Stack's program starts. */
export async function withGit<T>(
  { repository, credentials: { login, ssh } }: Remote,
  ctx: FetchContext,
  settings: SourceSettings,
  work: (git: Git) => Promise<T>,
): Promise<T> {
  const { transport } = repository;
  const url = transport === 'file' ? await allowedPath(repository.url, settings) : repository.url;
  const home = join(await ctx.tempDir(), 'home');
  await mkdir(home);
  await writeFile(join(home, '.gitconfig'), configFor(transport, url, login !== undefined));
  const closed = transport === 'file' ? undefined : ctx.closedNetworks;
  const sshEnv = ssh && (await prepareSsh(home, ssh, settings.knownHosts, closed !== undefined));
  const guard = closed && (await guardGit(home, repository, closed, settings));
  const env = {
    ...settings.gitEnv,
    ...guard?.env,
    HOME: home,
    GIT_CONFIG_NOSYSTEM: '1',
    GIT_ATTR_NOSYSTEM: '1',
    GIT_CEILING_DIRECTORIES: dirname(home),
    GIT_TERMINAL_PROMPT: '0',
    // A redirect may lead from HTTP to HTTPS, and nowhere else.
    GIT_ALLOW_PROTOCOL: transport === 'http' ? 'http:https' : transport,
    LONGSHORE_USERNAME: login?.username,
    LONGSHORE_PASSWORD: login?.password,
    ...sshEnv,
  };
  const cannotRead = (why: string): StackProblem => unavailable(`Cannot read ${repository.url}: ${why}`);

  const git: Git = {
    url,
    async attempt(args, { cwd = home, timeout = settings.timeout, isDownload } = {}) {
      const options = { env, cwd, timeout, maxOutput: MAX_OUTPUT_BYTES };
      const blocks = String(Math.ceil(settings.maxBytes / 512));
      try {
        if (!isDownload) return await ctx.exec('git', args, options);
        const result = await ctx.exec('/bin/sh', ['-c', WITH_FILE_LIMIT, 'sh', blocks, ...args], options);
        if (result.status !== 0 && (await largestPack(cwd)) >= settings.maxBytes) throw tooLarge(settings);
        return result;
      } catch (error) {
        if (!(error instanceof ExecError)) throw error;
        if (error.reason === 'OutputTooLarge' && args[0] === 'ls-tree') throw tooManyFiles(settings);
        throw cannotRead(error.reason === 'Timeout' ? `git took over ${timeout / 1000} s` : error.message);
      }
    },
    async run(args, options) {
      const result = await git.attempt(args, options);
      if (result.status !== 0) throw await git.explain(result);
      return result.stdout;
    },
    async explain({ status, stderr }) {
      if (guard?.proxy.problem) return cannotRead(guard.proxy.problem);
      if (stderr.includes('terminal prompts disabled')) {
        return cannotRead(
          login ? 'it redirects to another host, which wants a login' : 'it needs spec.gitAuth',
        );
      }
      const cause = ssh && (await explainSsh(stderr, ctx, env));
      // A URL with a user name alone has the token there.
      const secret = login?.password || login?.username;
      return cannotRead(cause || summarize(stderr, secret) || `git ended with ${status}`);
    },
  };
  try {
    return await work(git);
  } finally {
    guard?.proxy.close();
    await rm(home, { recursive: true, force: true });
  }
}

/** Git does not say that `ulimit` stopped it, but leaves the file that reached the limit. */
async function largestPack(checkout: string): Promise<number> {
  const directory = join(checkout, '.git/objects/pack');
  const files = await Promise.all((await readdir(directory)).map((name) => stat(join(directory, name))));
  return Math.max(0, ...files.map(({ size }) => size));
}

function configFor(transport: Repository['transport'], url: string, hasLogin: boolean): string {
  // A mounted repository often belongs to another user. The operator has vouched for it.
  if (transport === 'file') return `${CONFIG}[safe]\ndirectory = *\n`;
  if (!hasLogin) return CONFIG;
  // Git asks again after a redirect, and no other origin has a helper.
  return `${CONFIG}[credential ${JSON.stringify(new URL(url).origin)}]\nhelper = ${JSON.stringify(HELPER)}\n`;
}

/**
 * Checks a local repository's path. The error for a path outside the allowed ones does not reveal whether it exists.
 */
async function allowedPath(path: string, { localRepositories }: SourceSettings): Promise<string> {
  const real = (each: string): Promise<string | undefined> =>
    realpath(each).catch((): undefined => undefined);
  const isIn = (inner: string, roots: (string | undefined)[]): boolean =>
    roots.some((root) => root !== undefined && join(inner, '/').startsWith(join(root, '/')));
  const found = await real(path);
  if (found && isIn(found, await Promise.all(localRepositories.map(real)))) return found;
  if (!found && isIn(path, localRepositories)) throw unavailable(`Cannot read ${path}: it does not exist`);
  throw invalid(
    `spec.projectRepo is a path on the worker, and is not within ${LOCAL_REPOSITORIES} of the local runner`,
  );
}

/** Git's complaint, without its advice and without what differs from one try to the next. */
function summarize(stderr: string, secret: string | undefined): string {
  const lines = (secret ? stderr.replaceAll(secret, '[secret]') : stderr)
    .split(/[\r\n]+/)
    .map((line) =>
      line.replace(/^(fatal|error): |unable to access '[^']*': | after \d+ ms|\p{Cc}/gu, '').trim(),
    )
    .filter(
      (line) => line && !/^(hint:|warning:|remote:$|Please make sure|and the repository exists)/.test(line),
    );
  return abridged([...new Set(lines)].join('; '), 500);
}
