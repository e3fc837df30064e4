import { counted, harmless } from '../output.ts';
import type { Finding, Section } from './finding.ts';

const MOST_DETAILS = 12;
const LABELS = { ok: 'ok', skipped: 'skipped', warning: 'WARNING', error: 'ERROR' };
const INDENT = ' '.repeat(25);

export interface Report {
  errors: number;
  warnings: number;
  sections: Section[];
}

export function reportOf(sections: Section[]): Report {
  const statuses = sections.flatMap(({ findings }) => findings.map(({ status }) => status));
  const count = (wanted: Finding['status']): number => statuses.filter((status) => status === wanted).length;
  return { errors: count('error'), warnings: count('warning'), sections };
}

export function formatReport({ errors, warnings, sections }: Report): string {
  const blocks = sections.map(({ subject, address, findings }) => [
    address ? `${subject} (${address})` : subject,
    ...findings.flatMap(linesOf),
    '',
  ]);
  const summary =
    errors + warnings === 0
      ? 'All is well.'
      : `${counted(errors, 'error')}, ${counted(warnings, 'warning')}.`;
  // A member's API server chooses some of this text.
  return `${[...blocks.flat(), summary].map(harmless).join('\n')}\n`;
}

function linesOf({ check, status, message, details = [], fix }: Finding): string[] {
  const shown = details.slice(0, MOST_DETAILS);
  if (details.length > shown.length)
    shown.push(`and ${details.length - shown.length} more, which -o json lists`);
  return [
    `  ${LABELS[status].padEnd(9)}${check.padEnd(14)}${message}`,
    ...shown.map((detail) => `${INDENT}- ${detail}`),
    ...(fix ? [`${INDENT}Fix: ${fix}`] : []),
  ];
}
