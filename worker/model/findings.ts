// Findings in the form in which a run hands them to the store. A list of findings is text, and is named by its
// digest, so that it is stored once for all the parts that have it.
import { SEVERITIES, type Severity, type Totals } from '../sdk/severity.ts';

/** One line of a list. Its texts have no control characters. */
export interface ListedFinding {
  id: string;
  severity: Severity;
  detail: string;
  remedy: string;
  aliases: string[];
}

export interface PartRecord {
  name: string;
  image: string;
  error: string;
  pending: boolean;
  /** Absent if it was examined. */
  uncovered?: string | undefined;
  totals: Totals;
  /** The digest of its list. Empty if it has none. */
  list: string;
  /** The length of that list. */
  listed: number;
}

export interface PreparedFindings {
  /** The namespace is empty for a cluster-scoped object. */
  subject: { kind: string; namespace: string; name: string };
  /** The workload of which the subject is a revision. It is in the same namespace. */
  revisionOf: { kind: string; name: string; number?: number | undefined } | undefined;
  builtIn: boolean | undefined;
  /** The findings are dropped when any of these objects is gone. */
  needs: [mirrorId: string, key: string][];
  parts: PartRecord[];
  version: string | undefined;
  /** Each list's text, by its digest. */
  lists: Map<string, string>;
}

/** Starts the digest of a built-in subject's list, which so sorts after all others. lua/findings.lua has it too. */
export const BUILT_IN_MARK = '~';

/** `keep` and `wait` leave a key's findings unless their object is gone. `wait` says that some are yet to come. */
export type FindingsChange = PreparedFindings | 'withdraw' | 'keep' | 'wait';

/** A line is `ID SEVERITY DETAIL [REMEDY [ALIAS…]]`, with tabs between them. */
export function listText(findings: ListedFinding[]): string {
  return findings
    .map(({ id, severity, detail, remedy, aliases }) => {
      const optional = remedy || aliases.length > 0 ? [remedy, ...aliases] : [];
      return `\n${[id, severity, detail, ...optional].join('\t')}`;
    })
    .join('');
}

export function parseList(text: string): ListedFinding[] {
  return text
    .split('\n')
    .slice(1)
    .map((line) => {
      const [id, severity, detail, remedy = '', ...aliases] = line.split('\t');
      return { id: id!, severity: severity as Severity, detail: detail!, remedy, aliases };
    });
}

/** Whether a part has more findings than it lists. */
export function isCut({ totals, listed }: PartRecord): boolean {
  return SEVERITIES.reduce((sum, severity) => sum + totals[severity], 0) > listed;
}
