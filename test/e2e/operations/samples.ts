// Scrapes real processes, and compares their samples with the queries of the chart's alerts and panels.
import { ADMIN_TOKEN } from '../../support/api.ts';
import type { CliProcess } from '../../support/cli-process.ts';
import { RELEASE, type Series } from '../../support/monitoring.ts';

export type Sample = Omit<Series, 'values'> & { value: number };

const labelsIn = (text = '') => [...text.matchAll(/(\w+)(=~?|!=)"([^"]*)"/g)];

/** Scrapes the processes as Prometheus would, which adds `up` and the labels of each target. */
export async function scrape(processes: Record<string, CliProcess>): Promise<Sample[]> {
  const scrapes = Object.entries(processes).map(async ([component, child]) => {
    const answer = await child.fetch('/metrics', { headers: { authorization: `Bearer ${ADMIN_TOKEN}` } });
    const text = `${await answer.text()}\nup ${Number(answer.ok)}`;
    return [...text.matchAll(/^(up|longshore_\w+|process_\w+)(?:\{(.*)\})? (\S+)$/gm)].map(
      ([, name, labels, value]) => {
        const own = Object.fromEntries(labelsIn(labels).map(([, label, , text]) => [label, text]));
        return { name, labels: { ...RELEASE, component, pod: component, ...own }, value: Number(value) };
      },
    );
  });
  return (await Promise.all(scrapes)).flat();
}

/** The selectors and labels that no sample has, among those named by a query or by the text that shows its results. */
export function unknownNames(expr: string, text: string, samples: Sample[]): string[] {
  const grouping = [...expr.matchAll(/\b(?:by|on) \((.*?)\)/g)].flatMap(
    ([, list]) => list.match(/\w+/g) ?? [],
  );
  const shown = [...text.matchAll(/(?:\{\{|\$labels\.)(\w+)/g)].map(([, label]) => label);
  const known = new Set<string>();
  const unknown: string[] = [];
  for (const [selector, name, matchers] of expr.matchAll(/(\w+)\{(.*?)\}/g)) {
    const matching = samples.filter(
      (sample) =>
        sample.name === name &&
        labelsIn(matchers).every(([, label, operator, value]) =>
          operator === '=' ? sample.labels[label] === value : label in sample.labels,
        ),
    );
    if (matching.length === 0) unknown.push(selector);
    for (const { labels } of matching) for (const label in labels) known.add(label);
  }
  return [
    ...unknown,
    ...grouping.filter((label) => !known.has(label)).map((label) => `${label} in ${expr}`),
    ...shown.filter((label) => !grouping.includes(label)).map((label) => `${label} in ${text}`),
  ];
}

/** Extends samples over half an hour. A gauge keeps its value, and a counter grows by its value each minute. */
export const lasting = (samples: Sample[]): Series[] =>
  samples.map(({ value, ...series }) => ({
    ...series,
    values: /_(total|bucket|sum|count)$/.test(series.name) ? `0+${value}x31` : `${value}x31`,
  }));
