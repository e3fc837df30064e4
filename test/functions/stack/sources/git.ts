import { execFileSync, spawnSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { existsSync, readFileSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { refsOf } from '../../../../functions/stack/sources/git-address.ts';
import { freePort } from '../../../../infra/sandbox/process.ts';
import { GIT_ENV } from '../../../support/git.ts';
import { fetchRevision, problemOf, PROJECT, projectFileIn, type Rig } from './rig.ts';
import { gitBackend, serve } from './servers.ts';

const gitIn = (cwd: string, ...args: string[]) =>
  execFileSync('git', args, { cwd, env: GIT_ENV, encoding: 'utf8' }).trim();

export function gitCases(rig: Rig) {
  test("a branch's name is valid where git says so", () => {
    const piece = fc.constantFrom(...'a a é b/c / . .lock @ { * : ^ - \\'.split(' '), ' ');
    const names = fc.array(piece, { maxLength: 3 }).map((pieces) => `x${pieces.join('')}`);
    fc.assert(
      fc.property(names, (name) => {
        if (spawnSync('git', ['check-ref-format', `refs/heads/${name}`]).status !== 0)
          expect(() => refsOf(name)).toThrow('not a valid');
        else expect(refsOf(name)).toEqual([`refs/heads/${name}`, `refs/tags/${name}`]);
      }),
      { seed: 1, numRuns: 60 },
    );
  });

  test('resolves branches and tags by their exact names', async () => {
    const { path: projectRepo, first, commit, git } = rig.repository();
    git('tag', '--annotate', '--message', 'Release', 'v1');
    git('branch', 'a/refs/heads/gone');
    git('tag', 'main');
    git('update-ref', 'refs/pull/1/head', first);
    const second = commit();
    const expected = {
      main: second,
      HEAD: second,
      'refs/remotes/origin/main': second,
      'refs/tags/main': first,
      v1: first,
      'refs/pull/1/head': first,
    };
    for (const [branch, id] of Object.entries(expected)) {
      expect((await rig.revision({ projectRepo, branch })).id, branch).toBe(id);
    }
    expect(await problemOf(rig.revision({ projectRepo, branch: 'gone' }))).toContain(
      'has no branch or tag gone',
    );
  });

  test.each([
    { isOld: false, shallow: true, commits: '1' },
    { isOld: false, shallow: false, commits: '2' },
    { isOld: true, shallow: true, commits: '2' },
  ])('fetches the resolved commit after the branch has moved: %o', async ({ isOld, shallow, commits }) => {
    const { name, commit } = rig.repository();
    const server = await serve(gitBackend(rig.directory, { isOld }));
    onTestFinished(server.close);
    const projectRepo = `${server.url}/${name}`;
    const wanted = commit({ 'Pulumi.yaml': 'wanted' });
    const revision = await rig.revision({ projectRepo, branch: 'main', shallow });
    commit({ 'Pulumi.yaml': 'later' });

    const found = await rig.run(async (ctx) => {
      const { projectDir } = await fetchRevision(revision, ctx, rig.settings);
      const asked = [
        ['rev-parse', 'HEAD'],
        ['rev-list', '--count', 'HEAD'],
        ['remote', 'get-url', 'origin'],
      ];
      return [projectFileIn(projectDir), ...asked.map((args) => gitIn(projectDir, ...args))];
    });
    expect(found).toEqual(['wanted', wanted, commits, projectRepo]);
  });

  test('fetches a pinned commit, of SHA-256 too, and names one that is missing', async () => {
    const { path, first, commit } = rig.repository(PROJECT, ['--object-format=sha256']);
    commit({ 'Pulumi.yaml': 'later' });
    expect(await rig.fetch({ projectRepo: `file://${path}`, commit: first.toUpperCase() })).toBe(
      'name: site\n',
    );
    const missing = '1'.repeat(64);
    expect(await problemOf(rig.fetch({ projectRepo: path, commit: missing }))).toContain(
      `no commit ${missing}`,
    );
  });

  test('finds the project in repoDir, through links that stay inside', async () => {
    const { path: projectRepo } = rig.repository({
      'infra/my site/Pulumi.yaml': 'nested',
      'infra/my site/lib': { link: '../../lib' },
      'lib/loop': { link: '.' },
      current: { link: 'infra/my site' },
      unrelated: { link: rig.directory },
    });
    const fetch = (repoDir: string) => rig.fetch({ projectRepo, branch: 'main', repoDir });
    expect(await fetch('/infra/my site/')).toBe('nested');
    expect(await fetch('current')).toBe('nested');
    expect(await problemOf(fetch('infra'))).toBe('There is no Pulumi.yaml in "infra": check spec.repoDir');
    expect(await problemOf(fetch('absent'))).toBe('spec.repoDir: the source has no directory "absent"');
    expect(await problemOf(fetch('unrelated'))).toContain('"unrelated" leads out of the source');
  });

  test('reads a local repository only in the listed directories', async () => {
    const { path, name } = rig.repository();
    const allowed = rig.repository().path;
    symlinkSync(path, join(allowed, 'link'));
    const refusal = (projectRepo: string, localRepositories: string[]) =>
      problemOf(rig.revision({ projectRepo, branch: 'main' }, { localRepositories }), 'SpecInvalid');
    expect(await refusal(`file://${path}`, [])).toContain('LONGSHORE_STACK_LOCAL_REPOSITORIES');
    for (const projectRepo of [`${allowed}/../${name}`, `${allowed}/link`, `${allowed}-absent`]) {
      await refusal(projectRepo, [allowed]);
    }
    const absent = rig.revision({ projectRepo: `${allowed}/absent`, branch: 'main' });
    expect(await problemOf(absent)).toContain('it does not exist');
  });

  test('refuses a download or a tree past the limits, before it writes the tree', async () => {
    const noisy = rig.repository({ ...PROJECT, noise: randomBytes(200_000).toString('hex') });
    noisy.commit({ noise: '' });
    const history = { projectRepo: noisy.path, branch: 'main' };
    expect(await problemOf(rig.fetch(history, { maxBytes: 100_000 }))).toContain('over 0.1 MB');
    expect(await rig.fetch({ ...history, shallow: true }, { maxBytes: 100_000 })).toBe('name: site\n');

    const { path } = rig.repository({ ...PROJECT, 'a b\tc': 'a'.repeat(60_000), d: 'a'.repeat(60_000) });
    const spec = { projectRepo: path, branch: 'main' };
    expect(await problemOf(rig.fetch(spec, { maxBytes: 100_000 }))).toContain('MAX_SOURCE_MEGABYTES');
    expect(await problemOf(rig.fetch(spec, { maxFiles: 2 }))).toContain('over 2 files');
    expect(await rig.fetch(spec, { maxFiles: 3, maxBytes: 120_011 })).toBe('name: site\n');
  });

  test('says the same each time that a server is down, and gives up on a silent one', async () => {
    const down = { projectRepo: `http://127.0.0.1:${await freePort()}/site`, branch: 'main' };
    const message = await problemOf(rig.revision(down));
    expect(message).toMatch(/^Cannot read http:.*connect/i);
    expect(message).not.toMatch(/\d ms/);

    const silent = await serve(() => {});
    onTestFinished(silent.close);
    const asked = rig.revision({ projectRepo: `${silent.url}/site`, branch: 'main' }, { timeout: 200 });
    expect(await problemOf(asked)).toContain('git took over 0.2 s');
  });

  test('leaves submodules empty, and the checkout goes with the run', async () => {
    const { path: projectRepo, git, first } = rig.repository();
    git('update-index', '--add', '--cacheinfo', `160000,${first},module`);
    git('commit', '--quiet', '--message', 'Add a submodule');
    const root = await rig.fetch({ projectRepo, branch: 'main' }, {}, (projectDir) => {
      expect(existsSync(join(projectDir, 'module'))).toBe(true);
      expect(readFileSync(join(projectDir, '.git/config'), 'utf8')).not.toContain('submodule');
      return projectDir;
    });
    expect(root.startsWith(tmpdir())).toBe(true);
    await expect.poll(() => existsSync(root)).toBe(false);
  });
}
