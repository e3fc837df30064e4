import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { format, resolveConfig } from 'prettier';
import { ROOT, SOURCE } from '../programs.ts';
import { plot } from './plot.ts';
import type { Results } from './results.ts';
import { costsTable, lossesTable, provenance, resultsTable } from './tables.ts';

const RESULTS = join(SOURCE, 'results.json');
const PAGE = join(ROOT, 'docs/reference/performance.md');
const PLOT = join(ROOT, 'docs/reference/performance.svg');

const SECTIONS: Record<string, (results: Results) => string> = {
  results: resultsTable,
  runs: provenance,
  costs: costsTable,
  losses: lossesTable,
};

/** Replaces what stands between `<!-- generated: NAME -->` and the next `<!-- end -->`. */
function withSection(page: string, name: string, content: string): string {
  const start = `<!-- generated: ${name} -->`;
  const section = new RegExp(`${start}[^]*?<!-- end -->`);
  if (!section.test(page)) throw new Error(`${PAGE} has no section from ${start} to <!-- end -->`);
  return page.replace(section, () => `${start}\n\n${content}\n\n<!-- end -->`);
}

export function fillPage(page: string, results: Results): string {
  return Object.entries(SECTIONS).reduce(
    (text, [name, render]) => withSection(text, name, render(results)),
    page,
  );
}

/** Replaces one generated section of the performance page. */
export async function replaceSection(name: string, content: string): Promise<void> {
  await writeFormatted(PAGE, withSection(await readFile(PAGE, 'utf8'), name, content));
}

export async function writeFormatted(filepath: string, text: string): Promise<void> {
  await writeFile(filepath, await format(text, { ...(await resolveConfig(filepath)), filepath }));
}

/** Replaces these rows among the recorded ones, and generates the page's figures and the plot from them all. */
export async function record(rows: Results): Promise<void> {
  const results: Results = { ...JSON.parse(await readFile(RESULTS, 'utf8')), ...rows };
  await writeFormatted(RESULTS, JSON.stringify(results));
  await writeFormatted(PAGE, fillPage(await readFile(PAGE, 'utf8'), results));
  await writeFile(PLOT, plot(results));
}
