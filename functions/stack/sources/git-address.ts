import { unescape } from 'node:querystring';
import { invalid } from '../problem.ts';

export interface Login {
  username: string;
  password: string;
}

/** `spec.projectRepo`, checked. */
export interface Repository {
  transport: 'https' | 'http' | 'ssh' | 'git' | 'file';
  /** What git is given, and what messages show. It has no password, and is a path for `file`. */
  url: string;
  /** What was taken out of an HTTP URL. */
  login?: Login;
}

/** No host or user starts with a hyphen, which ssh would read as an option. */
const HOST = String.raw`(?:\w[\w.-]*|\[[\da-fA-F:.]+\])`;
const USER = String.raw`\w[\w.+-]*`;
const SSH_URL = new RegExp(`^(?:git\\+)?ssh://(?:(${USER})@)?(${HOST}(?::\\d{1,5})?/.+)$`);
/** `user@host:path`. Two colons would name a remote helper. */
const SCP_LIKE = new RegExp(`^(?:(${USER})@)?(${HOST}:(?!//|[-:]).+)$`);
const GIT_URL = new RegExp(`^git://${HOST}(?::\\d{1,5})?/.+$`);

/** Its errors never quote the text, which may hold a token. */
export function parseRepository(given: string): Repository {
  const text = given.trim();
  // Git decodes a URL, and before 2.30.1 would send its line breaks to whatever listens at that host.
  const repository = text.length <= 2048 && !/\p{Cc}|%0[ad]/iu.test(text) ? parse(text) : undefined;
  if (repository) return repository;
  throw invalid('spec.projectRepo must be an https://, http://, ssh:// or git:// URL, or USER@HOST:PATH');
}

function parse(text: string): Repository | undefined {
  if (/^https?:\/\//i.test(text)) return URL.canParse(text) ? parseHttp(new URL(text)) : undefined;
  if (text.startsWith('/')) return { transport: 'file', url: text };
  if (text.startsWith('file:///')) return { transport: 'file', url: unescape(text.slice('file://'.length)) };
  if (GIT_URL.test(text)) return { transport: 'git', url: text };
  // The user defaults to git, or ssh would log in under the name of the worker's user.
  const [, user = 'git', place] = SSH_URL.exec(text) ?? SCP_LIKE.exec(text) ?? [];
  if (!place) return undefined;
  return { transport: 'ssh', url: `${SSH_URL.test(text) ? 'ssh://' : ''}${user}@${place}` };
}

function parseHttp({ protocol, origin, pathname, search, hash, username, password }: URL): Repository {
  if (search || hash) throw invalid('spec.projectRepo must have no ? or #: use spec.branch and spec.repoDir');
  return {
    transport: protocol === 'https:' ? 'https' : 'http',
    url: origin + pathname,
    ...((username || password) && { login: { username: unescape(username), password: unescape(password) } }),
  };
}

/** The `HOST:PORT` of an `ssh` or `git` repository. What follows the colon of `USER@HOST:PATH` is never a port. */
export function serverOf({ transport, url }: Repository): string {
  const [, scheme, host, port] = new RegExp(`^(\\w+://)?(?:${USER}@)?(${HOST})(?::(\\d+))?`).exec(url)!;
  return `${host}:${(scheme && port) || (transport === 'ssh' ? 22 : 9418)}`;
}

/** Breaks one of the rules of `git check-ref-format`, or would be read as an option or a refspec. */
const BAD_REF = /[\p{Cc} ~^:?*[\\]|\.\.|@\{|\/\/|(^|\/)\.|\.lock(\/|$)|^[-+/]|[./]$|^@$/u;

/** The refs that `spec.branch` may mean, the likeliest first. */
export function refsOf(branch: string): string[] {
  if (branch.length > 1024 || BAD_REF.test(branch))
    throw invalid('spec.branch is not a valid name for a branch');
  const name = branch.replace(/^refs\/remotes\/origin\//, 'refs/heads/');
  return name === 'HEAD' || name.startsWith('refs/') ? [name] : [`refs/heads/${name}`, `refs/tags/${name}`];
}

export const COMMIT_ID = /^([\da-f]{40}|[\da-f]{64})$/;

export function parseCommit(text: string): string {
  if (COMMIT_ID.test(text.toLowerCase())) return text.toLowerCase();
  throw invalid("spec.commit must be a commit's full id. A tag goes in spec.branch");
}
