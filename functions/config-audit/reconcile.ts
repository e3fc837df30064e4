import type { Context, Kind, ObjectKey, Stored } from 'longshore';
import {
  findSubject,
  type ReportStore,
  revisionOf,
  SPEC_HASH_LABEL,
  subjectOfKey,
} from '../reports/index.ts';
import { isWorkloadKind, ROLE_KINDS } from './audited-kinds.ts';
import { provenanceOf } from './built-in.ts';
import { outcomeOf } from './evaluate.ts';
import { checksFor, EXEMPT_ANNOTATION } from './exemptions.ts';
import { type AuditReport, bodyOf, checksHash, findingsOf, specHash } from './report.ts';
import { SELF_EXEMPT_VARIABLE, type Settings } from './settings.ts';

export interface Auditor {
  settings: Settings;
  kinds: Kind[];
  store: ReportStore<AuditReport>;
  /** Where the reports on roles go, unless they go into `store` too. */
  roleStore: ReportStore<AuditReport> | undefined;
}

const REFUSAL = `${EXEMPT_ANNOTATION} does not count here. The operator can allow it with ${SELF_EXEMPT_VARIABLE}.`;

export async function audit(key: ObjectKey, ctx: Context, auditor: Auditor): Promise<void> {
  const { settings, kinds, roleStore } = auditor;
  const subject = subjectOfKey(key);
  const isRole = ROLE_KINDS.some(({ kind }) => kind === subject.kind);
  const store = (isRole && roleStore) || auditor.store;
  const stores = [...new Set([auditor.store, store])];
  const reads = stores.map((from) => from.find(ctx, subject));
  // The reads go out together. One of reports throws only where it is used, so findings are published without its CRD.
  const [state] = await Promise.all([
    findSubject(ctx, subject, settings.scope, kinds),
    Promise.allSettled(reads),
  ]);
  const reportsIn = (from: ReportStore<AuditReport>): Promise<Stored<AuditReport>[]> =>
    reads[stores.indexOf(from)]!;
  const removeFrom = async (from: ReportStore<AuditReport>): Promise<void> =>
    from.remove(ctx, await reportsIn(from), state.is);
  const withdraw = async (): Promise<void> => {
    ctx.publishFindings(null);
    for (const from of stores) await removeFrom(from);
  };
  if (state.is !== 'current') return withdraw();

  const { object, deployment } = state;
  const { checks, spared, isRefused } = checksFor(settings, object, deployment);
  if (checks.length === 0) return withdraw();

  const kind = kinds.find((one) => one.kind === object.kind)!;
  const whole = checks.some(({ live }) => live) ? await ctx.get(kind, subject, { live: true }) : object;
  // The object was just deleted, and that event runs the key again.
  if (!whole) return;
  const outcomes = checks.map((check) => outcomeOf(check, check.live ? whole : object));
  for (const { check, messages } of outcomes.filter(({ isBroken }) => isBroken))
    ctx.log.warn({ check: check.id }, messages.join());

  ctx.publishFindings({
    subject: { ...subject, kind },
    revisionOf: revisionOf(object),
    ...(await provenanceOf(ctx, kind, object)),
    parts: findingsOf(outcomes),
  });
  const labels = {
    [SPEC_HASH_LABEL]: specHash(object, isWorkloadKind(kind)),
    'plugin-config-hash': checksHash(outcomes),
  };
  const annotations = {
    ...(spared.length > 0 && { 'longshore.dev/audit-exempted': spared.map(({ id }) => id).join() }),
    ...(isRefused && { 'longshore.dev/audit-note': REFUSAL }),
  };
  const report = bodyOf(outcomes, settings.listPasses);
  await store.write(ctx, { owner: object, labels, annotations, report }, await reportsIn(store));
  // A role's report of the other kind goes last, so it stays for as long as the new one's CRD is missing.
  if (store !== auditor.store) await removeFrom(auditor.store);
}
