import { isApiError } from '../../infra/kube/errors.ts';
import type { Stored } from '../../infra/kube/types.ts';
import { asSent } from '../../infra/primitives/json.ts';
import type { Cluster } from '../model/cluster.ts';
import type { ObjectSource } from '../model/object-source.ts';
import { drop, FINALIZER_MANAGER, MANAGER_PREFIX, valuesAt } from '../model/projection.ts';
import type { ObjectController } from '../sdk/controller.ts';
import { declaredKind, keepsStandardStatus } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';
import { isResource } from '../sdk/resource.ts';
import { OWN_PREFIX } from '../sdk/secret-metadata.ts';
import type { Echoes } from './echoes.ts';
import { guardedPatch, refuseBlindReplacement, type WholeReads } from './merge-patch.ts';
import { type Change, hasReceipt, keepReceipt, type Receipts } from './receipts.ts';
import { statusPatch, type StatusReport } from './status.ts';
import { queryFor, type Send } from './writer.ts';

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
  receipts: Receipts;
  wholeReads: WholeReads;
}

/** The runtime's writes to the object being reconciled: its finalizer and its status. */
export class OwnObject {
  /** Undefined once it turns out to be gone. */
  current: Stored | undefined;
  private readonly kind: Kind;
  private readonly finalizer: string;

  constructor(
    private readonly setup: OwnObjectSetup,
    object: Stored,
  ) {
    const { controller } = setup;
    this.current = object;
    this.kind = declaredKind(controller, controller.for)!;
    this.finalizer = controller.finalizer ?? OWN_PREFIX + controller.name;
  }

  async addFinalizer(): Promise<void> {
    await this.update(({ metadata: { finalizers = [], deletionTimestamp } }) =>
      deletionTimestamp || finalizers.includes(this.finalizer)
        ? undefined
        : { metadata: { finalizers: [...finalizers, this.finalizer] } },
    );
  }

  /** The object's finalizers that the runtime added for this controller, under whichever name that had then. */
  get ownFinalizers(): string[] {
    const { finalizers = [], managedFields = [] } = this.current!.metadata;
    const { name: controller } = this.setup.controller;
    const entry = managedFields.find(
      ({ manager }) => manager === MANAGER_PREFIX + controller + FINALIZER_MANAGER,
    );
    const wasAdded = (name: string): boolean =>
      valuesAt(entry?.fieldsV1, ['f:metadata', 'f:finalizers', `v:"${name}"`]).some(Boolean);
    return finalizers.filter(
      (name) => name === this.finalizer || name === OWN_PREFIX + controller || wasAdded(name),
    );
  }

  async removeFinalizers(names: string[]): Promise<void> {
    await this.update(({ metadata: { finalizers = [] } }) => {
      const others = finalizers.filter((name) => !names.includes(name));
      return others.length < finalizers.length ? { metadata: { finalizers: others } } : undefined;
    });
  }

  async setStatus(report: StatusReport, access: Access = this.setup): Promise<void> {
    const { kind } = this;
    const { cluster, receipts, wholeReads } = this.setup;
    const hidden = kind.dropped.filter(([first]) => first === 'status');
    if (hidden.length > 0) await this.refresh(access.live);
    const pendingOn = (object: Stored): Change | undefined => {
      const status = statusPatch(withoutUnnamed(object, hidden, report), report);
      return status && { kind, patchType: 'merge', body: { status } };
    };
    const decide = (object: Stored): object | undefined => {
      const change = pendingOn(object);
      if (!change || hasReceipt(receipts, change, object)) return undefined;
      refuseBlindReplacement(
        kind,
        change.body,
        wholeReads.has(object.metadata.uid) ? object : undefined,
        object,
      );
      return change.body;
    };
    if (!this.current || !decide(this.current)) return;
    if (!(await cluster.client.serves(kind, 'status'))) {
      // Another project's CRD, or an older one of ours, may have none. The check for outdated CRDs reports that.
      if (isResource(kind)) return;
      throw new TypeError(
        `${kind.kind} has no status subresource: return no status or conditions, and use ctx.patch`,
      );
    }
    await this.update(decide, 'status', access);
    const unstored = this.current && pendingOn(this.current);
    if (unstored) keepReceipt(receipts, unstored, this.current!);
  }

  private async refresh(live: ObjectSource): Promise<void> {
    const latest = this.current && (await live.get(this.kind, this.current.metadata));
    this.current = latest?.metadata.uid === this.current?.metadata.uid ? latest : undefined;
  }

  /** Patches the object, deciding again on a live copy after a conflict. */
  private async update(
    decide: (object: Stored) => object | undefined,
    subresource?: string,
    { live, send }: Access = this.setup,
  ): Promise<void> {
    const { kind } = this;
    const { controller, echoes } = this.setup;
    const query = queryFor(controller, kind);
    if (!subresource) query.fieldManager += FINALIZER_MANAGER;
    // Someone else's kind may lack a field that the runtime adds, which is no fault of the function.
    if (keepsStandardStatus(controller) && !kind.standardStatus) delete query.fieldValidation;
    for (let attempt = 1; this.current; attempt++) {
      const before = this.current;
      const patch = decide(before);
      if (!patch) break;
      try {
        this.current = await send({ subresource, query, ...guardedPatch(kind, before, patch) }, before);
        if (this.current.metadata.resourceVersion !== before.metadata.resourceVersion) {
          echoes.noteOwn(kind, this.current);
        }
        return;
      } catch (error) {
        if (!isApiError(error, 404, 409) || attempt === ATTEMPTS) throw error;
        await this.refresh(live);
      }
    }
  }
}

/** A function cannot pass on a dropped field within a status field, so leaving it out does not ask for its removal. */
function withoutUnnamed(object: Stored, hidden: Kind['dropped'], { fields }: StatusReport): Stored {
  const isUnnamed = (path: readonly string[]): boolean =>
    path.length > 2 && valuesAt({ status: fields }, path).every((value) => value === undefined);
  const unnamed = hidden.filter(isUnnamed);
  if (unnamed.length === 0) return object;
  const copy = asSent(object);
  for (const path of unnamed) drop(copy, path);
  return copy;
}
