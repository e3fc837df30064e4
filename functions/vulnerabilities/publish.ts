import type { Context, Finding, FindingsPart, Publication, Severity } from 'longshore';
import { digestOf } from '../reports/index.ts';
import { type Outcome, readWhole } from './container.ts';
import { annotationsOf, foundIn } from './report.ts';
import type { Target } from './targets.ts';

const MAX_PARTS = 100;

/** Publishes what the reports say. They are read whole only if one has changed, or Redis has lost the findings. */
export async function publish(
  ctx: Context,
  about: Pick<Publication, 'subject' | 'revisionOf'>,
  outcomes: Outcome[],
): Promise<void> {
  const version = digestOf([
    about.revisionOf ?? null,
    outcomes.map(({ target, report, isPending }) => {
      const { uid, resourceVersion } = report?.metadata ?? {};
      return [target.container, target.image, uid, resourceVersion, isPending];
    }),
  ]);
  if (version === (await ctx.publishedVersion())) return;
  const targets = [...new Set(outcomes.map(({ target }) => target))];
  const listed = targets.length > MAX_PARTS ? targets.slice(0, MAX_PARTS - 1) : targets;
  const parts: FindingsPart[] = [];
  for (const target of listed) {
    // While a target moves to the first slot it has two, and the later one holds its findings.
    const byFormat = new Map(outcomes.filter((one) => one.target === target).map((one) => [one.format, one]));
    const own = [...byFormat.values()];
    parts.push({
      name: target.container,
      image: imageOf(target, targets, own),
      ...(await partFor(ctx, own)),
    });
  }
  const rest = targets.length - listed.length;
  if (rest > 0) parts.push({ findings: [], error: `${rest} more images are in the reports alone` });
  ctx.publishFindings({ ...about, parts, version });
}

/** Where a container runs several images of one name, the digest for the platform tells them apart. */
function imageOf({ container, image }: Target, all: Target[], [first]: Outcome[]): string {
  const isAlone = all.filter((one) => one.container === container && one.image === image).length === 1;
  const digest = annotationsOf(first?.report).digests?.split(',').at(-2);
  return isAlone || !digest || first?.isPending ? image : `${image.split('@')[0]}@${digest}`;
}

async function partFor(ctx: Context, outcomes: Outcome[]): Promise<FindingsPart> {
  const totals = { critical: 0, high: 0, medium: 0, low: 0, unknown: 0 };
  const findings: Finding[] = [];
  const part: FindingsPart = { findings, totals };
  for (const { format, report, isPending } of outcomes) {
    const whole = await readWhole(ctx, format, report);
    const [notes, found] = [annotationsOf(whole), foundIn(format, whole)];
    part.pending ||= isPending || !whole;
    part.error ??= notes['scan-error'];
    part.uncovered ??= notes.uncovered;
    for (const entry of found.entries)
      if (/^[ -~]{1,128}$/.test(format.idOf(entry))) findings.push(format.finding(entry));
    for (const [severity, count] of Object.entries(found.totals))
      totals[severity.toLowerCase() as Severity] += count;
  }
  return part;
}
