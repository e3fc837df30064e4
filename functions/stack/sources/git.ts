import { References } from '../inputs/references.ts';
import { invalid, unavailable } from '../problem.ts';
import type { Stack } from '../resources.ts';
import { COMMIT_ID, parseCommit, parseRepository, refsOf } from './git-address.ts';
import { type Git, withGit } from './git-client.ts';
import { checkAuth, type Remote, resolveCredentials } from './git-credentials.ts';
import { fileCounter } from './limits.ts';
import { parseDirectory } from './project-directory.ts';
import type { Source, SourceSettings } from './types.ts';

export const GIT_FIELDS = [
  'projectRepo',
  'branch',
  'commit',
  'repoDir',
  'shallow',
  'gitAuth',
  'gitAuthSecret',
] as const;

/** A poll holds one of the worker's slots, so it gets less time than a download. */
const POLL_MS = 60_000;
/** How servers refuse to send a commit by its id, or without its history. */
const NEEDS_EVERYTHING = /unadvertised object|not our ref|does not support shallow|Cannot obtain needed/;

export function gitSource({ metadata, spec }: Stack): Source {
  if (!spec.projectRepo) throw invalid('A git source needs spec.projectRepo');
  if (!spec.branch === !spec.commit)
    throw invalid('A git source needs spec.branch or spec.commit, and not both');
  const repository = parseRepository(spec.projectRepo);
  const refs = spec.branch ? refsOf(spec.branch) : [];
  const pinned = spec.commit && parseCommit(spec.commit);
  checkAuth(spec, repository);
  const dir = parseDirectory('spec.repoDir', spec.repoDir);

  return {
    polls: !pinned,
    async resolve(ctx, settings) {
      const references = new References(ctx, metadata.namespace!);
      const remote = async (): Promise<Remote> => ({
        repository,
        credentials: await resolveCredentials(spec, repository, references),
      });
      const timeout = Math.min(settings.timeout, POLL_MS);
      const id =
        pinned || (await withGit(await remote(), ctx, settings, (git) => findCommit(git, refs, timeout)));
      if (!id) throw unavailable(`${repository.url} has no branch or tag ${spec.branch}`);
      const shallow = spec.shallow ?? false;
      return { id, origin: async () => ({ type: 'git', remote: await remote(), commit: id, shallow, dir }) };
    },
  };
}

async function findCommit(git: Git, refs: string[], timeout: number): Promise<string | undefined> {
  // A tag with a message is an object of its own, and `^{}` is its commit.
  const names = refs.flatMap((ref) => [`${ref}^{}`, ref]);
  // These spare the server from listing every pull request.
  const kinds = refs
    .flatMap((ref) => /^refs\/(heads|tags)\//.exec(ref)?.[1] ?? [])
    .map((kind) => `--${kind}`);
  const listed = await git.run(['ls-remote', ...kinds, '--', git.url, ...names], { timeout });
  // A pattern also matches the end of a longer name.
  const ids = new Map(listed.split('\n').map((line) => line.split('\t').reverse() as [string, string]));
  return names.map((name) => ids.get(name)).find((id) => id && COMMIT_ID.test(id));
}

export async function checkOut(
  git: Git,
  cwd: string,
  { commit, shallow }: { commit: string; shallow: boolean },
  settings: SourceSettings,
): Promise<void> {
  const format = commit.length === 64 ? 'sha256' : 'sha1';
  await git.run(['init', '--quiet', '--template=', `--object-format=${format}`], { cwd });
  // Pulumi tags the stack with its origin.
  await git.run(['remote', 'add', '--', 'origin', git.url], { cwd });

  const fetch = ['fetch', '--quiet', '--no-recurse-submodules'];
  const download = { cwd, isDownload: true };
  const extent = shallow ? ['--depth=1', '--no-tags'] : ['--tags'];
  const direct = await git.attempt([...fetch, ...extent, 'origin', commit], download);
  if (direct.status !== 0) {
    if (!NEEDS_EVERYTHING.test(direct.stderr)) throw await git.explain(direct);
    await git.run([...fetch, '--tags', 'origin'], download);
  }

  // A few kilobytes of objects can describe a tree that fills the disk.
  const tree = await git.attempt(['ls-tree', '-r', '-t', '-l', '-z', `${commit}^{commit}`], { cwd });
  if (tree.status !== 0) throw unavailable(`${git.url} has no commit ${commit}`);
  const count = fileCounter(settings);
  for (const [, size] of tree.stdout.matchAll(/\S+ \S+ \S+ +(\S+)\t[^\0]*\0/gy)) count(Number(size) || 0);
  await git.run(['checkout', '--quiet', '--detach', commit], { cwd });
}
