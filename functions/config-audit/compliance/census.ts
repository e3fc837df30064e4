// Finds the objects that fail the checks of some controls. It runs the audit's own checks on the mirror, and does not
// read the audit's reports: one that is missing, outdated or another operator's would make a control seem to pass.
import { defineIndex, type Index, type Kind, type Reader, type Stored } from 'longshore';
import { findSubject, isCovered, Job, Pod, reportName, subjectOf } from '../../reports/index.ts';
import type { Check } from '../check.ts';
import { appliesTo, outcomeOf } from '../evaluate.ts';
import { checksFor } from '../exemptions.ts';
import { canonicalId } from '../ids.ts';
import type { Settings } from '../settings.ts';

/** How one check fared in the whole cluster. */
export interface Tally {
  check: Check;
  /** Whether the cluster has an object that the check is for, even an exempt one. */
  hasObjects: boolean;
  failed: number;
  /** The first that failed. A target is the `NAMESPACE/NAME` of the object's own report. */
  examples: { target: string; messages: string[] }[];
}

/** By canonical ID. A check that did not run has no entry. */
export type Census = Map<string, Tally>;

export const MOST_EXAMPLES = 10;
const READS_AT_ONCE = 100;

/** Most Pods and Jobs are covered by their controllers, and these indexes spare reading them. */
export const UNCOVERED: Index[] = [Pod, Job].map((kind: Kind) =>
  defineIndex(kind, 'uncovered', (object) => (isCovered(object) ? [] : ['true'])),
);

/** A live check would take a request for each object. */
export const isCountable = (check: Check, kind: Kind): boolean => !check.live && appliesTo(check, kind);

function candidates(reader: Reader, kind: Kind): Promise<Stored[]> {
  const index = UNCOVERED.find((one) => one.kind.kind === kind.kind);
  return index ? reader.find(index, 'true') : reader.list(kind);
}

/** Throws `NotSyncedError` rather than count a part of the cluster. */
export async function takeCensus(
  reader: Reader,
  settings: Settings,
  kinds: Kind[],
  ids: Set<string>,
): Promise<Census> {
  const checks = settings.checks.filter(
    (check) => ids.has(canonicalId(check.id)) && kinds.some((kind) => isCountable(check, kind)),
  );
  const tallies = new Map<Check, Tally>(
    checks.map((check) => [check, { check, hasObjects: false, failed: 0, examples: [] }]),
  );

  function count(object: Stored, deployment: Stored | undefined): void {
    const { name, namespace = '' } = object.metadata;
    const { checks: applied, spared } = checksFor({ ...settings, checks }, object, deployment);
    for (const check of [...applied, ...spared]) tallies.get(check)!.hasObjects = true;
    for (const check of applied) {
      const tally = tallies.get(check)!;
      const { messages } = outcomeOf(check, object);
      if (messages.length > 0 && ++tally.failed <= MOST_EXAMPLES)
        tally.examples.push({ target: `${namespace}/${reportName(object.kind, name)}`, messages });
    }
  }

  for (const kind of kinds.filter((one) => checks.some((check) => appliesTo(check, one)))) {
    const subjects = (await candidates(reader, kind)).map(subjectOf);
    for (let at = 0; at < subjects.length; at += READS_AT_ONCE) {
      const batch = subjects.slice(at, at + READS_AT_ONCE);
      const states = await Promise.all(batch.map((one) => findSubject(reader, one, settings.scope, [kind])));
      for (const state of states) if (state.is === 'current') count(state.object, state.deployment);
    }
  }
  return new Map([...tallies].map(([{ id }, tally]) => [canonicalId(id), tally]));
}
