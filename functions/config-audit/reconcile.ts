import type { Context, Kind, ObjectKey } from 'longshore';
import { findSubject, type ReportStore, SPEC_HASH_LABEL, subjectOfKey } from '../reports/index.ts';
import { isWorkloadKind } from './audited-kinds.ts';
import { canonicalId } from './check.ts';
import { appliesTo, outcomeOf } from './evaluate.ts';
import { ALL, EXEMPT_ANNOTATION, exemptionsOf } from './exemptions.ts';
import { type AuditReport, bodyOf, checksHash, findingsOf, specHash } from './report.ts';
import { SELF_EXEMPT_VARIABLE, type Settings } from './settings.ts';

export interface Auditor {
  settings: Settings;
  kinds: Kind[];
  store: ReportStore<AuditReport>;
}

const REFUSAL = `${EXEMPT_ANNOTATION} does not count here. The operator can allow it with ${SELF_EXEMPT_VARIABLE}.`;

export async function audit(
  key: ObjectKey,
  ctx: Context,
  { settings, kinds, store }: Auditor,
): Promise<void> {
  const subject = subjectOfKey(key);
  const [state, existing] = await Promise.all([
    findSubject(ctx, subject, settings.scope, kinds),
    store.find(ctx, subject),
  ]);
  const withdraw = (): Promise<void> => {
    ctx.publishFindings(null);
    return store.remove(ctx, existing, state.is);
  };
  if (state.is !== 'current') return withdraw();

  const { object, deployment } = state;
  const { ids, isRefused } = exemptionsOf(settings, object, deployment);
  const applicable = settings.checks.filter((check) => appliesTo(check, object));
  const spared = applicable.filter(({ id }) => ids.size > 0 && (ids.has(ALL) || ids.has(canonicalId(id))));
  const checks = applicable.filter((check) => !spared.includes(check));
  if (checks.length === 0) return withdraw();

  const kind = kinds.find((one) => one.kind === object.kind)!;
  const whole = checks.some(({ live }) => live) ? await ctx.get(kind, subject, { live: true }) : object;
  // The object was just deleted, and that event runs the key again.
  if (!whole) return;
  const outcomes = checks.map((check) => outcomeOf(check, check.live ? whole : object));
  for (const { check, messages } of outcomes.filter(({ isBroken }) => isBroken))
    ctx.log.warn({ check: check.id }, messages.join());

  ctx.publishFindings({ subject: { ...subject, kind }, parts: [findingsOf(outcomes)] });
  const labels = {
    [SPEC_HASH_LABEL]: specHash(object, isWorkloadKind(kind)),
    'plugin-config-hash': checksHash(outcomes),
  };
  const annotations = {
    ...(spared.length > 0 && { 'longshore.dev/audit-exempted': spared.map(({ id }) => id).join() }),
    ...(isRefused && { 'longshore.dev/audit-note': REFUSAL }),
  };
  const report = bodyOf(outcomes, settings.listPasses);
  await store.write(ctx, { owner: object, labels, annotations, report }, existing);
}
