// Reads Kubernetes objects from YAML and JSON files.
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Composer, type CST, type Document, isScalar, Lexer, LineCounter, Parser, visit } from 'yaml';
import type { KubeObject } from '../../infra/kube/types.ts';
import { asSent, isMapping } from '../../infra/primitives/json.ts';
import { messageOf } from '../../infra/telemetry/message.ts';

const MAX_DEPTH = 500;

type Refuse = (problem: string, offset: number) => never;

/** The file at `path`, or the YAML and JSON files directly in that directory, by name. */
export function objectFiles(path: string): string[] {
  if (!statSync(path, { throwIfNoEntry: false })?.isDirectory()) return [path];
  return readdirSync(path)
    .filter((name) => /^[^.].*\.(ya?ml|json)$/.test(name))
    .sort()
    .map((name) => join(path, name));
}

/** Reads the Kubernetes objects in a YAML or JSON file, or in each such file of a directory, as kubectl would. */
export function readObjects(path: string | URL): KubeObject[] {
  return objectFiles(path instanceof URL ? fileURLToPath(path) : path).flatMap((file) => {
    try {
      return parseObjects(readFileSync(file, 'utf8'));
    } catch (error) {
      const isMissing = (error as NodeJS.ErrnoException).code === 'ENOENT';
      throw new Error(`${file}: ${isMissing ? 'no such file or directory' : messageOf(error)}`, {
        cause: error,
      });
    }
  });
}

function parseObjects(text: string): KubeObject[] {
  return (parseDocuments(text) as KubeObject[][]).flatMap((objects, index) => {
    if (objects.every((object) => object?.apiVersion && object.kind && object.metadata?.name)) return objects;
    throw new Error(`document ${index + 1} needs apiVersion, kind and metadata.name`);
  });
}

/** The values in each YAML or JSON document: none in an empty one, and the items of a list. */
export function parseDocuments(text: string): unknown[][] {
  const lines = new LineCounter();
  lines.addNewLine(0);
  const refuse: Refuse = (problem, offset) => {
    const { line, col } = lines.linePos(offset);
    throw new Error(`${problem} at line ${line}, column ${col}`);
  };
  // Kubernetes reads YAML 1.1, in which 0644 is octal and a bare `no` is a boolean. It leaves times as text.
  const composer = new Composer({
    version: '1.1',
    intAsBigInt: true,
    customTags: (tags) => tags.filter((tag) => typeof tag === 'string' || !isTimeTag(tag)),
    // The library's own check takes quadratic time.
    uniqueKeys: false,
  });
  return Array.from(composer.compose(tokensOf(text, new Parser(lines.addNewLine), refuse)), (document) => {
    const [error] = document.errors;
    if (error) refuse(error.message, error.pos[0]);
    checkUniqueKeys(document, refuse);
    return itemsOf(asSent(document.toJS()));
  });
}

/** As `parser.parse`, which would read all of a text before its nesting overflowed the stack. */
function* tokensOf(text: string, parser: Parser, refuse: Refuse): Generator<CST.Token> {
  for (const lexeme of new Lexer().lex(text)) {
    yield* parser.next(lexeme);
    if (parser.stack.length > MAX_DEPTH) refuse(`Nested more than ${MAX_DEPTH} levels deep`, parser.offset);
  }
  yield* parser.end();
}

/** Of two documents that lack the `---` between them, the first would otherwise be lost. */
function checkUniqueKeys(document: Document, refuse: Refuse): void {
  visit(document, {
    Map(_, { items }) {
      const seen = new Set<unknown>();
      for (const { key } of items) {
        if (!isScalar(key)) continue;
        if (seen.has(key.value)) refuse(`The key ${String(key.value)} is repeated`, key.range![0]);
        seen.add(key.value);
      }
    },
  });
}

function itemsOf(value: unknown): unknown[] {
  if (!isMapping(value)) return value === null ? [] : [value];
  const { apiVersion, kind, items } = value;
  if (typeof kind !== 'string' || !kind.endsWith('List') || !Array.isArray(items)) return [value];
  if (kind === 'List') return items;
  // The API server leaves the type out of the items of a PodList and the like.
  return items.map((item: object) => ({ apiVersion, kind: kind.replace(/List$/, ''), ...item }));
}

function isTimeTag({ tag, format }: { tag: string; format?: string }): boolean {
  return tag.endsWith(':timestamp') || format === 'TIME';
}
