// Reads, writes and watches one object that several replicas maintain. Every request names the object, so that RBAC
// can be limited to it, and every change is conditional, so that one replica wins. A write that another writer keeps
// undoing backs off, and throws `ContestedError` meanwhile.

import { ApiError, isApiError } from '../../infra/kube/errors.ts';
import { ListWatch } from '../../infra/kube/list-watch.ts';
import { getListed, getObject } from '../../infra/kube/reads.ts';
import { RepairBackoff } from '../../infra/kube/repairs.ts';
import type { ApiRequest, KubeClient, KubeObject, Stored } from '../../infra/kube/types.ts';
import type { Kind } from '../sdk/kind.ts';

export class NamedObject<T extends KubeObject> {
  protected readonly ref: { type: Kind<T>; name: string; namespace: string | undefined };
  private readonly repairs = new RepairBackoff();

  constructor(
    protected readonly client: KubeClient,
    type: Kind<T>,
    name: string,
    namespace?: string,
  ) {
    this.ref = { type, name, namespace };
  }

  read(signal: AbortSignal): Promise<Stored<T> | undefined> {
    return getObject(this.client, this.ref.type, this.ref, signal);
  }

  /** Creates it empty. If another replica was first, this changes nothing and returns what that one wrote. */
  create(signal: AbortSignal): Promise<Stored<T>> {
    const { type, name, namespace } = this.ref;
    const body = { apiVersion: type.apiVersion, kind: type.kind, metadata: { name, namespace } };
    return this.request({
      method: 'PATCH',
      patchType: 'apply',
      query: { fieldManager: 'longshore-create' },
      body,
      signal,
    });
  }

  /** A merge patch, refused with 409 if the object has changed or gone since it was read. */
  async patch(seen: Stored, patch: { metadata?: object }, signal: AbortSignal): Promise<void> {
    const { uid, resourceVersion } = seen.metadata;
    const body = { ...patch, metadata: { ...patch.metadata, uid, resourceVersion } };
    await this.change({ method: 'PATCH', patchType: 'merge', body, signal });
  }

  async delete({ metadata: { uid, resourceVersion } }: Stored, signal: AbortSignal): Promise<void> {
    await this.change({ method: 'DELETE', body: { preconditions: { uid, resourceVersion } }, signal });
  }

  /**
   * Calls `changed` whenever the object may have changed, until the signal aborts. The role has no permission to list,
   * so each watch starts from the object as it is now. Errors are left for the next read to report.
   */
  follow(changed: () => void, signal: AbortSignal): Promise<void> {
    const { type, name, namespace } = this.ref;
    const collection = {
      type,
      namespace,
      fieldSelector: `metadata.name=${name}`,
      metadataOnly: true,
      signal,
    };
    return new ListWatch(
      { client: this.client, collection, backoff: { initialMs: 500, maxMs: 30_000, maxAfterWatchMs: 500 } },
      {
        resourceVersion: () => '',
        onOpen: changed,
        onEvents(events) {
          if (events.some((event) => event.type !== 'BOOKMARK')) changed();
        },
      },
    ).run();
  }

  /** An object that has gone is a conflict like any other: the caller reads again. */
  private async change(request: Omit<ApiRequest, 'type'>): Promise<void> {
    await this.request(request).catch((error: unknown) => {
      throw isApiError(error, 404) ? new ApiError(409, 'Conflict', error.message) : error;
    });
  }

  private async request(request: Omit<ApiRequest, 'type'>): Promise<Stored<T>> {
    const { method, patchType, body } = request;
    const noteChange = this.repairs.admit({
      // An object that keeps being deleted is created and patched in turn, so each sort of write has its own count.
      key: patchType ?? method,
      object: `${this.ref.type.kind} ${this.ref.name}`,
      // The metadata holds preconditions and times.
      content: () => (patchType ? { ...(body as object), metadata: undefined } : method),
    });
    const result = await this.client.request<Stored<T>>({ ...this.ref, ...request });
    noteChange();
    return result;
  }
}

/** For a role that may list the object's kind and not get it, as a hub's gateway may the Secrets of its namespace. */
export class ListedObject<T extends KubeObject> extends NamedObject<T> {
  override async read(signal: AbortSignal): Promise<Stored<T> | undefined> {
    const { type, name, namespace } = this.ref;
    return (await getListed(this.client, { type, namespace, signal }, name)) as Stored<T> | undefined;
  }
}
