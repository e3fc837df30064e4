import { mkdirSync, mkdtempSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { findProject } from '../../../../functions/stack/sources/project-directory.ts';
import { unpack } from '../../../../functions/stack/sources/unpack.ts';
import { archiveOf, tarOf } from '../../../support/archives.ts';
import { writeFiles } from '../../../support/git.ts';

let [directory, root] = ['', ''];
beforeEach(() => {
  directory = mkdtempSync(join(tmpdir(), 'longshore-files-'));
  root = join(directory, 'root');
  mkdirSync(root);
});
afterEach(() => rmSync(directory, { recursive: true }));

const problem = (message: string) => ({
  reason: 'SourceUnavailable',
  message: expect.stringContaining(message),
});

describe('an artifact', () => {
  const good = { path: 'Pulumi.yaml', text: 'name: site' };
  function unpacked(archive: Buffer, signal = new AbortController().signal) {
    writeFileSync(join(directory, 'archive'), archive);
    return unpack(join(directory, 'archive'), root, { maxBytes: 300_000, maxFiles: 10 }, signal);
  }

  test('keeps of the modes only whether a file is a program', async () => {
    await unpacked(
      archiveOf([
        { path: 'd/', type: 'Directory', mode: 0o500 },
        { path: 'd/program', text: 'a', mode: 0o4755, uid: 12_345 },
        { path: 'd/data', text: 'a', mode: 0o000 },
      ]),
    );
    const modes = ['d', 'd/program', 'd/data'].map((name) => statSync(join(root, name)).mode & 0o7700);
    expect(modes).toEqual([0o700, 0o700, 0o600]);
    expect(statSync(join(root, 'd/program')).uid).toBe(process.getuid!());
  });

  test('ends where its tar does, whatever follows', async () => {
    await unpacked(gzipSync(Buffer.concat([tarOf([good]), Buffer.alloc(5e6)])));
    expect(readdirSync(root)).toEqual(['Pulumi.yaml']);
  });

  const withEntry = (entry: object) => () => archiveOf([good, entry]);
  test.each([
    ['a path upwards', withEntry({ path: 'a/../../escaped' }), 'leads out of the source'],
    ['an absolute path', () => withEntry({ path: join(directory, 'escaped') })(), 'leads out of the source'],
    ['a symbolic link', withEntry({ path: 'a', type: 'SymbolicLink', linkpath: '..' }), 'type SymbolicLink'],
    ['a hard link', withEntry({ path: 'a', type: 'Link', linkpath: '../archive' }), 'type Link'],
    ['a pipe', withEntry({ path: 'a', type: 'FIFO' }), 'type FIFO'],
    ['a sparse file', withEntry({ path: 'a', type: 'SparseFile' }), 'type SparseFile'],
    ['a deep path', withEntry({ path: `${'a/'.repeat(101)}b` }), 'nested more than 100'],
    ['a file that is too large', withEntry({ path: 'a', size: 5e9 }), 'over 0.3 MB'],
    [
      'too many files',
      () => archiveOf(Array.from({ length: 11 }, (_, n) => ({ path: `${n}` }))),
      'over 10 files',
    ],
    [
      'headers without end',
      () => archiveOf(Array(1000).fill({ path: 'a', type: 'ExtendedHeader' })),
      'over 0.3 MB',
    ],
    ['a cut tar', () => gzipSync(tarOf([good]).subarray(0, 1024)), 'cut short'],
    ['a cut gzip', () => archiveOf([good]).subarray(0, 40), 'Cannot unpack'],
    ['gzip twice', () => gzipSync(archiveOf([good])), 'Cannot unpack'],
    ['a web page', () => Buffer.from('<html></html>'), 'Cannot unpack'],
    ['nothing', () => Buffer.alloc(0), 'Cannot unpack'],
  ])('with %s is refused, and nothing is written', async (_, archive, message) => {
    await expect(unpacked(archive())).rejects.toMatchObject(problem(message));
    expect(readdirSync(directory, { recursive: true }).sort()).toEqual(['archive', 'root']);
  });

  test('that puts a file inside a file is refused in the same words each time', async () => {
    const error = await unpacked(archiveOf([good, { path: 'Pulumi.yaml/a' }])).catch((thrown) => thrown);
    expect(error).toMatchObject(problem('Cannot unpack'));
    expect(error.message).not.toContain(directory);
  });

  test('is not blamed when the run is stopped', async () => {
    const reason = new Error('stopped');
    await expect(unpacked(archiveOf([good]), AbortSignal.abort(reason))).rejects.toBe(reason);
  });
});

describe("a project's directory", () => {
  function find(files: Parameters<typeof writeFiles>[1]) {
    writeFiles(root, { 'site/Pulumi.yml': '', ...files });
    return findProject(root, { field: 'spec.repoDir', path: 'site' });
  }

  test('may have links that stay in the source, even to nothing', async () => {
    const links = { 'site/up': { link: '..' }, 'site/built': { link: '../dist/a' } };
    expect(await find(links)).toBe(join(root, 'site'));
  });

  test('may have a directory whose name is not UTF-8', async () => {
    mkdirSync(join(root, 'site'));
    mkdirSync(Buffer.from(join(root, 'site/café'), 'latin1'));
    expect(await find({})).toBe(join(root, 'site'));
  });

  test.each([
    ['to a file that would be created', { 'site/Pulumi.dev.yaml': { link: '../../new' } }, 'leads out'],
    ['that is absolute', { 'site/a/b': { link: '/nonexistent' } }, 'leads out'],
    ['through another link', { 'site/up': { link: '..' }, 'site/a': { link: 'up/../a' } }, 'leads out'],
    [
      'in a linked directory',
      { 'site/config': { link: '../config' }, 'config/a': { link: '../../../..' } },
      'leads out',
    ],
    ['to itself', { 'site/a': { link: 'a' } }, 'leads in a circle'],
  ])('may not have a link %s', async (_, files, message) => {
    await expect(find(files)).rejects.toMatchObject(problem(message));
  });
});
