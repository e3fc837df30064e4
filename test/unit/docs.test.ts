import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { posix } from 'node:path';
import { expect, test } from 'vitest';

const ROOT = new URL('../../', import.meta.url);
const FENCED_CODE = /^ *(`{3,}).*\n[^]*?^ *\1$/gm;
const LINK = /\]\(([^)\s]*)[^)]*\)/g;

/** The anchors that GitHub gives a page's headings. A repeated heading gets a number. */
function anchorsOf(prose: string) {
  const anchors = new Set<string>();
  for (const [, heading] of prose.matchAll(/^#+ +(.*)$/gm)) {
    const slug = heading
      .replace(LINK, '')
      .toLowerCase()
      .replace(/[^\p{L}\p{N} _-]/gu, '')
      .replaceAll(' ', '-');
    let anchor = slug;
    for (let repeat = 1; anchors.has(anchor); repeat++) anchor = `${slug}-${repeat}`;
    anchors.add(anchor);
  }
  return anchors;
}

/** A page's anchors, and its links within the repository with paths from the root. */
function parse(path: string, markdown: string) {
  const prose = markdown.replace(FENCED_CODE, '');
  const links = [...prose.replace(/`[^`]*`/g, '').matchAll(LINK)]
    .map(([, href]) => href)
    .filter((href) => !/^[a-z]+:/.test(href))
    .map((href) => {
      const [file, anchor] = href.split('#');
      return { href, file: file ? posix.join(posix.dirname(path), file) : path, anchor };
    });
  return { anchors: anchorsOf(prose), links };
}

function brokenLinks(pages: Map<string, ReturnType<typeof parse>>) {
  return [...pages].flatMap(([path, { links }]) =>
    links
      .filter(({ file, anchor }) =>
        anchor === undefined ? !existsSync(new URL(file, ROOT)) : !pages.get(file)?.anchors.has(anchor),
      )
      .map(({ href }) => `${path}: ${href}`),
  );
}

const docs = readdirSync(new URL('docs', ROOT), { recursive: true })
  .map((name) => `docs/${name}`)
  .filter((path) => posix.extname(path));
const manual = new Map(
  ['README.md', ...docs.filter((path) => path.endsWith('.md'))].map((path) => [
    path,
    parse(path, readFileSync(new URL(path, ROOT), 'utf8')),
  ]),
);

test('every link and anchor of the manual resolves', () => {
  expect(brokenLinks(manual)).toEqual([]);
});

test('every page and picture can be reached from the README', () => {
  const reached = new Set(['README.md']);
  for (const path of reached) for (const { file } of manual.get(path)?.links ?? []) reached.add(file);
  expect(docs.filter((path) => !reached.has(path))).toEqual([]);
});

test('a missing file or heading is found, and code is neither a link nor a heading', () => {
  const page = [
    "## What `a.b` can't do",
    "## What `a.b` can't do",
    '```sh\n# comment\n[x](in-a-block.md)\n```',
    '`[x](inline.md)` [x](https://example.com) [x](../README.md) [x](#what-ab-cant-do) [x](a.md#what-ab-cant-do-1)',
    '[x](#comment) ![x](gone.png) [two\nlines](gone.md#what-ab-cant-do)',
  ].join('\n\n');
  expect(brokenLinks(new Map([['docs/a.md', parse('docs/a.md', page)]]))).toEqual([
    'docs/a.md: #comment',
    'docs/a.md: gone.png',
    'docs/a.md: gone.md#what-ab-cant-do',
  ]);
});
