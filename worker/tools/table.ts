import { randomUUID } from 'node:crypto';

/** Controls, line separators, and the marks that change the direction of text. */
const UNPRINTABLE = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;

const escaped = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;

/** Text from a cluster on one line, with nothing that a terminal would act on. */
export function harmless(text: string): string {
  return text.replace(/[\t\r\n]+/g, ' ').replace(UNPRINTABLE, escaped);
}

/** JSON leaves some controls as they are. Escaped, they parse to the same value. A bigint is written as an integer. */
export function renderJson(value: unknown): string {
  const tag = randomUUID();
  const tagged = JSON.stringify(
    value,
    (_, each: unknown) => (typeof each === 'bigint' ? tag + each : each),
    2,
  );
  const lines = tagged.replace(new RegExp(`"${tag}(-?\\d+)"`, 'g'), '$1').split('\n');
  return `${lines.map((line) => line.replace(UNPRINTABLE, escaped)).join('\n')}\n`;
}

export type Cell = string | number | null | undefined;

/** Columns as kubectl prints them. A missing value is a dash. */
export function renderTable(rows: Cell[][]): string {
  const texts = rows.map((row) => row.map((cell) => harmless(String(cell ?? '-'))));
  const widths: number[] = [];
  for (const row of texts)
    row.forEach((text, column) => (widths[column] = Math.max(widths[column] ?? 0, text.length)));
  const line = (row: string[]): string => row.map((text, column) => text.padEnd(widths[column]!)).join('   ');
  return texts.map((row) => `${line(row).trimEnd()}\n`).join('');
}
