import type { Keyspace } from '../keyspace.ts';
import { script } from '../script.ts';

/** Roughly what Redis spends on a result's key and its bookkeeping, so that many small ones are bounded too. */
export const RESULT_OVERHEAD_BYTES = 512;

const read = script<string | null>('leases/read-result');

export async function readResult(board: Keyspace, name: string): Promise<string | undefined> {
  return (await read(board, name)) ?? undefined;
}
