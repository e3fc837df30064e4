// From a census to the status of one compliance report.
import type { Control } from '../../reports/index.ts';
import { canonicalId } from '../ids.ts';
import { resultOf } from '../report.ts';
import { type Census, MOST_EXAMPLES, type Tally } from './census.ts';
import type { ComplianceReport } from '../standards.ts';

type Status = NonNullable<ComplianceReport['status']>;
type Detail = NonNullable<Status['detailReport']>;
type Entry = NonNullable<Detail['results']>[number]['checks'][number];
export type Results = Pick<Status, 'summary' | 'summaryReport' | 'detailReport'>;

/** A third of etcd's default limit, which leaves room for the spec and the summary. */
const MOST_DETAIL_BYTES = 512 * 1024;

interface Verdict {
  control: Control;
  tallies: Tally[];
  /** `WARN` is undecided. */
  status: 'PASS' | 'FAIL' | 'WARN';
  totalFail?: number;
  /** Given where no object's result explains the status. */
  reason?: string;
}

export const checksOf = ({ checks = [] }: Control): string[] => [
  ...new Set(checks.map(({ id }) => canonicalId(id))),
];

function verdictOn(control: Control, census: Census): Verdict {
  const ids = checksOf(control);
  const tallies = ids.flatMap((id) => census.get(id) ?? []);
  const undecided = (reason: string): Verdict => ({ control, tallies, status: 'WARN', reason });
  const totalFail = tallies.reduce((sum, { failed }) => sum + failed, 0);
  if (totalFail > 0) return { control, tallies, status: 'FAIL', totalFail };
  if (ids.length === 0) return undecided('No check decides this control, so a person must');
  const missing = ids.filter((id) => !census.has(id));
  if (missing.length > 0) return undecided(`These checks are not counted here: ${missing.join(', ')}`);
  const { defaultStatus = 'PASS' } = control;
  if (defaultStatus === 'PASS' || tallies.some(({ hasObjects }) => hasObjects))
    return { control, tallies, status: 'PASS', totalFail };
  const reason = 'The cluster has no object of the kind that this control asks for';
  return defaultStatus === 'WARN'
    ? undecided(reason)
    : { control, tallies, status: 'FAIL', totalFail: 1, reason };
}

function entriesOf({ control, tallies, status, reason }: Verdict): Entry[] {
  // Readers take a control without a failed entry for one that passed.
  if (reason) return [{ checkID: '', severity: control.severity, success: false, messages: [reason] }];
  if (status === 'PASS') return tallies.map(({ check }) => resultOf({ check, messages: [] }));
  return tallies.flatMap(({ check, examples }) =>
    examples.map(({ target, messages }) => ({ ...resultOf({ check, messages }), target })),
  );
}

const headingOf = ({
  control: { id, name, severity },
}: Verdict): Pick<Control, 'id' | 'name' | 'severity'> => ({
  id,
  name,
  severity,
});

export function resultsOf({ reportType, compliance }: ComplianceReport['spec'], census: Census): Results {
  const { id, title, description, version, relatedResources, controls } = compliance;
  const verdicts = controls.map((control) => verdictOn(control, census));
  const count = (wanted: Verdict['status']): number =>
    verdicts.filter(({ status }) => status === wanted).length;
  const detail = (mostEntries: number): Detail => ({
    id,
    title,
    description,
    version,
    relatedVersion: relatedResources,
    results: verdicts.map((verdict) => ({
      ...headingOf(verdict),
      description: verdict.control.description,
      status: verdict.status,
      checks: entriesOf(verdict).slice(0, mostEntries),
    })),
  });
  const fits = (one: Detail): boolean => Buffer.byteLength(JSON.stringify(one)) <= MOST_DETAIL_BYTES;
  return {
    summary: { passCount: count('PASS'), failCount: count('FAIL') },
    summaryReport: {
      id,
      title,
      undecidedCount: count('WARN'),
      controlCheck: verdicts.map((verdict) => ({ ...headingOf(verdict), totalFail: verdict.totalFail })),
    },
    detailReport: reportType === 'all' ? [MOST_EXAMPLES, 1].map(detail).find(fits) : undefined,
  };
}
