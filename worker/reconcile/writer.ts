// The writes of a function. Each does what was asked or throws, and is skipped only if it would change nothing.
import { isApiError } from '../../infra/kube/errors.ts';
import type { ApiRequest, KubeObject, OwnerReference, Stored } from '../../infra/kube/types.ts';
import { asSent, isMapping } from '../../infra/primitives/json.ts';
import { controllerOf, describeObject } from '../model/key.ts';
import { MANAGER_PREFIX, privatePaths } from '../model/projection.ts';
import type { ApplyOptions, Context } from '../sdk/context.ts';
import type { Controller } from '../sdk/controller.ts';
import { declaredKind, isSecret, kindId, ownedSources, writableKinds } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';
import { checkOptions } from '../sdk/unknown-option.ts';
import { isApplied } from './applied.ts';
import { depthProblem } from './json.ts';
import {
  changes,
  guardedPatch,
  reachesUnmirrored,
  refuseBlindReplacement,
  type WholeReads,
} from './merge-patch.ts';
import { MADE_BY, NotOwnedError, takeoverProblem } from './ownership.ts';
import { type ReaderSetup, resolveNamespace } from './reader.ts';
import { type Change, hasReceipt, keepReceipt, type Receipts } from './receipts.ts';
import { withDataOnly, withKeysRemoved } from './secrets.ts';

/** Sends a write. `type` is a declared kind, and `current` the object that the write was decided on, if there is one. */
export type Send = (request: ApiRequest & { type: Kind }, current?: Stored) => Promise<Stored>;

export interface WriterSetup extends ReaderSetup {
  send: Send;
  /** The object being reconciled. */
  owner: Stored | undefined;
  receipts: Receipts;
  wholeReads: WholeReads;
  /** Hears of each object that an apply has sent, as the server stored it. */
  onApplied: (kind: Kind, result: Stored) => void;
}

export type Writer = Pick<Context, 'apply' | 'create' | 'patch' | 'delete'>;

const APPLY_ATTEMPTS = 3;
/** An object that was read and edited carries these, and the server sets them. */
const SERVER_FIELDS = ['uid', 'resourceVersion', 'generation', 'creationTimestamp', 'managedFields'] as const;

const isOf = (kind: Kind, object: KubeObject): boolean =>
  kind.kind === object?.kind && kind.apiVersion === object.apiVersion;

/** Generated manifests often carry a status such as `{ loadBalancer: {} }`, which asks for nothing. */
const isBlank = (value: unknown): boolean =>
  typeof value === 'object' ? Object.values(value ?? {}).every(isBlank) : value === undefined;

function hasEmpty(value: unknown): boolean {
  const inner = typeof value === 'object' && value !== null ? Object.values(value) : undefined;
  return inner !== undefined && (inner.length === 0 || inner.some(hasEmpty));
}

/** A field that the server does not know is refused, where by default it would be dropped with a warning. */
export function queryFor(
  controller: Controller,
  kind: Kind,
): { fieldManager: string; fieldValidation?: string } {
  const fieldManager = MANAGER_PREFIX + controller.name;
  return kind.sharedCrd ? { fieldManager } : { fieldManager, fieldValidation: 'Strict' };
}

/** A copy of an object or patch, in the form in which the server stores it. */
function checked<T extends object>(kind: Kind, given: T): T {
  const copy = asSent(given);
  const problem = depthProblem(copy);
  if (problem) throw new TypeError(`The ${kind.kind} to write ${problem}`);
  return isSecret(kind) ? withDataOnly(copy) : copy;
}

function statusAdvice({ group, plural }: Kind): string {
  return `ctx.patch(object, { status }) with { apiGroups: ['${group}'], resources: ['${plural}/status'], verbs: ['patch'] } in \`permissions\``;
}

function mayPatchStatus({ for: own, permissions = [] }: Controller, kind: Kind): boolean {
  const has = (list: string[], ...names: string[]): boolean =>
    ['*', ...names].some((name) => list.includes(name));
  return (
    (own?.group === kind.group && own.plural === kind.plural) ||
    permissions.some(
      ({ apiGroups, resources, verbs }) =>
        has(apiGroups, kind.group) &&
        has(resources, `${kind.plural}/status`, '*/status') &&
        has(verbs, 'patch'),
    )
  );
}

