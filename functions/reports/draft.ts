// Turns a draft, which is what a report should say, into the create or patch that stores it.
import { isDeepStrictEqual } from 'node:util';
import type { Kind, KubeObject, MergePatch, ObjectMeta, Stored } from 'longshore';
import type { Report } from './kinds.ts';
import { digestOf } from './names.ts';
import { LABEL_FAMILIES, labelsFor, NUMBER_LABEL, subjectOf } from './subjects.ts';

export interface Draft<T extends Report = Report> {
  /** What the report is about. */
  owner: Stored;
  container?: string | undefined;
  /** Tells apart the reports on one container. Default: 1. */
  number?: number;
  /** Labels to add to those that identify the subject, such as `resource-spec-hash`. */
  labels?: Record<string, string>;
  /** Start their names with `longshore.dev/`. One that a later draft lacks is removed. */
  annotations?: Record<string, string>;
  /** Without `updateTimestamp`, it gets the time at which the rest last changed. Keep the order of keys steady. */
  report: Omit<T['report'], 'updateTimestamp'> & { updateTimestamp?: string };
}

export const SPEC_HASH_LABEL = 'resource-spec-hash';
const MANAGED_BY = 'app.kubernetes.io/managed-by';

/**
 * This annotation holds `DIGEST.GENERATION`: a digest of the body that was sent, and the generation that the write
 * produced. A run can thus tell that the body is in place although the mirror drops part of it and a CRD may prune it.
 * Any other edit raises the generation, and so shows.
 */
const SEAL = 'longshore.dev/report-seal';

/**
 * Whether Longshore controls a label or annotation. That includes the other operators' `report-ttl`, which it removes.
 */
const isManaged = (name: string): boolean =>
  ['longshore.dev/', ...LABEL_FAMILIES.map((family) => `${family}.`)].some((start) => name.startsWith(start));

/** The label of the reports that Longshore wrote last. */
export const OWN_LABELS = { [MANAGED_BY]: 'longshore' };

export function isOurs({ metadata }: KubeObject): boolean {
  return metadata.labels?.[MANAGED_BY] === OWN_LABELS[MANAGED_BY];
}

/** Whether its body is as Longshore last wrote it: not edited since, and not another operator's. */
export function isIntact({ metadata }: KubeObject): boolean {
  return metadata.annotations?.[SEAL]?.endsWith(`.${metadata.generation}`) ?? false;
}

/** Whether an update was Longshore's own. Running the key for it would cut short the backoff after a failure. */
export function isOwnWrite(before: KubeObject, after: KubeObject): boolean {
  return isIntact(after) && before.metadata.annotations?.[SEAL] !== after.metadata.annotations?.[SEAL];
}

function metadataFor(
  { owner, container, number = 1, ...draft }: Draft,
  seal: string,
): Required<Pick<ObjectMeta, 'labels' | 'annotations' | 'ownerReferences'>> {
  const { labels, annotations } = labelsFor(subjectOf(owner), container);
  const { apiVersion, kind, metadata } = owner;
  return {
    labels: {
      ...labels,
      ...draft.labels,
      ...(number > 1 && { [NUMBER_LABEL]: String(number) }),
      ...OWN_LABELS,
    },
    annotations: { ...annotations, ...draft.annotations, [SEAL]: seal },
    ownerReferences: [
      {
        apiVersion,
        kind,
        name: metadata.name,
        uid: metadata.uid,
        controller: true,
        blockOwnerDeletion: false,
      },
    ],
  };
}

/** In whole seconds, as Kubernetes writes its times. */
export function timestamp(now = Date.now()): string {
  return new Date(now).toISOString().replace(/\.\d+/, '');
}

function bodyFor({ report }: Draft): Report['report'] {
  return {
    ...report,
    updateTimestamp: report.updateTimestamp ?? timestamp(),
  };
}

export function newReport<T extends Report>(kind: Kind<T>, name: string, draft: Draft<T>): T {
  const { namespace } = draft.owner.metadata;
  const metadata = { name, namespace, ...metadataFor(draft, `${digestOf(draft.report)}.1`) };
  return { apiVersion: kind.apiVersion, kind: kind.kind, metadata, report: bodyFor(draft) } as T;
}

const isFields = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

/** The merge patch that leaves nothing of `current` but what is wanted. */
function replacing(current: unknown, wanted: unknown): unknown {
  if (!isFields(current) || !isFields(wanted)) return wanted ?? null;
  const names = Object.keys({ ...current, ...wanted });
  return Object.fromEntries(names.map((name) => [name, replacing(current[name], wanted[name])]));
}

/** The patch for labels or annotations. Those that others have added stay. */
function changes(current: Record<string, string> = {}, wanted: Record<string, string>): object {
  const stale = Object.keys(current).filter((name) => isManaged(name) && !(name in wanted));
  return Object.fromEntries([
    ...stale.map((name) => [name, null]),
    ...Object.entries(wanted).filter(([name, value]) => current[name] !== value),
  ]);
}

/** Undefined if the report is as the draft would have it. */
export function patchFor<T extends Report>(draft: Draft<T>, current: T): MergePatch<T> | undefined {
  const { generation = 0, ...have } = current.metadata;
  const digest = digestOf(draft.report);
  const hasBody = have.annotations?.[SEAL] === `${digest}.${generation}`;
  const want = metadataFor(draft, `${digest}.${hasBody ? generation : generation + 1}`);
  const labels = changes(have.labels, want.labels);
  const annotations = changes(have.annotations, want.annotations);
  const isSame =
    Object.keys({ ...labels, ...annotations }).length === 0 &&
    isDeepStrictEqual(have.ownerReferences, want.ownerReferences);
  if (hasBody && isSame) return undefined;
  return {
    metadata: { labels, annotations, ownerReferences: want.ownerReferences },
    ...(!hasBody && { report: replacing(current.report, bodyFor(draft)) }),
  } as MergePatch<T>;
}

/** Corrects the seal of a report that was just written, if its generation is not the expected one. */
export function sealFor<T extends Report>(draft: Draft<T>, stored: T): MergePatch<T> | undefined {
  if (isIntact(stored)) return undefined;
  const annotations = { [SEAL]: `${digestOf(draft.report)}.${stored.metadata.generation}` };
  return { metadata: { annotations } } as unknown as MergePatch<T>;
}
