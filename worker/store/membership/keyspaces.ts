import type { Keyspace } from '../keyspace.ts';
import { script } from '../script.ts';

export interface Proposal {
  /** What the cluster is known by, the surest first. */
  aliases: string[];
  /** Its keyspace, if no alias has one yet. Undefined only asks. */
  id: string | undefined;
}

const agree = script<(string | null)[]>('membership/agree-on-ids');

/** Resolves to the id of each cluster's keyspace, and has all of its aliases lead there. */
export function agreeOnKeyspaces(board: Keyspace, proposals: Proposal[]): Promise<(string | null)[]> {
  return agree(
    board,
    proposals.flatMap(({ aliases, id = '' }) => [aliases.join(' '), id]),
  );
}
