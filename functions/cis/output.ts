// Reads kube-bench's JSON out of a container's log.
import { z } from 'longshore';
import type { CisSection } from '../reports/index.ts';

/** The scan gave no result. The message is its cause. */
export class ScanFailure extends Error {
  override readonly name = 'ScanFailure';
}

const MAX_QUOTED_LENGTH = 400;
/** At the start of a line: `{"Controls":`, or as older versions print it, a list of sections or one to a line. */
const DOCUMENT_START = /^(?:\[\s{0,20})?\{\s{0,20}"(?:Controls|id)"/gm;

const text = z.string().default('');
/** Go prints an empty list as null. */
const listOf = <T extends z.ZodType>(item: T): z.ZodType<z.output<T>[]> =>
  z
    .array(item)
    .nullable()
    .transform((items) => items ?? []);

// Every other field is left out. `actual_value` holds whole command lines from the node.
const Check = z.object({
  test_number: z.string().regex(/^[ -~]{1,100}$/),
  test_desc: text,
  remediation: z.string().optional(),
  test_info: z.array(z.string()).nullish(),
  status: z.enum(['PASS', 'FAIL', 'WARN', 'INFO']),
  scored: z.boolean().default(false),
});
type Status = z.output<typeof Check>['status'];
const Group = z.object({ section: z.string(), desc: text, results: listOf(Check) });
const Controls = z.array(
  z.object({ id: z.string(), version: text, text, node_type: text, tests: listOf(Group) }),
);

/** The index after the bracket that closes the one at `start`, or -1. */
function endOfDocument(log: string, start: number): number {
  let depth = 0;
  let inString = false;
  for (let at = start; at < log.length; at++) {
    const character = log[at];
    if (inString) {
      if (character === '\\') at++;
      else if (character === '"') inString = false;
    } else if (character === '"') inString = true;
    else if (character === '{' || character === '[') depth++;
    else if ((character === '}' || character === ']') && --depth === 0) return at + 1;
  }
  return -1;
}

function* documentsIn(log: string): Generator<object> {
  const starts = new RegExp(DOCUMENT_START);
  for (let found = starts.exec(log); found; found = starts.exec(log)) {
    const end = endOfDocument(log, found.index);
    if (end < 0) throw new ScanFailure("kube-bench's JSON is cut short");
    let document: object;
    try {
      document = JSON.parse(log.slice(found.index, end)) as object;
    } catch {
      // The parser's own message would quote the text.
      throw new ScanFailure("kube-bench's output is not valid JSON");
    }
    yield document;
    starts.lastIndex = end;
  }
}

/** Counts come from the results themselves, since older versions leave some out. */
function sectionOf({ tests: groups, ...section }: z.output<typeof Controls>[number]): CisSection {
  const tests = groups.map(({ results: checks, ...group }) => {
    const results = checks.map(({ test_info, remediation, ...check }) => ({
      ...check,
      remediation: remediation ?? test_info?.join('\n') ?? '',
    }));
    const count = (wanted: Status): number => results.filter(({ status }) => status === wanted).length;
    return {
      ...group,
      pass: count('PASS'),
      fail: count('FAIL'),
      warn: count('WARN'),
      info: count('INFO'),
      results,
    };
  });
  const total = (field: Lowercase<Status>): number => tests.reduce((sum, group) => sum + group[field], 0);
  return {
    ...section,
    total_pass: total('pass'),
    total_fail: total('fail'),
    total_warn: total('warn'),
    total_info: total('info'),
    tests,
  };
}

/** The last lines of a log that are not JSON, as a suffix for an error message. */
export function logTail(log: string): string {
  const lines = log.split('\n').filter((line) => !/":|^\s*["[\]{}]+,?\s*$|^\s+"/.test(line));
  const said = lines
    .slice(-20)
    .join(' ')
    .replace(/[\s\p{Cc}]+/gu, ' ')
    .trim();
  return said && `: ${said.length > MAX_QUOTED_LENGTH ? '…' : ''}${said.slice(-MAX_QUOTED_LENGTH)}`;
}

/**
 * Throws `ScanFailure` unless all of the JSON is valid and holds a check, so that a partial result is never reported as
 * complete.
 */
export function parseOutput(log: string): CisSection[] {
  const documents = [...documentsIn(log.replace(/^\uFEFF/, ''))];
  if (documents.length === 0) throw new ScanFailure(`kube-bench printed no JSON${logTail(log)}`);
  const parsed = Controls.safeParse(
    documents.flatMap((document) => ('Controls' in document ? (document.Controls ?? []) : document)),
  );
  if (!parsed.success) {
    const { path, message } = parsed.error.issues[0]!;
    throw new ScanFailure(`kube-bench's JSON is not as expected at Controls.${path.join('.')}: ${message}`);
  }
  const sections = parsed.data.map(sectionOf);
  if (!sections.some(({ tests }) => tests.some(({ results }) => results.length > 0))) {
    throw new ScanFailure(`kube-bench ran no checks${logTail(log)}`);
  }
  return sections;
}
