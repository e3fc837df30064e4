// The operand of `status` and `requeue` that names an object or a key, and the text in which `status` shows one.
import type { Cluster } from '../gateway/api/schemas/clusters.ts';
import type { Write } from '../gateway/api/schemas/common.ts';
import type { ObjectRef, Run } from '../gateway/api/schemas/keys.ts';
import type { ObjectReport, TimelineEntry } from '../gateway/api/schemas/objects.ts';
import type { ControllerList } from '../gateway/api/schemas/overview.ts';
import { counted, harmless, renderTable } from '../tools/output.ts';
import { type CallApi, type ClusterName, pathOf } from './api-client.ts';

const MOST_SHOWN_KEYS = 10;

export const keyOf = ({ namespace, name }: Pick<Write, 'namespace' | 'name'>): string =>
  namespace ? `${namespace}/${name}` : name;
export const nameOf = (object: ObjectRef): string => `${object.kind} ${keyOf(object)}`;

interface Selection {
  controller: string | undefined;
  namespace: string | undefined;
}

async function onlyController(call: CallApi, where: ClusterName): Promise<string | undefined> {
  const { items } = await call<ControllerList>('GET', '/controllers', { query: { ...where } });
  const enabled = items.filter(({ clusters }) => clusters > 0);
  return enabled.length === 1 ? enabled[0]!.name : undefined;
}

/**
 * Reads the operand as a key, `NAME` or `NAMESPACE/NAME`, if `--controller` is given or the cluster has only one.
 * Undefined if it names an object, as it always does with `--namespace` or with a capital letter for its kind.
 */
export async function namedKey(
  call: CallApi,
  where: ClusterName,
  operand: string,
  given: Selection,
): Promise<{ controller: string; namespace: string | undefined; name: string } | undefined> {
  if (given.namespace || /^[A-Z][^/]*\//.test(operand)) return undefined;
  const controller = given.controller ?? (await onlyController(call, where));
  if (!controller) return undefined;
  const slash = operand.indexOf('/');
  return {
    controller,
    namespace: slash > 0 ? operand.slice(0, slash) : undefined,
    name: operand.slice(slash + 1),
  };
}

/** Reads `KIND/NAMESPACE/NAME`, `KIND/NAME`, `NAMESPACE/NAME` or `NAME`. */
export async function fetchObject(
  call: CallApi,
  cluster: Cluster,
  operand: string,
  namespace: string | undefined,
): Promise<ObjectReport> {
  const get = (query: Record<string, string | undefined>): Promise<ObjectReport> =>
    call('GET', `${pathOf(cluster)}/object`, { query });
  const [first = '', second, third, ...rest] = operand.split('/');
  if (rest.length > 0 || (third !== undefined && namespace))
    throw new Error('Name an object as KIND/NAME with --namespace, or as KIND/NAMESPACE/NAME');
  if (second === undefined) return get({ namespace, name: first });
  if (third !== undefined) return get({ kind: first, namespace: second, name: third });
  const ofKind = get({ kind: first, namespace, name: second });
  if (namespace || !/^[a-z\d-]+$/.test(first)) return ofKind;
  // A lower-case word may be a kind or a namespace.
  const report = await ofKind.catch(() => undefined);
  if (report && (report.exists !== null || report.keys.length > 0)) return report;
  return get({ namespace: first, name: second }).catch(async (error: unknown) => {
    await ofKind;
    throw error;
  });
}

export function writeLines({ writes, moreWrites }: Pick<Run, 'writes' | 'moreWrites'>): string[] {
  const lines = writes.map((write) => {
    const where = write.cluster ? ` in ${write.cluster}` : '';
    const fields = write.fields.length > 0 ? ` (${write.fields.join(', ')})` : '';
    return `${write.action} ${nameOf(write)}${where}${fields}${write.request ? ` (${write.request})` : ''}`;
  });
  return moreWrites > 0 ? [...lines, `and ${moreWrites} more`] : lines;
}

/** A run's error and writes. */
export function runDetails(run: Run): string[] {
  const writes = writeLines(run).map((line) => (run.observed ? `not sent: ${line}` : line));
  return run.error ? [`error: ${run.error}`, ...writes] : writes;
}

export const resultOf = ({ result, repeats }: Run): string =>
  repeats > 0 ? `${result} x${repeats + 1}` : result;

/** An entry's headline, and then its details. */
function linesOf(entry: TimelineEntry): string[] {
  if (entry.type === 'condition') {
    const { type, status, reason, message } = entry.condition;
    return [`${type}=${status}${reason ? ` (${reason})` : ''}`, ...(message ? [message] : [])];
  }
  if (entry.type === 'event') {
    const { type, reason, message, observed } = entry.event;
    return [`${type} Event ${reason}${observed ? ', not sent' : ''}`, message];
  }
  const { key, run } = entry;
  return [`${key.controller} ${keyOf(key)}: ${resultOf(run)}, for ${run.trigger}`, ...runDetails(run)];
}

export function renderObject(report: ObjectReport): string {
  const { exists, unknown, state, reason, message, owners, keys, timeline, moreRuns } = report;
  const facts = renderTable([
    ['Object:', `${nameOf(report)}${exists === false ? ' (no such object)' : ''}`],
    ['Cluster:', `${report.tenant}/${report.cluster}`],
    ...(unknown ? [['Exists:', `cannot tell. ${unknown}`]] : []),
    ['State:', state && reason ? `${state} (${reason})` : state],
    ...(message ? [['Message:', message]] : []),
    ...(owners.length > 0 ? [['Owned by:', owners.map(nameOf).join(', ')]] : []),
  ]);
  const rows = keys.slice(0, MOST_SHOWN_KEYS).map((key) => {
    const { failure, nextRunAt } = key;
    const failing = failure && `${counted(failure.failures, 'time')}: ${failure.error}`;
    return [key.controller, keyOf(key), nextRunAt ? `${key.state} until ${nextRunAt}` : key.state, failing];
  });
  const moreKeys = keys.length - rows.length + report.moreKeys;
  const table =
    renderTable([['CONTROLLER', 'KEY', 'STATE', 'FAILING'], ...rows]) +
    (moreKeys > 0 ? `and ${counted(moreKeys, 'more key')}\n` : '');
  const entries = timeline.flatMap((entry) =>
    linesOf(entry).map((line, i) => `${i === 0 ? entry.at : ''}  ${harmless(line)}\n`),
  );
  if (moreRuns > 0) entries.push(`and ${counted(moreRuns, 'more run')}\n`);
  return [facts, ...(rows.length > 0 ? [table] : []), entries.join('') || 'No run is on record.\n'].join(
    '\n',
  );
}
