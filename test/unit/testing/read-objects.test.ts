import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, it, onTestFinished } from 'vitest';
import { readObjects } from '../../../worker/testing/read-objects.ts';

function directoryOf(files: Record<string, string>): string {
  const directory = mkdtempSync(join(tmpdir(), 'objects-'));
  onTestFinished(() => rmSync(directory, { recursive: true }));
  for (const [name, text] of Object.entries(files)) writeFileSync(join(directory, name), text);
  return directory;
}

const objectOf = (name: string) => ({ apiVersion: 'v1', kind: 'ConfigMap', metadata: { name } });
const yamlOf = (name: string) => `apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: ${name}\n`;

it('reads the files of a directory by name, as people save them', () => {
  const directory = directoryOf({
    '2.json': `\uFEFF${JSON.stringify({ apiVersion: 'v1', kind: 'List', items: [objectOf('c')] })}`,
    '1.yaml': `\uFEFF# A comment\n---\n${yamlOf('a')}---\n---\n${yamlOf('b')}---\n`.replaceAll('\n', '\r\n'),
    '3.yml': '',
    '.#1.yaml': 'a lock of an editor',
    'README.md': 'text',
  });
  expect(readObjects(pathToFileURL(directory))).toEqual(['a', 'b', 'c'].map(objectOf));
});

it('reads scalars as Kubernetes does', () => {
  const directory = directoryOf({
    'a.yaml': `${yamlOf('a')}spec: [0644, no, 2026-01-02, 12:30, 1234567890123456789]\n`,
  });
  expect(readObjects(directory)).toMatchObject([
    { spec: [420, false, '2026-01-02', '12:30', 1234567890123456789n] },
  ]);
});

it('names the file and the place of a mistake', () => {
  const directory = directoryOf({ 'a.yaml': 'a: 1\nb: [', 'b.yaml': `${yamlOf('a')}---\nkind: ConfigMap\n` });
  const read = (name: string) => () => readObjects(join(directory, name));
  expect(read('a.yaml')).toThrow(/a\.yaml: .* at line 2/);
  expect(read('b.yaml')).toThrow('b.yaml: document 2 needs apiVersion, kind and metadata.name');
  expect(read('c.yaml')).toThrow('c.yaml: no such file or directory');
});
