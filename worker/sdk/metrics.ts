// A function's own metrics.
export interface Metric {
  readonly name: string;
}
