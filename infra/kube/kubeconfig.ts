import { createReadStream } from 'node:fs';
import { delimiter, dirname, resolve } from 'node:path';
import { text as readText } from 'node:stream/consumers';
import { describeCause, KubeconfigError } from './errors.ts';
import { Fields } from './fields.ts';

const MAX_KUBECONFIG_BYTES = 16 * 2 ** 20;
/** The parser recurses, and Node can abort when a regular expression is compiled on a full stack. */
const MAX_DEPTH = 24;

/** One or more kubeconfig files. An entry is checked only when a context uses it. */
export interface Kubeconfig {
  /** Where it came from, for messages. */
  source: string;
  currentContext: string | undefined;
  clusters: Map<string, Fields>;
  users: Map<string, Fields>;
  contexts: Map<string, Fields>;
}

/** Reads a list of paths, separated as in PATH. Undefined if none of the files exists. */
export async function readKubeconfig(paths: string): Promise<Kubeconfig | undefined> {
  const parts: Kubeconfig[] = [];
  for (const path of new Set(paths.split(delimiter).filter(Boolean))) {
    const text = await readIfPresent(path);
    if (text === undefined) continue;
    parts.push(kubeconfigOf(await parseYaml(text, `kubeconfig ${path}`), path, dirname(resolve(path))));
  }
  if (parts.length === 0) return undefined;
  const merge = (section: 'clusters' | 'users' | 'contexts'): Map<string, Fields> => {
    const merged = new Map<string, Fields>();
    for (const [name, entry] of parts.flatMap((part) => [...part[section]])) {
      if (!merged.has(name)) merged.set(name, entry);
    }
    return merged;
  };
  return {
    source: parts.map(({ source }) => source).join(delimiter),
    currentContext: parts.find(({ currentContext }) => currentContext)?.currentContext,
    clusters: merge('clusters'),
    users: merge('users'),
    contexts: merge('contexts'),
  };
}

/** `source` names the value in messages, and relative paths in it start from `directory`. */
export function kubeconfigOf(value: unknown, source: string, directory: string): Kubeconfig {
  const root = new Fields(value, `kubeconfig ${source}`, directory);
  if ((root.text('kind') ?? 'Config') !== 'Config') root.fail('is not a kubeconfig: its kind is not Config');
  return {
    source,
    currentContext: root.text('current-context'),
    clusters: namedEntries(root, 'cluster'),
    users: namedEntries(root, 'user'),
    contexts: namedEntries(root, 'context'),
  };
}

function namedEntries(root: Fields, noun: string): Map<string, Fields> {
  const entries = new Map<string, Fields>();
  for (const entry of root.mappings(`${noun}s`)) {
    const name = entry.text('name') ?? '';
    if (entries.has(name)) root.fail(`has two ${noun}s named "${name}"`);
    entries.set(name, entry.mapping(noun, `${root.place}: ${noun} "${name}"`));
  }
  return entries;
}

async function readIfPresent(path: string): Promise<string | undefined> {
  // A stream, because the path may be a pipe, which has no size to check first.
  const stream = createReadStream(path, { end: MAX_KUBECONFIG_BYTES });
  let text: string;
  try {
    text = await readText(stream);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw new KubeconfigError(`kubeconfig ${path}: cannot be read: ${describeCause(error)}`);
  }
  if (stream.bytesRead <= MAX_KUBECONFIG_BYTES) return text;
  throw new KubeconfigError(`kubeconfig ${path}: is larger than ${MAX_KUBECONFIG_BYTES / 2 ** 20} MiB`);
}

/**
 * The parser's own messages quote the source, so only its error codes and positions are passed on. `onToken` sees each
 * token before anything is built, and may throw.
 */
export async function parseYaml(
  text: string,
  place: string,
  onToken?: (token: string) => void,
): Promise<unknown> {
  if (text.includes('\0')) throw new KubeconfigError(`${place}: is not UTF-8 text; save it as UTF-8`);
  const { Lexer, LineCounter, Parser, parseAllDocuments } = await import('yaml');
  const parser = new Parser();
  for (const token of new Lexer().lex(text)) {
    Array.from(parser.next(token));
    onToken?.(token);
    if (parser.stack.length > MAX_DEPTH)
      throw new KubeconfigError(`${place}: is nested more than ${MAX_DEPTH} deep`);
  }
  // Pretty errors each copy their line, which takes quadratic time for a line with many.
  const lineCounter = new LineCounter();
  const options = { merge: true, logLevel: 'silent', prettyErrors: false, lineCounter } as const;
  const values = parseAllDocuments(text, options).map((document): unknown => {
    const [error] = document.errors;
    if (error) {
      const problem = error.code.toLowerCase().replaceAll('_', ' ');
      const { line, col } = lineCounter.linePos(error.pos[0]);
      throw new KubeconfigError(`${place}: is not valid YAML at line ${line}, column ${col} (${problem})`);
    }
    try {
      const value: unknown = document.toJS();
      // It throws for a value that contains itself.
      JSON.stringify(value);
      return value;
    } catch {
      throw new KubeconfigError(`${place}: is not valid YAML (an alias is undefined or expands too far)`);
    }
  });
  const [first, ...others] = values.filter((value) => value !== null);
  if (others.length === 0) return first;
  throw new KubeconfigError(`${place}: holds several YAML documents; list them as separate files`);
}
