// Sends the writes of a plan, and logs who gained or lost access.
import { isDeepStrictEqual } from 'node:util';
import { type Context, isApiError, type KubeObject, messageOf, type Subject } from 'longshore';
import { type Change, describeChange } from './plan.ts';
import { clip } from './problems.ts';
import { subjectId } from './subjects.ts';

const MAX_LOGGED_SUBJECTS = 10;

export interface WriteResults {
  written: number;
  /** A 409 from the API server. The runtime retries such an error without reporting a failure. */
  conflict?: Error;
  failures: Error[];
}

/** Tries every change, even after one has failed, so that a refused grant cannot block a revocation. */
export async function execute(ctx: Context, changes: Change[]): Promise<WriteResults> {
  const results: WriteResults = { written: 0, failures: [] };
  const queue = [...changes];
  for (let change; (change = queue.shift());) {
    try {
      await send(ctx, change);
      results.written++;
      if (!ctx.dryRun) logChange(ctx, change);
    } catch (cause) {
      ctx.signal.throwIfAborted();
      if (isApiError(cause, 409)) results.conflict = cause;
      else {
        results.failures.push(new Error(`cannot ${describeChange(change)}: ${messageOf(cause)}`, { cause }));
        queue.unshift(...revocationIn(change));
      }
    }
  }
  return results;
}

/** The part of a refused update that only removes subjects. It is sent alone, so that those lose access anyway. */
function revocationIn(change: Change): Change[] {
  if (change.action !== 'update' || !('roleRef' in change.object) || !change.patch.subjects) return [];
  const wanted = new Set(change.patch.subjects.map(subjectId));
  const listed = change.object.subjects ?? [];
  const patch = { subjects: listed.filter((subject) => wanted.has(subjectId(subject))) };
  const helps = patch.subjects.length < listed.length && !isDeepStrictEqual(patch, change.patch);
  return helps ? [{ ...change, patch }] : [];
}

function send(ctx: Context, change: Change): Promise<unknown> {
  if (change.action === 'create') return ctx.create(change.object);
  if (change.action === 'update') return ctx.patch<KubeObject>(change.object, change.patch);
  return ctx.delete(change.object);
}

function logChange({ log }: Context, change: Change): void {
  const { action, object } = change;
  const fields = { action, object: `${object.kind}/${object.metadata.name}` };
  if (!('roleRef' in object)) return log.info(fields, 'ServiceAccount changed');

  const listed = object.subjects ?? [];
  const before = action === 'create' ? [] : listed;
  const after = action === 'update' ? (change.patch.subjects ?? listed) : action === 'create' ? listed : [];
  const role = `${object.roleRef.kind}/${object.roleRef.name}`;
  const granted = onlyIn(after, before);
  const revoked = onlyIn(before, after);
  if (granted.length > 0) log.info({ ...fields, role, ...subjectFields(granted) }, 'access granted');
  if (revoked.length > 0) log.info({ ...fields, role, ...subjectFields(revoked) }, 'access revoked');
  if (granted.length + revoked.length === 0) log.info({ ...fields, role }, 'binding changed');
}

function onlyIn(subjects: Subject[], others: Subject[]): Subject[] {
  if (subjects.length === 0 || others.length === 0) return subjects;
  const excluded = new Set(others.map(subjectId));
  return subjects.filter((subject) => !excluded.has(subjectId(subject)));
}

function subjectFields(subjects: Subject[]): { subjects: string[]; moreSubjects: number | undefined } {
  const listed = subjects.slice(0, MAX_LOGGED_SUBJECTS);
  return {
    subjects: listed.map(({ kind, namespace, name }) =>
      clip([kind, namespace, name].filter(Boolean).join('/')),
    ),
    moreSubjects: subjects.length - listed.length || undefined,
  };
}
