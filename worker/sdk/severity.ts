// The severities of findings, and counts by severity.

/** Worst first. */
export const SEVERITIES = ['critical', 'high', 'medium', 'low', 'unknown'] as const;
/** How bad a finding is. */
export type Severity = (typeof SEVERITIES)[number];
export type Totals = Record<Severity, number>;

export function totalsOf(count: (severity: Severity, place: number) => number): Totals {
  return Object.fromEntries(
    SEVERITIES.map((severity, place) => [severity, count(severity, place)]),
  ) as Totals;
}

export function sumTotals(all: readonly Totals[]): Totals {
  return totalsOf((severity) => all.reduce((sum, totals) => sum + totals[severity], 0));
}
