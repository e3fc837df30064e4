/** The nearest-rank percentile: the least value that `share` of all values do not exceed. */
export function percentile(values: number[], share: number): number {
  return values.toSorted((a, b) => a - b)[Math.ceil(values.length * share) - 1] ?? Number.NaN;
}

export function median(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)]! + sorted[Math.ceil(middle)]!) / 2;
}

/** Three significant digits, or every digit before the point. */
export function formatNumber(value: number): string {
  const digits = Math.abs(value) >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString('en-US', digits);
}

/** The median, and the range unless it shows nothing more. */
export function formatSpread(values: number[]): string {
  if (values.length === 0) return '';
  const [middle, low, high] = [median(values), Math.min(...values), Math.max(...values)].map(formatNumber);
  return low === high ? middle! : `${middle} (${low}–${high})`;
}
