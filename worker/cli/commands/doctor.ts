// `doctor`: prints the results of the checks, and turns them into an exit code.
import { readRedisSettings } from '../../manager/settings/redis.ts';
import { type Given, readSettings } from '../../manager/settings/settings.ts';
import { runChecks } from '../../tools/doctor/doctor.ts';
import type { CheckResult, Section } from '../../tools/doctor/result.ts';
import { counted, harmless, print, renderJson } from '../../tools/output.ts';
import { DOCTOR } from '../../tools/settings.ts';

const MOST_DETAILS = 12;
const LABELS = { ok: 'ok', skipped: 'skipped', warning: 'WARNING', error: 'ERROR' };
const INDENT = ' '.repeat(25);

interface DoctorReport {
  errors: number;
  warnings: number;
  sections: Section[];
}

export async function doctor(given: Given): Promise<number> {
  const settings = readSettings(DOCTOR, given, process.env);
  const report = reportOf(await runChecks(settings, readRedisSettings(given, process.env)));
  await print(settings.output === 'json' ? renderJson(report) : formatReport(report));
  return report.errors > 0 || (settings.strict && report.warnings > 0) ? 1 : 0;
}

function reportOf(sections: Section[]): DoctorReport {
  const statuses = sections.flatMap(({ findings }) => findings.map(({ status }) => status));
  const count = (wanted: CheckResult['status']): number =>
    statuses.filter((status) => status === wanted).length;
  return { errors: count('error'), warnings: count('warning'), sections };
}

function formatReport({ errors, warnings, sections }: DoctorReport): string {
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

function linesOf({ check, status, message, details = [], fix }: CheckResult): string[] {
  const shown = details.slice(0, MOST_DETAILS);
  if (details.length > shown.length)
    shown.push(`and ${details.length - shown.length} more, which -o json lists`);
  return [
    `  ${LABELS[status].padEnd(9)}${check.padEnd(14)}${message}`,
    ...shown.map((detail) => `${INDENT}- ${detail}`),
    ...(fix ? [`${INDENT}Fix: ${fix}`] : []),
  ];
}