/** The writes of one run, held to what its controller declared. The methods work unbound. */
export function createWriter(setup: WriterSetup): Writer {
  const { controller, cluster, owner, receipts, wholeReads, live, mirror } = setup;
  const fieldManager = MANAGER_PREFIX + controller.name;
  /** The objects that this run has written, of which the mirror may still have the earlier state. */
  const written = new Set<string>();

  async function send(object: KubeObject, request: Parameters<Send>[0], current?: Stored): Promise<Stored> {
    written.add(describeObject(object));
    const result = await setup.send(request, current);
    return request.method === 'DELETE' ? result : wholeReads.note(request.type, result);
  }

  function kindOf(object: KubeObject): Kind {
    if (!object?.apiVersion || !object.kind || !object.metadata?.name) {
      throw new TypeError(
        'An object to write needs apiVersion, kind and metadata.name: build it with Kind.of()',
      );
    }
    const kinds = writableKinds(controller).filter((candidate) => isOf(candidate, object));
    const { namespace } = object.metadata;
    const kind = kinds.find(({ onlyIn }) => !onlyIn || !namespace || onlyIn === namespace) ?? kinds[0];
    if (kind) return declaredKind(controller, kind)!;
    throw new TypeError(
      `${controller.name} writes ${object.kind} (${object.apiVersion}) without declaring it: add it to \`owns\` or \`writes\``,
    );
  }

  function ownerReference(kind: Kind, child: KubeObject): OwnerReference | undefined {
    const isOwned = ownedSources(controller).some((source) => kindId(source.kind) === kindId(kind));
    if (!owner || !isOwned || controllerOf(child)) return undefined;
    const { name, namespace, uid } = owner.metadata;
    if (namespace && namespace !== child.metadata.namespace) {
      throw new TypeError(
        `${describeObject(owner)} cannot own ${describeObject(child)} in another namespace: declare ${kind.kind} in \`writes\``,
      );
    }
    return {
      apiVersion: owner.apiVersion,
      kind: owner.kind,
      name,
      uid,
      controller: true,
      blockOwnerDeletion: true,
    };
  }

  /** Takes out of an object or patch a status that the server accepts only through the subresource. */
  async function takeStatus(kind: Kind, body: object): Promise<unknown> {
    if (!('status' in body) || !(await cluster.client.serves(kind, 'status'))) return undefined;
    const { status } = body;
    delete body.status;
    return status;
  }

  function prepare(given: KubeObject): { kind: Kind; desired: KubeObject } {
    const kind = kindOf(given);
    const desired = checked(kind, given);
    const { metadata } = desired;
    for (const field of SERVER_FIELDS) delete metadata[field];
    if (kind.namespaced) metadata.namespace = resolveNamespace(setup, kind, metadata);
    else delete metadata.namespace;
    const reference = ownerReference(kind, desired);
    if (reference) metadata.ownerReferences = [...(metadata.ownerReferences ?? []), reference];
    return { kind, desired };
  }

  /** A status that is only passed on from the object as it was read asks for nothing. */
  function statusRefusal(kind: Kind, status: unknown, current: Stored | undefined): Error | undefined {
    if (isBlank(status) || (current && !changes({ status }, current))) return undefined;
    return new TypeError(
      `A ${kind.kind}'s status is written apart from it: leave it out, or use ${statusAdvice(kind)}`,
    );
  }

  function marked(desired: KubeObject): KubeObject {
    const annotations = { ...desired.metadata.annotations, [MADE_BY]: controller.name };
    return { ...desired, metadata: { ...desired.metadata, annotations } };
  }

  async function sendApply(
    kind: Kind,
    desired: KubeObject,
    current: Stored | undefined,
    isRepeat = false,
  ): Promise<Stored> {
    // Without a uid, the server creates a missing object whatever the version, and refuses an existing one.
    const { uid, resourceVersion } = current?.metadata ?? { resourceVersion: '1' };
    const { name, namespace } = desired.metadata;
    const body = { ...desired, metadata: { uid, resourceVersion, ...desired.metadata } };
    // An apply refuses unknown fields regardless. Validation would only parse it again, for duplicates.
    const query = { fieldManager, force: 'true', fieldValidation: 'Ignore' };
    const request = {
      method: 'PATCH',
      patchType: 'apply',
      type: kind,
      namespace,
      name,
      query,
      body,
    } as const;
    const result = await send(desired, request, current);
    setup.onApplied(kind, result);
    if (isApplied(desired, result, fieldManager)) return result;
    // The server removes a list or map together with its last entry, and stores the empty one only when asked again.
    const mayLack =
      !isRepeat && current && result.metadata.resourceVersion !== resourceVersion && hasEmpty(desired);
    if (mayLack) return sendApply(kind, desired, result, true);
    keepReceipt(receipts, { kind, patchType: 'apply', body: desired }, result);
    return result;
  }

  async function apply(given: KubeObject, options?: ApplyOptions): Promise<Stored> {
    checkOptions('apply', options, ['adopt']);
    const { kind, desired } = prepare(given);
    const status = await takeStatus(kind, desired);
    const isOwner = (current: Stored | undefined): boolean =>
      !!owner && current?.metadata.uid === owner.metadata.uid;
    const needsLive = privatePaths(kind).length > 0 || written.has(describeObject(desired));

    for (let attempt = 1; ; attempt++) {
      const source = attempt > 1 || needsLive ? live : mirror;
      const current = await source.get(kind, desired.metadata);
      const adopts = (options?.adopt ?? kind.adopts) === true || isOwner(current);
      const isMarked = current?.metadata.annotations?.[MADE_BY] === controller.name;
      // The mark goes with a write that is due anyway, and is never the reason for one.
      const body = isMarked ? marked(desired) : desired;
      let refusal = statusRefusal(kind, status, current);
      if (current && !refusal) {
        if (given.metadata.uid === current.metadata.uid)
          refuseBlindReplacement(kind, desired, wholeReads.includes(given) ? current : undefined, current);
        const isDone =
          isApplied(body, current, fieldManager) ||
          hasReceipt(receipts, { kind, patchType: 'apply', body }, current);
        if (isDone) return wholeReads.note(kind, current);
        const problem = takeoverProblem(controller.name, desired, current, adopts);
        if (problem) refusal = new NotOwnedError(problem);
      }
      // The mirror may be behind, and lacks some managed fields, so only the API server's word refuses an apply.
      if (refusal && source === live) throw refusal;
      if (refusal) continue;
      try {
        return await sendApply(kind, adopts || controllerOf(desired) ? body : marked(desired), current);
      } catch (error) {
        if (!isApiError(error, 409) || attempt === APPLY_ATTEMPTS) throw error;
      }
    }
  }

  async function create(given: KubeObject, options?: unknown): Promise<Stored> {
    checkOptions('create', options, []);
    const { kind, desired } = prepare(given);
    const refusal = statusRefusal(kind, await takeStatus(kind, desired), undefined);
    if (refusal) throw refusal;
    const body = controllerOf(desired) ? desired : marked(desired);
    const { namespace } = body.metadata;
    return send(body, { method: 'POST', type: kind, namespace, query: queryFor(controller, kind), body });
  }

  /** The object to judge a patch by. The function's copy may lack fields, or have been edited into the patch. */
  async function basisOf(kind: Kind, read: Stored, patch: object): Promise<Stored> {
    const isPartial = reachesUnmirrored(kind, patch);
    if (!isPartial && changes(patch, read)) return read;
    const mirrored = isPartial || isSecret(kind) ? undefined : await mirror.get(kind, read.metadata);
    if (mirrored?.metadata.resourceVersion === read.metadata.resourceVersion) return mirrored;
    const whole = await live.get(kind, read.metadata);
    return whole?.metadata.uid === read.metadata.uid ? whole : read;
  }

  /** Checks one part of a patch. Resolves to what sends it over the latest version, unless it would change nothing. */
  async function planPatch(
    kind: Kind,
    read: Stored,
    body: object,
    subresource?: string,
  ): Promise<((latest: Stored) => Promise<Stored>) | undefined> {
    if (Object.keys(body).length === 0) return undefined;
    const change: Change = { kind, patchType: 'merge', body };
    const basis = await basisOf(kind, read, body);
    if (!changes(body, basis) || hasReceipt(receipts, change, basis)) return undefined;
    refuseBlindReplacement(kind, body, wholeReads.includes(read) ? read : undefined, basis);
    if (subresource && !mayPatchStatus(controller, kind)) {
      throw new TypeError(
        `${controller.name} writes a ${kind.kind}'s status without declaring it: use ${statusAdvice(kind)}`,
      );
    }
    return async (latest) => {
      const request = { subresource, query: queryFor(controller, kind), ...guardedPatch(kind, latest, body) };
      const result = await send(read, request, latest === read ? basis : latest);
      if (changes(body, result)) keepReceipt(receipts, change, result);
      return result;
    };
  }

  async function patch(read: Stored, given: unknown, options?: unknown): Promise<Stored> {
    checkOptions('patch', options, []);
    if (!isMapping(given))
      throw new TypeError('patch takes a merge patch: an object with the fields to change');
    // A finalizer already needs this verb, and `writes` would add create and delete.
    const isOwnKind = controller.for && controller.finalize && isOf(controller.for, read);
    const kind = isOwnKind ? declaredKind(controller, controller.for)! : kindOf(read);
    checkRead(read, 'patch');
    resolveNamespace(setup, kind, read.metadata);
    const body = checked(kind, isSecret(kind) ? withKeysRemoved(given, read) : given);
    const status = await takeStatus(kind, body);
    // Both parts are checked before either is sent.
    const parts = [
      await planPatch(kind, read, body),
      status === undefined ? undefined : await planPatch(kind, read, { status }, 'status'),
    ];
    let latest = read;
    for (const part of parts) if (part) latest = await part(latest);
    return latest;
  }

  async function remove(read: Stored, options?: unknown): Promise<void> {
    checkOptions('delete', options, []);
    const kind = kindOf(read);
    checkRead(read, 'delete');
    const { name, uid, resourceVersion, deletionTimestamp } = read.metadata;
    const namespace = resolveNamespace(setup, kind, read.metadata);
    if (deletionTimestamp) return;
    const body = { preconditions: { uid, resourceVersion }, propagationPolicy: 'Background' };
    try {
      await send(read, { method: 'DELETE', type: kind, namespace, name, body }, read);
    } catch (error) {
      if (!isApiError(error, 404)) throw error;
    }
  }

  return { apply, create, patch, delete: remove } as Writer;
}

function checkRead(object: Stored, verb: string): void {
  if (object.metadata.uid && object.metadata.resourceVersion) return;
  throw new TypeError(`Read ${describeObject(object)} first, and ${verb} what was read`);
}
