import { parseKey } from '../../model/key.ts';
import type { ShownWrites } from '../../model/writes.ts';
import type { PastRun } from '../../store/history/history.ts';
import type { KeyReport, Run } from './schemas.ts';

export function isoTime(epochMs: number): string {
  return new Date(epochMs).toISOString();
}

export function optionalTime(epochMs: number | undefined): string | null {
  return epochMs === undefined ? null : isoTime(epochMs);
}

export function keyFields(
  controller: string,
  key: string,
): Pick<KeyReport, 'controller' | 'namespace' | 'name'> {
  const { namespace = null, name } = parseKey(key);
  return { controller, namespace, name };
}

export function writeFields({ writes, moreWrites }: ShownWrites): Pick<Run, 'writes' | 'moreWrites'> {
  return {
    writes: writes.map(({ action, kind, namespace = null, name, fields = [], cluster = null }) => ({
      action,
      kind,
      namespace,
      name,
      fields,
      cluster,
    })),
    moreWrites,
  };
}

export function runView(run: PastRun): Run {
  const { trigger, worker, waitedMs, durationMs, result, error = null, observed, repeats } = run;
  const startedAt = isoTime(run.startedAt);
  return {
    startedAt,
    trigger,
    worker,
    waitedMs,
    durationMs,
    result,
    error,
    observed,
    ...writeFields(run),
    repeats,
  };
}
