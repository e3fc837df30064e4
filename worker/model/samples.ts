// Checks the metrics that controllers list, and the samples that their functions give.
import { inspect } from 'node:util';
import { digest } from '../../infra/primitives/digest.ts';
import { isMapping } from '../../infra/primitives/json.ts';
import type { Controller } from '../sdk/controller.ts';
import { declaredKind, mirrorsOf } from '../sdk/declarations.ts';
import type { Metric, MetricLabels } from '../sdk/metrics.ts';

/** Long enough for the name of any object. */
const MAX_LABEL_LENGTH = 256;

export interface Sample {
  /** The JSON of its labels' values, in the order of the metric's `labels`. */
  series: string;
  value: number;
}

/** Throws for metrics that cannot be served together. Controllers may share a counter or a histogram. */
export function checkMetrics(controllers: Controller[]): void {
  const known = new Map<string, { metric: Metric; owner: string }>();
  for (const controller of controllers) {
    for (const metric of controller.metrics ?? []) {
      const refuse = (problem: string): never => {
        throw new TypeError(`Controller "${controller.name}": the metric ${metric.name} ${problem}`);
      };
      if (!['counter', 'histogram', 'gauge'].includes(metric.type))
        refuse('must come from defineCounter, defineHistogram or defineGauge');
      const first = known.get(metric.name);
      if (first && first.metric !== metric) refuse(`is also defined by "${first.owner}": rename one`);
      known.set(metric.name, { metric, owner: controller.name });
      if (metric.type !== 'gauge') continue;
      if (first) refuse(`is also listed by "${first.owner}", and would count each object twice`);
      if (!mirrorsOf(controller).includes(declaredKind(controller, metric.for)!)) {
        refuse(
          `needs ${metric.for.kind} in the mirror: add it to \`reads\`, or pass the kind as it is declared, with any filter`,
        );
      }
    }
  }
}

/** Values that would be served as the same text become the same here, since Prometheus refuses a repeated series. */
function labelText(value: MetricLabels[string]): string {
  const text = String(value ?? '');
  const fitting =
    text.length > MAX_LABEL_LENGTH ? `${text.slice(0, MAX_LABEL_LENGTH - 17)}~${digest(text)}` : text;
  return fitting.replace(/\p{Cs}/gu, '\uFFFD');
}

/** Throws a `TypeError` that names a mistake. */
export function sampleOf(metric: Metric, value: unknown, labels: unknown = {}): Sample {
  function refuse(problem: string): never {
    throw new TypeError(`The ${metric.type} ${metric.name} ${problem}`);
  }
  if (typeof value !== 'number' || !Number.isFinite(value))
    refuse(`takes a finite number, not ${inspect(value, { depth: 0 })}`);
  if (value < 0 && metric.type === 'counter') refuse(`cannot fall by ${-value}`);
  if (!isMapping(labels)) refuse('takes its labels as an object');
  const given = new Map(Object.entries(labels as MetricLabels));
  for (const [name, text] of given) {
    if (!metric.labels.includes(name)) refuse(`has no label "${name}": add it to \`labels\``);
    if (Object(text) === text) refuse(`takes a text, a number or a boolean for the label "${name}"`);
  }
  return { series: JSON.stringify(metric.labels.map((name) => labelText(given.get(name)))), value };
}
