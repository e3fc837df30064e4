// A function's own Prometheus metrics. These are only definitions: runs add to counters and histograms with
// `ctx.record`, and a gauge is computed from the mirror at each scrape.
import type { KubeObject, Stored } from '../../infra/kube/types.ts';
import { isMapping } from '../../infra/primitives/json.ts';
import type { Kind } from './kind.ts';
import { checkValues, mustBe, type OptionCheck } from './unknown-option.ts';

/** A label that is undefined is left out. */
export type MetricLabels<Label extends string = string> = Record<
  Label,
  string | number | boolean | undefined
>;

/** What every metric is defined with. */
export interface MetricOptions<Label extends string = string> {
  /** In snake case, and served as it is. */
  readonly name: string;
  readonly help: string;
  /** The names of its labels, beside `cluster` and `controller`. */
  readonly labels?: readonly Label[];
}

/** Made by `defineCounter`. */
export interface Counter<Label extends string = string> extends Required<MetricOptions<Label>> {
  readonly type: 'counter';
}

/** Made by `defineHistogram`. */
export interface Histogram<Label extends string = string> extends Required<MetricOptions<Label>> {
  readonly type: 'histogram';
  /** The upper bounds, in rising order. Default: Prometheus's own, from 0.005 to 10. */
  readonly buckets: readonly number[];
}

/** Made by `defineGauge`. */
export interface Gauge<T extends KubeObject = KubeObject, Label extends string = string> extends Required<
  MetricOptions<Label>
> {
  readonly type: 'gauge';
  /** A kind that the controller mirrors, as it declares it. */
  readonly for: Kind<T>;
  /**
   * Labels that matter most, in that order. Past the limit of series, a sample is summed into a series with only these,
   * or with the first few, so that totals stay true. Default: none, and it is dropped.
   */
  readonly keepLabels: readonly Label[];
  /** What one object adds to the gauge. Samples with the same labels are summed, over all objects. */
  samples(object: Stored<T>): { value: number; labels?: MetricLabels<Label> }[];
}

export type Metric = Counter | Histogram | Gauge;

const MAX_LABELS = 16;
const MAX_BUCKETS = 50;
const DEFAULT_BUCKETS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10];
/** Longshore's, the process's, and those that Prometheus adds to each scrape. */
const TAKEN_NAMES = /^(up$|(longshore|process|nodejs|scrape)_)/;
const TAKEN_LABELS = ['cluster', 'controller', 'job', 'instance', 'le', 'quantile'];

const isSnakeCase = (name: unknown): name is string =>
  typeof name === 'string' && /^[a-z][a-z0-9_]{0,199}$/.test(name);

function nameProblem(type: Metric['type'], name: unknown): string | undefined {
  if (!isSnakeCase(name)) return 'name must be lower-case letters, digits and "_", and start with a letter.';
  const taken = TAKEN_NAMES.exec(name)?.[0];
  if (taken) return `"${taken}" is taken. Start the name with that of your operator.`;
  if (/_(bucket|count|sum)$/.test(name))
    return "name must not end in _bucket, _count or _sum, as a histogram's series do.";
  if (name.endsWith('_total') !== (type === 'counter'))
    return 'the name of a counter, and of nothing else, must end in _total.';
  return undefined;
}

function labelsProblem(labels: unknown): string | undefined {
  if (!Array.isArray(labels) || labels.length > MAX_LABELS || !labels.every(isSnakeCase))
    return `labels must be a list of at most ${MAX_LABELS} names of lower-case letters, digits and "_".`;
  const taken = labels.find((name, i) => TAKEN_LABELS.includes(name) || labels.indexOf(name) < i);
  return taken && `the label "${taken}" is taken. Rename it.`;
}

const bucketsProblem = mustBe(
  `1 to ${MAX_BUCKETS} finite numbers in rising order`,
  (bounds) =>
    Array.isArray(bounds) &&
    bounds.length > 0 &&
    bounds.length <= MAX_BUCKETS &&
    bounds.every((bound, i) => Number.isFinite(bound) && (i === 0 || bound > bounds[i - 1])),
);

/** Throws a `TypeError` that says how to fix the first mistake. `own` checks the options that only this type has. */
function defined<M extends Metric>(
  type: M['type'],
  options: MetricOptions,
  own: Record<string, OptionCheck> = {},
): M {
  const checks: Record<string, OptionCheck> = {
    name: (name) => nameProblem(type, name),
    help: mustBe(
      'a text that says what it measures',
      (help) => typeof help === 'string' && help.trim() !== '',
    ),
    labels: labelsProblem,
    ...own,
  };
  const title = `The ${type} ${JSON.stringify(options?.name)}`;
  checkValues(title, options, checks, ['name', 'help', ...Object.keys(own)]);
  return { ...options, labels: options.labels ?? [], type } as M;
}

/** A total that only rises. List it in a controller's `metrics`, and add to it with `ctx.record`. */
export function defineCounter<const Label extends string = never>(
  options: MetricOptions<Label>,
): Counter<Label> {
  return defined('counter', options);
}

/** Counts values by size. List it in a controller's `metrics`, and give it each value with `ctx.record`. */
export function defineHistogram<const Label extends string = never>(
  options: MetricOptions<Label> & Partial<Pick<Histogram, 'buckets'>>,
): Histogram<Label> {
  const whole = { ...options, buckets: options?.buckets ?? DEFAULT_BUCKETS };
  return defined('histogram', whole, { buckets: bucketsProblem });
}

/**
 * Values that a pure function gives for the objects of a kind. List it in a controller's `metrics`. Nothing is stored,
 * so a series goes with its object and needs no worker.
 */
export function defineGauge<T extends KubeObject, const Label extends string = never>(
  options: MetricOptions<Label> & { for: Kind<T>; keepLabels?: readonly NoInfer<Label>[] } & Pick<
      Gauge<NoInfer<T>, NoInfer<Label>>,
      'samples'
    >,
): Gauge<T, Label> {
  const whole = { ...options, keepLabels: options?.keepLabels ?? [] };
  return defined<Gauge>('gauge', whole, {
    keepLabels: mustBe(
      'a list of some of its labels',
      (names) => Array.isArray(names) && names.every((name) => options.labels?.includes(name as Label)),
    ),
    for: mustBe('a kind', (kind) => isMapping(kind) && typeof kind.plural === 'string'),
    samples: mustBe('a function', (samples) => typeof samples === 'function'),
  }) as Gauge<T, Label>;
}
