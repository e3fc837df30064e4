// What `status` shows of the objects that are not in their declared state.
import type { Counts } from '../gateway/api/schemas/common.ts';
import type { ObjectProblem, ProblemPage, ProblemState } from '../gateway/api/schemas/problems.ts';
import { counted, gapNote, renderTable } from '../tools/output.ts';
import type { CallApi, ClusterName } from './api-client.ts';
import { keyOf } from './objects.ts';

/** The fleet and a cluster lead with this many. */
const MOST_LEADING = 20;

const NOTHING: Record<ProblemState, string> = {
  failing: 'No object is failing.',
  'not-ready': 'Every object is ready, in progress or failing.',
  progressing: 'No object is in progress.',
  waiting: 'No object is waiting.',
};

function tableOf(problems: ObjectProblem[]): string {
  const rows = problems.map(
    ({ tenant, cluster, kind, namespace, name, controller, state, reason, since, message }) => [
      `${tenant}/${cluster}`,
      `${kind ?? `key of ${controller}`} ${keyOf({ namespace, name })}`,
      state,
      since?.replace(/\.\d+/, ''),
      reason || null,
      message || null,
    ],
  );
  return renderTable([['CLUSTER', 'OBJECT', 'STATE', 'SINCE', 'REASON', 'MESSAGE'], ...rows]);
}

export function renderProblems(
  state: ProblemState,
  problems: ObjectProblem[],
  incomplete: string | null,
): string {
  return (
    (problems.length > 0 ? tableOf(problems) : `${incomplete ? 'Nothing so far.' : NOTHING[state]}\n`) +
    gapNote(incomplete)
  );
}

/** The first of the objects that fail or are not ready. `counts` is null if Redis cannot be read. */
export async function leadingProblems(
  call: CallApi,
  where: ClusterName,
  counts: Counts | null,
): Promise<{ problems: ObjectProblem[]; text: string }> {
  if (!counts || counts.failing + counts.notReady === 0) return { problems: [], text: '' };
  const query = { ...where, limit: String(MOST_LEADING) };
  const { items, total } = await call<ProblemPage>('GET', '/problems', { query });
  const more =
    total > items.length
      ? `and ${total - items.length} more: see --state failing and --state not-ready\n`
      : '';
  return { problems: items, text: items.length > 0 ? `${tableOf(items)}${more}\n` : '' };
}

/** What is unfinished without being wrong. `held` is the number of keys that wait in paused clusters. */
export function renderUnfinished(counts: Counts | null, held: number): string {
  const progressing = counts?.progressing
    ? `${counted(counts.progressing, 'object')} in progress: see --state progressing\n`
    : '';
  return (
    progressing + (held > 0 ? `${counted(held, 'key')} waiting for a resume: see --state waiting\n` : '')
  );
}
