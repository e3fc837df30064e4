import { isApiError } from '../../infra/kube/api-error.ts';
import type { Stored } from '../../infra/kube/types.ts';
import type { ObjectSource } from '../runtime/object-sources.ts';
import { MANAGER_PREFIX, OWN_PREFIX } from '../runtime/projection.ts';
import type { Cluster } from '../runtime/runtime.ts';
import type { ObjectController } from '../sdk/controller.ts';
import type { Echoes } from './echoes.ts';
import { statusPatch, type StatusReport } from './status.ts';
import { guardedPatch, type Send } from './writer.ts';

const ATTEMPTS = 4;

/** The way to the API server, which closes when its signal aborts. */
interface Access {
  live: ObjectSource;
  send: Send;
}

export interface OwnObjectSetup extends Access {
  controller: ObjectController;
  cluster: Cluster;
  echoes: Echoes;
}

/** The runtime's writes to the object being reconciled: its finalizer and its status. */
export class OwnObject {
  /** Undefined once it turns out to be gone. */
  current: Stored | undefined;
  private readonly setup: OwnObjectSetup;
  private readonly finalizer: string;

  constructor(setup: OwnObjectSetup, object: Stored) {
    this.setup = setup;
    this.current = object;
    this.finalizer = setup.controller.finalizer ?? OWN_PREFIX + setup.controller.name;
  }

  get hasFinalizer(): boolean {
    return this.current?.metadata.finalizers?.includes(this.finalizer) ?? false;
  }

  async setFinalizer(wanted: boolean): Promise<void> {
    await this.update(({ metadata }) => {
      if (this.hasFinalizer === wanted || (wanted && metadata.deletionTimestamp)) return undefined;
      const others = (metadata.finalizers ?? []).filter((name) => name !== this.finalizer);
      return { metadata: { finalizers: wanted ? [...others, this.finalizer] : others } };
    });
  }

  /** Writes nothing where the installed CRD has no status subresource. */
  async setStatus(report: StatusReport, access: Access = this.setup): Promise<void> {
    const { cluster, controller } = this.setup;
    if (!this.current || !statusPatch(this.current, report)) return;
    if (!(await cluster.client.serves(controller.for, 'status'))) return;
    const decide = (object: Stored): object | undefined => {
      const status = statusPatch(object, report);
      return status && { status };
    };
    await this.update(decide, 'status', access);
  }

  /** Patches the object, deciding again on a live copy after a conflict. */
  private async update(
    decide: (object: Stored) => object | undefined,
    subresource?: string,
    { live, send }: Access = this.setup,
  ): Promise<void> {
    const { controller, echoes } = this.setup;
    const query = { fieldManager: MANAGER_PREFIX + controller.name };
    for (let attempt = 1; this.current; attempt++) {
      const before = this.current;
      const patch = decide(before);
      if (!patch) break;
      try {
        this.current = await send(
          { subresource, query, ...guardedPatch(controller.for, before, patch) },
          before,
        );
        if (this.current.metadata.resourceVersion !== before.metadata.resourceVersion) {
          echoes.noteOwn(controller.for, this.current);
        }
        return;
      } catch (error) {
        if (!isApiError(error, 404, 409) || attempt === ATTEMPTS) throw error;
        const latest = await live.get(controller.for, before.metadata);
        this.current = latest?.metadata.uid === before.metadata.uid ? latest : undefined;
      }
    }
  }
}
