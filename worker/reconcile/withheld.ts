import type { ApiRequest, Stored } from '../../infra/kube/types.ts';
import { merged } from './json.ts';

/** Answers a write that is not sent, as the server roughly would. A new object's uid is `planned`. */
export function pretendedResult({ method, body }: ApiRequest, before: Stored | undefined): Stored {
  if (method === 'DELETE') return before!;
  const after = merged(before, body) as Stored;
  return before ? after : { ...after, metadata: { ...after.metadata, uid: 'planned', resourceVersion: '0' } };
}
