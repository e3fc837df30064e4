// `ctx.publishFindings`: checks what a function publishes, and brings it into the bounded form that is stored.
import { createHash } from 'node:crypto';
import { z } from 'zod';
import { mirrorId } from '../model/catalog.ts';
import {
  BUILT_IN_MARK,
  type FindingsChange,
  type ListedFinding,
  listText,
  type PartRecord,
  type PreparedFindings,
} from '../model/findings.ts';
import { keyText } from '../model/key.ts';
import type { Controller } from '../sdk/controller.ts';
import { declaredKind } from '../sdk/declarations.ts';
import type { Publication } from '../sdk/findings.ts';
import type { Kind, ObjectKey } from '../sdk/kind.ts';
import { isDnsLabel } from '../sdk/names.ts';
import { SEVERITIES, totalsOf } from '../sdk/severity.ts';

const MAX_PARTS = 100;
const MAX_ALIASES = 8;
const MAX_LISTED_IN_PART = 5000;
const MAX_LISTED = 20_000;
const UNPRINTABLE = /[\p{Cc}\p{Cs}]+/gu;

const word = (most: number): z.ZodString =>
  z
    .string()
    .min(1)
    .max(most)
    .regex(/^[^\p{Cc}\p{Cs}]*$/u, 'must have no control characters');

const prose = (most: number): z.ZodType<string, string | undefined> =>
  z
    .string()
    .transform((text) => text.slice(0, most).replace(UNPRINTABLE, ' ').trim())
    .default('');

/** Built on first use, since most workers publish nothing. */
const publicationSchema = z.lazy(() => {
  const severity = z.enum(SEVERITIES);
  return z.strictObject({
    subject: z.object({
      kind: z.object({ kind: word(63), namespaced: z.boolean() }),
      namespace: z
        .string()
        .refine((name) => name === '' || isDnsLabel(name), 'must be the name of a namespace')
        .optional(),
      name: word(1024),
    }),
    revisionOf: z
      .strictObject({ kind: word(63), name: word(1024), number: z.int().min(0).max(1e9).optional() })
      .optional(),
    builtIn: z.boolean().optional(),
    parts: z
      .array(
        z.strictObject({
          name: prose(253),
          image: prose(512),
          findings: z.array(
            z.object({
              id: word(128),
              severity,
              detail: prose(200),
              remedy: prose(1000),
              aliases: z.array(word(128)).max(MAX_ALIASES).default([]),
            }),
          ),
          totals: z.partialRecord(severity, z.int().min(0).max(1e9).optional()).optional(),
          error: prose(500),
          pending: z.boolean().default(false),
          uncovered: prose(500),
        }),
      )
      .max(MAX_PARTS),
    version: word(256).optional(),
  });
});

function checked(publication: Publication): z.output<typeof publicationSchema> {
  const result = publicationSchema.safeParse(publication);
  if (result.success) return result.data;
  const { path, message } = result.error.issues[0]!;
  throw new TypeError(`Cannot publish findings: ${path.join('.') || 'the publication'}: ${message}`);
}

const compare = (a: string, b: string): number => (a < b ? -1 : a > b ? 1 : 0);

/** One order for any input, so that equal findings make equal lists. */
function worstFirst(a: ListedFinding, b: ListedFinding): number {
  const bySeverity = SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity);
  return bySeverity || compare(a.id, b.id) || compare(a.detail, b.detail) || compare(a.remedy, b.remedy);
}

/** The most that each part may list, so that short lists stay whole and the long ones share what is left. */
function limitPerPart(lengths: number[]): number {
  let room = MAX_LISTED;
  for (const [i, length] of lengths.toSorted((a, b) => a - b).entries()) {
    const share = Math.min(MAX_LISTED_IN_PART, Math.floor(room / (lengths.length - i)));
    if (length > share) return share;
    room -= length;
  }
  return MAX_LISTED_IN_PART;
}

/** Throws a `TypeError` that names a mistake. */
export function prepareFindings(
  { controller, key }: { controller: Controller; key: ObjectKey },
  publication: Publication | null,
): FindingsChange {
  if (!controller.findings) {
    throw new TypeError(
      `Cannot publish findings: add \`findings: true\` to the controller ${controller.name}`,
    );
  }
  if (publication === null) return 'withdraw';
  const { subject, revisionOf, builtIn, parts, version } = checked(publication);
  const { kind } = publication.subject;
  const namespace = kind.namespaced ? subject.namespace || key.namespace : '';
  if (namespace === undefined) {
    throw new TypeError(`Cannot publish findings: the ${kind.kind} "${subject.name}" needs a namespace`);
  }

  const most = limitPerPart(parts.map(({ findings }) => findings.length));
  const lists = new Map<string, string>();
  const records = parts.map(({ findings, totals: given, ...part }, i): PartRecord => {
    const counted = totalsOf(() => 0);
    for (const { severity } of findings) counted[severity]++;
    const listed = findings.sort(worstFirst).slice(0, most);
    const text = listText(listed);
    const digest = text && createHash('sha256').update(text).digest('base64url').slice(0, 22);
    const list = digest && builtIn ? BUILT_IN_MARK + digest : digest;
    if (list) lists.set(list, text);
    // An empty reason is still a reason, and must not read as a clean scan.
    const raw = publication.parts[i]!;
    const error = part.error || (raw.error === undefined ? '' : 'The scan failed');
    const uncovered = raw.uncovered === undefined ? undefined : part.uncovered || 'Nothing could be examined';
    const totals = totalsOf((severity) => Math.max(counted[severity], given?.[severity] ?? 0));
    return { ...part, error, uncovered, totals, list, listed: listed.length };
  });

  const mirrorOf = (each: Kind): string => mirrorId(declaredKind(controller, each) ?? each);
  const needs: PreparedFindings['needs'] = [[mirrorOf(kind), keyText({ namespace, name: subject.name })]];
  if (controller.for) needs.push([mirrorOf(controller.for), keyText(key)]);
  return {
    subject: { kind: kind.kind, namespace, name: subject.name },
    revisionOf,
    builtIn,
    needs,
    parts: records,
    version,
    lists,
  };
}
