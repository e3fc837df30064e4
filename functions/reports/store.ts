import {
  type Context,
  defineIndex,
  type Index,
  isApiError,
  type Kind,
  on,
  type Reader,
  type Source,
  type Stored,
} from 'longshore';
import { type Draft, isOurs, isOwnWrite, newReport, patchFor, sealFor } from './draft.ts';
import type { Report } from './kinds.ts';
import { reportName, spareName } from './names.ts';
import {
  containerOfReport,
  keyOf,
  numberOfReport,
  type Subject,
  subjectOf,
  subjectOfReport,
} from './subjects.ts';

/**
 * Finds, writes and removes the reports of one kind. A controller lists `kind` in `writes`, `index` in `indexes` and
 * `watch` in `watches`. Make one for each kind, when the module loads.
 *
 * It creates and patches, and never applies: an apply is refused for a field that the installed CRD lacks, and
 * leaves behind the fields that another operator wrote.
 */
export class ReportStore<T extends Report> {
  readonly kind: Kind<T>;
  readonly index: Index<T>;
  /** Runs `keyOf` a report's subject when the report is created, edited by another or deleted. */
  readonly watch: Source<T>;

  constructor(kind: Kind<T>) {
    const keys = (report: T): ReturnType<typeof keyOf>[] => {
      const subject = subjectOfReport(report);
      return subject ? [keyOf(subject)] : [];
    };
    this.kind = kind;
    this.index = defineIndex(kind, 'subject', (report) => keys(report).map(({ name }) => name));
    this.watch = on(kind, { map: keys, when: (before, after) => !isOwnWrite(before, after) });
  }

  /** The reports on an object and its containers, whoever wrote them. From the mirror, they lack their long lists. */
  find(reader: Reader, subject: Subject): Promise<Stored<T>[]> {
    return reader.find(this.index, keyOf(subject).name, { namespace: subject.namespace });
  }

  /**
   * Makes the report on the draft's owner and container say what the draft does, in place, and sends nothing if it
   * already does. `existing` is what `find` gave. Undefined if the namespace is being deleted.
   */
  async write(ctx: Context, draft: Draft<T>, existing: Stored<T>[]): Promise<Stored<T> | undefined> {
    const [current, ...duplicates] = existing.filter(
      (one) => containerOfReport(one) === draft.container && numberOfReport(one) === (draft.number ?? 1),
    );
    await this.remove(ctx, duplicates);
    return current ? this.update(ctx, draft, current) : this.create(ctx, draft);
  }

  /** For an object that is `out-of-scope`, another operator's reports stay: it may still be in charge there. */
  async remove(ctx: Context, reports: Stored<T>[], state?: string): Promise<void> {
    for (const report of reports) if (state !== 'out-of-scope' || isOurs(report)) await ctx.delete(report);
  }

  private async create(ctx: Context, draft: Draft<T>): Promise<Stored<T> | undefined> {
    const { kind, name, namespace } = subjectOf(draft.owner);
    // No container has a dot in its name.
    const part = (draft.number ?? 1) > 1 ? `${draft.container}.${draft.number}` : draft.container;
    const usual = kind === 'Node' ? name : reportName(kind, name, part);
    for (const candidate of [usual, spareName(kind, name, part)]) {
      try {
        return await ctx.create(newReport(this.kind, candidate, draft));
      } catch (error) {
        if (isApiError(error, 403) && error.message.includes('being terminated')) return undefined;
        if (!isApiError(error, 409)) throw error;
        const holder = await ctx.get(this.kind, { name: candidate, namespace }, { live: true });
        if (!holder) throw error;
        if (isFreeFor(draft, holder)) return this.update(ctx, draft, holder);
      }
    }
    throw new Error(
      `Reports on other objects have both names that the ${this.kind.kind} on ${name} could take`,
    );
  }

  private async update(ctx: Context, draft: Draft<T>, current: Stored<T>): Promise<Stored<T>> {
    const patch = patchFor(draft, current);
    if (!patch) return current;
    const stored = await ctx.patch(current, patch);
    // The generation does not rise if the CRD pruned every change, and the seal must then be corrected.
    const seal = ctx.dryRun ? undefined : sealFor(draft, stored);
    return seal ? ctx.patch(stored, seal) : stored;
  }
}

/** Whether an existing report can be taken over, because nothing in it names another subject. */
function isFreeFor({ owner, container }: Draft, report: Report): boolean {
  const { kind, name } = subjectOfReport(report) ?? subjectOf(owner);
  return (
    kind === owner.kind &&
    name === owner.metadata.name &&
    (containerOfReport(report) ?? container) === container
  );
}
