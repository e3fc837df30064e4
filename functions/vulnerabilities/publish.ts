import type { Context, FindingsPart, Publication, Severity } from 'longshore';
import { digestOf } from '../reports/index.ts';
import { type Outcome, readWhole } from './container.ts';
import { annotationsOf, FAILURE_ID, type Report } from './report.ts';

const MAX_PARTS = 100;

/** Publishes what the reports say. They are read whole only if one has changed, or Redis has lost the findings. */
export async function publish(
  ctx: Context,
  subject: Publication['subject'],
  outcomes: Outcome[],
): Promise<void> {
  const version = digestOf(
    outcomes.map(({ target, report, isPending }) => {
      const { uid, resourceVersion } = report?.metadata ?? {};
      return [target.container, target.image, uid, resourceVersion, isPending];
    }),
  );
  if (version === (await ctx.publishedVersion())) return;
  const listed = outcomes.length > MAX_PARTS ? outcomes.slice(0, MAX_PARTS - 1) : outcomes;
  const parts: FindingsPart[] = [];
  for (const outcome of listed)
    parts.push(partFor(outcome, outcome.report && (await readWhole(ctx, outcome.report))));
  const rest = outcomes.length - listed.length;
  if (rest > 0) parts.push({ findings: [], error: `${rest} more containers are in the reports alone` });
  ctx.publishFindings({ subject, parts, version });
}

function partFor({ target, isPending }: Outcome, whole: Report | undefined): FindingsPart {
  const { summary, vulnerabilities = [] } = whole?.report ?? {};
  const found = vulnerabilities.filter(
    ({ vulnerabilityID: id }) => id !== FAILURE_ID && /^[ -~]{1,128}$/.test(id),
  );
  const error = annotationsOf(whole)['scan-error'];
  return {
    name: target.container,
    image: target.image,
    pending: isPending || !whole,
    error,
    findings: found.map(({ vulnerabilityID, severity, resource, installedVersion, fixedVersion }) => ({
      id: vulnerabilityID,
      severity: severity.toLowerCase() as Severity,
      detail: `${resource} ${installedVersion}, ${fixedVersion ? `fixed in ${fixedVersion}` : 'no fix yet'}`,
    })),
    totals: summary && {
      critical: summary.criticalCount,
      high: summary.highCount,
      medium: summary.mediumCount,
      low: summary.lowCount,
      unknown: Math.max(summary.unknownCount - (error ? 1 : 0), 0),
    },
  };
}
