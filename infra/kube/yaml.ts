// Reads YAML as kubectl does, which is go-yaml v2's way and not the standard's: only the first document counts, the last
// of a repeated key wins, and brackets and quotes need no indentation. The parser's own messages quote the source, which
// may be a credential, so only its error codes and positions are passed on.

import { isUtf8 } from 'node:buffer';
import type * as Yaml from 'yaml';
import { isMapping } from '../primitives/json.ts';
import { KubeconfigError } from './errors.ts';

/** The parser recurses, and Node can abort when a regular expression is compiled on a full stack. */
const MAX_DEPTH = 24;
/** How many times its own length a text may stand for, through aliases. */
const MAX_EXPANSION = 100;

type YamlLibrary = Omit<typeof Yaml, 'default'>;

export interface YamlOptions {
  /** For a file that kubectl never reads. A repeated key or a second document is refused, and `<<` replaces no key. */
  isStrict?: boolean;
  /** Sees each token before anything is built, and may throw. */
  onToken?: (token: string) => void;
}

/** UTF-16 is known by its byte order mark, as Windows PowerShell writes it. */
function encodingOf(bytes: Buffer): 'utf-8' | 'utf-16le' | 'utf-16be' {
  const mark = bytes.toString('hex', 0, 2);
  return mark === 'fffe' ? 'utf-16le' : mark === 'feff' ? 'utf-16be' : 'utf-8';
}

/** The text keeps its byte order mark, which the parser passes over. */
export function decode(bytes: Buffer): string {
  return new TextDecoder(encodingOf(bytes), { ignoreBOM: true }).decode(bytes);
}

/** Keeps every byte that `edit` leaves alone, even an invalid one, which `decode` would replace. */
export async function editText(bytes: Buffer, edit: (text: string) => Promise<string>): Promise<Buffer> {
  const encoding = encodingOf(bytes);
  const lossless = encoding !== 'utf-8' ? 'utf16le' : isUtf8(bytes) ? 'utf8' : 'latin1';
  // The parser would not know UTF-8's byte order mark in Latin-1, and half a unit of UTF-16 is no text.
  const start = bytes.toString('hex', 0, 3) === 'efbbbf' ? 3 : 0;
  const end = bytes.length - (lossless === 'utf16le' ? bytes.length % 2 : 0);
  const ordered = (part: Buffer): Buffer => (encoding === 'utf-16be' ? Buffer.from(part).swap16() : part);
  const text = await edit(ordered(bytes.subarray(start, end)).toString(lossless));
  return Buffer.concat([bytes.subarray(0, start), ordered(Buffer.from(text, lossless)), bytes.subarray(end)]);
}

/** Once it is bundled, a CommonJS package that is imported lazily has only a default export. */
export async function loadYaml(): Promise<YamlLibrary> {
  return (await import('yaml')).default;
}

export async function parseYaml(text: string, place: string, options: YamlOptions = {}): Promise<unknown> {
  const yaml = await loadYaml();
  const root = parseDocument(yaml, text, place, options)?.contents;
  const anchors = new Map<string, { value: unknown; size: number }>();
  let size = 0;

  function fail(problem: string): never {
    throw new KubeconfigError(`${place}: is not valid YAML (${problem})`);
  }

  function valueOf(node: unknown): unknown {
    if (yaml.isAlias(node)) {
      const anchor = anchors.get(node.source);
      if (anchor && (size += anchor.size) <= MAX_EXPANSION * text.length) return anchor.value;
      fail('an alias is undefined or expands too far');
    }
    if (!yaml.isNode(node)) return null;
    const sizeBefore = size++;
    const value = yaml.isScalar(node)
      ? scalarOf(node)
      : yaml.isSeq(node)
        ? node.items.map(valueOf)
        : mappingOf(node as Yaml.YAMLMap);
    if (typeof value === 'string') size += value.length;
    if (node.anchor) anchors.set(node.anchor, { value, size: size - sizeBefore });
    return value;
  }

  /** Of the entries with one key, the last wins. */
  function mappingOf({ items }: Yaml.YAMLMap): Record<string, unknown> {
    const groups: [string, unknown][][] = [];
    for (const item of items) {
      const [key, value] = [valueOf(item.key), valueOf(item.value)];
      if (key !== null && typeof key === 'object') fail('a key is a list or a mapping');
      if (key !== '<<') {
        groups.push([[String(key as string), value]]);
        continue;
      }
      const sources = [value].flat().reverse();
      if (!sources.every(isMapping)) fail('<< needs a mapping, or a list of them');
      groups[options.isStrict ? 'unshift' : 'push'](sources.flatMap((source) => Object.entries(source)));
    }
    return Object.fromEntries(groups.flat());
  }

  return valueOf(root);
}

function scalarOf({ value, source = '', tag }: Yaml.Scalar): unknown {
  if (tag === 'tag:yaml.org,2002:binary') return Buffer.from(source, 'base64').toString();
  // A name such as 8e12345 is too large to be a number.
  return value === Infinity ? source : value;
}

/** The first document that is not empty. The positions of its nodes are those in `text`. */
export function parseDocument(
  { Composer, isScalar, Lexer, LineCounter, Parser }: YamlLibrary,
  text: string,
  place: string,
  { isStrict = false, onToken }: YamlOptions = {},
): Yaml.Document.Parsed | undefined {
  if (text.includes('\0')) throw new KubeconfigError(`${place}: is not UTF-8 text; save it as UTF-8`);
  const lineCounter = new LineCounter();
  lineCounter.addNewLine(0);
  const parser = new Parser(lineCounter.addNewLine);
  function* tokens(): Generator<Yaml.CST.Token> {
    for (const token of ignoringIndentation(new Lexer()).lex(text.replace(/\r(?!\n)/g, '\n'))) {
      yield* parser.next(token);
      onToken?.(token);
      if (parser.stack.length > MAX_DEPTH)
        throw new KubeconfigError(`${place}: is nested more than ${MAX_DEPTH} deep`);
    }
    yield* parser.end();
  }
  const composer = new Composer({
    schema: 'core',
    merge: false,
    uniqueKeys: isStrict,
    strict: isStrict,
    resolveKnownTags: false,
  });
  let first: Yaml.Document.Parsed | undefined;
  for (const document of composer.compose(tokens())) {
    const [error] = document.errors;
    if (error) {
      const problem = error.code.toLowerCase().replaceAll('_', ' ');
      const { line, col } = lineCounter.linePos(error.pos[0]);
      throw new KubeconfigError(`${place}: is not valid YAML at line ${line}, column ${col} (${problem})`);
    }
    if (isScalar(document.contents) && document.contents.value === null) continue;
    if (first) throw new KubeconfigError(`${place}: holds several YAML documents`);
    first = document;
    if (!isStrict) break;
  }
  return first;
}

/** The lexer has no option for this, so the indentation that it demands is reset at each bracket and quote. */
function ignoringIndentation(lexer: Yaml.Lexer): Yaml.Lexer {
  for (const step of ['parseFlowCollection', 'parseQuotedScalar']) {
    const original = Reflect.get(lexer, step) as () => unknown;
    Reflect.set(lexer, step, () => original.call(Object.assign(lexer, { indentNext: 0 })));
  }
  return lexer;
}
