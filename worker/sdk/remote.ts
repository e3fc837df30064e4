import type { KubeObject, Stored } from '../../infra/kube/types.ts';
import type { ClusterInfo, Context, ListOptions } from './context.ts';
import type { Kind, ObjectKey } from './kind.ts';

/**
 * Another cluster, for the length of one run. Reads are live, and no namespace is assumed. Writes are those of the
 * context: sent only under the key's lock, and not at all when nothing would change. They add no owner reference.
 * Any call may throw `ClusterUnavailableError`.
 */
export interface RemoteCluster extends ClusterInfo, Pick<Context, 'apply' | 'create' | 'patch' | 'delete'> {
  /** `paused` refuses writes. `observe` shows them, and answers as if they had been sent. */
  readonly mode: 'active' | 'paused' | 'observe';
  /** The namespaces that it is confined to, or undefined for all. If confined, it takes no cluster-scoped write. */
  readonly namespaces: readonly string[] | undefined;
  /** Why its registration cannot be used. While there is a problem, every call throws. */
  readonly problem: string | undefined;
  /** One object, or undefined. */
  get<T extends KubeObject>(kind: Kind<T>, key: string | ObjectKey): Promise<Stored<T> | undefined>;
  list<T extends KubeObject>(kind: Kind<T>, options?: Omit<ListOptions, 'live'>): Promise<Stored<T>[]>;
}
