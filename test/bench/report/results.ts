import { median } from './statistics.ts';

/** One value for each round, under names such as `longshore.rate`. */
export type Series = Record<string, number[]>;

export interface RowResult {
  date: string;
  commit: string;
  machine: string;
  versions: string;
  rounds: number;
  series: Series;
}

export type Results = Record<string, RowResult>;

/** NaN for what was not measured, so that whatever is computed from it is left out too. */
export function medianOf(results: Results, row: string, name: string): number {
  return median(results[row]?.series[name] ?? []);
}
