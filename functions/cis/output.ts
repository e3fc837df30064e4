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

// Every other field is left out, and no report has `audit` or `reason`. Like `actual_value`, the latter can hold whole
// command lines from the node.
const Check = z.object({
  test_number: z.string().regex(/^[ -~]{1,100}$/),
  test_desc: text,
  audit: text,
  reason: text,
  remediation: z.string().optional(),
  test_info: z.array(z.string()).nullish(),
  status: z.enum(['PASS', 'FAIL', 'WARN', 'INFO']),
  scored: z.boolean().default(false),
});
type Check = z.output<typeof Check>;
type Status = Check['status'];
const Group = z.object({ section: z.string(), desc: text, results: listOf(Check) });
const Controls = z.array(
  z.object({ id: z.string(), version: text, text, node_type: text, tests: listOf(Group) }),
);
type Section = z.output<typeof Controls>[number];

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

/**
 * Whether a section is about a part of the control plane that runs elsewhere, such as an external etcd. kube-bench leaves
 * a variable such as `$etcdbin` in its commands when it finds no such process.
 */
function isElsewhere({ node_type, tests }: Section): boolean {
  const variable = node_type === 'etcd' ? '$etcdbin' : '$apiserverbin';
  return (
    node_type !== 'node' && tests.some(({ results }) => results.some(({ audit }) => audit.includes(variable)))
  );
}

/** Why a check could not see what it is about. kube-bench still calls it failed, or even passed. */
function blindnessOf(check: Check, hostPaths: string[]): string | undefined {
  const words = check.audit.split(/[\s;|&()`'"]+/);
  const hasJournal = hostPaths.some((path) => /^\/(var|run)\/log(\/journal)?$/.test(path));
  if (['kubectl', 'oc', 'gcloud'].some((name) => words.includes(name))) return 'it needs credentials';
  if (words.includes('journalctl') && !hasJournal) return "it needs the node's journal";
  if (check.reason.endsWith('exit status 127')) return 'the image lacks a program that it runs';
  if (words.some((word) => word.startsWith('/node/'))) return "it needs the mounts of Rancher's own scanner";
  return words.includes('$kubeletbin') ? 'kube-bench found no kubelet process' : undefined;
}

/** A check that could not be made is a WARN, like those that the benchmark leaves to a person. */
function resultOf(check: Check, hostPaths: string[]): CisSection['tests'][number]['results'][number] {
  const { test_number, test_desc, test_info, status, scored } = check;
  const remediation = check.remediation ?? test_info?.join('\n') ?? '';
  const result = { test_number, test_desc, status, scored, remediation };
  const why = status !== 'INFO' && blindnessOf(check, hostPaths);
  return why ? { ...result, status: 'WARN', remediation: `Not checked: ${why}.\n${remediation}` } : result;
}

/** Counts come from the results themselves, since older versions leave some out. */
function sectionOf({ tests: groups, ...section }: Section, hostPaths: string[]): CisSection {
  const tests = groups.map(({ results: checks, ...group }) => {
    const results = checks.map((check) => resultOf(check, hostPaths));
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
 * complete. `hostPaths` are those that the operator chose.
 */
export function parseOutput(log: string, hostPaths: string[] = []): CisSection[] {
  const documents = [...documentsIn(log.replace(/^\uFEFF/, ''))];
  if (documents.length === 0) throw new ScanFailure(`kube-bench printed no JSON${logTail(log)}`);
  const parsed = Controls.safeParse(
    documents.flatMap((document) => ('Controls' in document ? (document.Controls ?? []) : document)),
  );
  if (!parsed.success) {
    const { path, message } = parsed.error.issues[0]!;
    throw new ScanFailure(`kube-bench's JSON is not as expected at Controls.${path.join('.')}: ${message}`);
  }
  const sections = parsed.data.filter((one) => !isElsewhere(one)).map((one) => sectionOf(one, hostPaths));
  if (!sections.some(({ tests }) => tests.some(({ results }) => results.length > 0))) {
    throw new ScanFailure(`kube-bench ran no checks${logTail(log)}`);
  }
  return sections;
}
