// Text for a terminal. Whatever comes from a cluster goes through `harmless`, `renderTable` or `renderJson`, which
// escape control characters.
import { randomUUID } from 'node:crypto';
import type { KubeObject } from '../../infra/kube/types.ts';
import type { Mode } from '../model/cluster.ts';

/** Controls, line separators, and the marks that change the direction of text. */
const UNPRINTABLE = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;

export const MODE_WORDS: Record<Mode, string> = {
  active: 'active',
  paused: 'paused',
  observe: 'observe-only',
};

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

/** Resolves once the text has left this process, so that exiting cannot cut it short. */
export function print(text: string): Promise<void> {
  return new Promise((resolve, reject) => {
    process.stdout.write(text, (error?: NodeJS.ErrnoException | null) => {
      // A reader such as `head` may leave early.
      if (error && error.code !== 'EPIPE') reject(error);
      else resolve();
    });
  });
}

/** For a message that repeats an argument, which may be a URL given to the wrong flag. */
export function hideCredentials(text: string): string {
  return text.replace(/(\/\/?)[^\s/:@]*:\S*@/g, '$1***@');
}

/** Writes an argument so that a shell reads it back as one word. */
export function shellWord(text: string): string {
  return /^[\w./:=,@+-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

export function describeObject({
  kind,
  metadata: { namespace, name },
}: Omit<KubeObject, 'apiVersion'>): string {
  return `${kind} ${namespace ? `${namespace}/` : ''}${name}`;
}

/** What follows a list. `gap` says why entries may be missing from it. */
export function gapNote(gap: string | null): string {
  return gap ? `\nThe list is incomplete: ${harmless(gap)}\n` : '';
}
