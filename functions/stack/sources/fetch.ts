// Gets a revision's files, in a pod or in the worker.
import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { download } from './download.ts';
import { withGit } from './git-client.ts';
import { checkOut } from './git.ts';
import { findProject } from './project-directory.ts';
import type { FetchContext, Origin, SourceSettings } from './types.ts';
import { unpack } from './unpack.ts';

/** Fills the empty directory `root`, and returns the project's directory in it. Throws `StackProblem`. */
export async function fetchSource(
  origin: Exclude<Origin, { type: 'workspace' }>,
  root: string,
  ctx: FetchContext,
  settings: SourceSettings,
): Promise<string> {
  if (origin.type === 'program') {
    await writeFile(join(root, 'Pulumi.yaml'), origin.text);
    return root;
  }
  if (origin.type === 'git') {
    await withGit(origin.remote, ctx, settings, (git) => checkOut(git, root, origin, settings));
  } else {
    const archive = join(await ctx.tempDir(), 'artifact.tar.gz');
    await download({ url: new URL(origin.url), digest: origin.digest }, archive, settings, ctx);
    await unpack(archive, root, settings, ctx.signal);
    await rm(archive);
  }
  return findProject(root, origin.dir);
}
