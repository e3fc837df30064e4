// What a function's `apply`, `create`, `patch` and `delete` ask of the API server, and whether a request is needed.
//
// A write does what was asked or throws, and is skipped only if it would change nothing. Updates and deletes carry the
// uid and version that were read. An apply takes over no object that someone else made. The function's copy of an
// object may lack fields that the mirror drops, so a write that reaches one is judged against the whole object.
import { isApiError } from '../../infra/kube/errors.ts';
import type { KubeObject, OwnerReference, Stored } from '../../infra/kube/types.ts';
import { asSent, fieldOf, isMapping } from '../../infra/primitives/json.ts';
import { controllerOf, describeObject } from '../model/key.ts';
import { MANAGER_PREFIX, privatePaths, SERVER_FIELDS, valuesAt } from '../model/projection.ts';
import type { ApplyOptions, Context } from '../sdk/context.ts';
import type { Controller } from '../sdk/controller.ts';
import { declaredKind, isSecret, kindId, ownedSources, writableKinds } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';
import { LAST_APPLIED, OWN_PREFIX } from '../sdk/secret-metadata.ts';
import { checkOptions } from '../sdk/unknown-option.ts';
import type { ApplyDigests, DesiredWrite } from './apply-digests.ts';
import { changes, depthProblem, type Fields, isApplied } from './json.ts';
import { type ReadScope, resolveNamespace } from './reader.ts';
import type { SecretValues } from './secrets.ts';
import type { OwnWrites, Send, WriteRequest } from './sender.ts';

export interface WriteScope extends ReadScope {
  send: Send;
  /** The object being reconciled. */
  owner?: Stored | undefined;
  applyDigests: ApplyDigests;
  secrets: SecretValues;
  wholeReads: WholeReads;
  /** Absent in another cluster, whose events run no key here. */
  ownWrites?: OwnWrites;
}

export type Writer = Pick<Context, 'apply' | 'create' | 'patch' | 'delete'>;

const APPLY_ATTEMPTS = 3;
const NEVER_MIRRORED = [
  ['metadata', 'annotations', LAST_APPLIED],
  ['metadata', 'managedFields'],
];
/**
 * Names the controller on an object that it made without an owner. Managed fields would not do: the entry of a manager
 * goes when someone edits the last of its fields.
 */
const MADE_BY = `${OWN_PREFIX}made-by`;

export class NotOwnedError extends Error {
  override readonly name = 'NotOwnedError';
}

export const isOf = (kind: Kind, object: KubeObject): boolean =>
  kind.kind === object?.kind && kind.apiVersion === object.apiVersion;

/** Generated manifests often carry a status such as `{ loadBalancer: {} }`, which asks for nothing. */
const isBlank = (value: unknown): boolean =>
  typeof value === 'object' ? Object.values(value ?? {}).every(isBlank) : value === undefined;

function hasEmpty(value: unknown): boolean {
  const inner = typeof value === 'object' && value !== null ? Object.values(value) : undefined;
  return inner !== undefined && (inner.length === 0 || inner.some(hasEmpty));
}

/** Has the server refuse a field that it does not know, where by default it would drop it with a warning. */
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

/** The methods work unbound. */
export function createWriter(scope: WriteScope): Writer {
  const { controller, cluster, owner, applyDigests, wholeReads, live, mirror } = scope;
  const fieldManager = MANAGER_PREFIX + controller.name;
  /** The objects that this run has written, of which the mirror may still have the earlier state. */
  const written = new Set<string>();

  async function send(object: KubeObject, request: WriteRequest, current?: Stored): Promise<Stored> {
    written.add(describeObject(object));
    scope.secrets.note(request.type, request.body);
    const result = await scope.send(request, current);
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
    for (const field of SERVER_FIELDS) Reflect.deleteProperty(metadata, field);
    if (kind.namespaced) metadata.namespace = resolveNamespace(scope, kind, metadata);
    else delete metadata.namespace;
    const reference = ownerReference(kind, desired);
    if (reference) metadata.ownerReferences = [...(metadata.ownerReferences ?? []), reference];
    return { kind, desired };
  }

  /** Refuses a status in an apply or a create, unless it is blank or only passed on from the object as it was read. */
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
    // With no current object, the version is a dummy. A creation ignores it, and if the object exists after all, the
    // server answers 409 instead of overwriting it.
    const { uid, resourceVersion } = current?.metadata ?? { resourceVersion: '1' };
    const { name, namespace } = desired.metadata;
    const body = { ...desired, metadata: { uid, resourceVersion, ...desired.metadata } };
    // An apply refuses unknown fields regardless. Validation would only parse it again, for duplicates.
    const query = { fieldManager, force: 'true', fieldValidation: 'Ignore' };
    const result = await send(
      desired,
      { method: 'PATCH', patchType: 'apply', type: kind, namespace, name, query, body },
      current,
    );
    scope.ownWrites?.noteApplied(kind, result);
    if (isApplied(desired, result, fieldManager)) return result;
    // The server removes a list or map together with its last entry, and stores the empty one only when asked again.
    const mayLack =
      !isRepeat && current && result.metadata.resourceVersion !== resourceVersion && hasEmpty(desired);
    if (mayLack) return sendApply(kind, desired, result, true);
    applyDigests.add({ kind, patchType: 'apply', body: desired }, result);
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
      // The `made-by` annotation is added with a write that is due anyway, and is never the reason for one.
      const body = isMarked ? marked(desired) : desired;
      let refusal = statusRefusal(kind, status, current);
      if (current && !refusal) {
        if (given.metadata.uid === current.metadata.uid)
          refuseBlindReplacement(kind, desired, wholeReads.includes(given) ? current : undefined, current);
        const isDone =
          isApplied(body, current, fieldManager) ||
          applyDigests.has({ kind, patchType: 'apply', body }, current);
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
    const change: DesiredWrite = { kind, patchType: 'merge', body };
    const basis = await basisOf(kind, read, body);
    if (!changes(body, basis) || applyDigests.has(change, basis)) return undefined;
    refuseBlindReplacement(kind, body, wholeReads.includes(read) ? read : undefined, basis);
    if (subresource && !mayPatchStatus(controller, kind)) {
      throw new TypeError(
        `${controller.name} writes a ${kind.kind}'s status without declaring it: use ${statusAdvice(kind)}`,
      );
    }
    return async (latest) => {
      const request = { subresource, query: queryFor(controller, kind), ...guardedPatch(kind, latest, body) };
      const result = await send(read, request, latest === read ? basis : latest);
      if (changes(body, result)) applyDigests.add(change, result);
      return result;
    };
  }

  async function patch(read: Stored, given: unknown, options?: unknown): Promise<Stored> {
    checkOptions('patch', options, []);
    if (!isMapping(given))
      throw new TypeError('patch takes a merge patch: an object with the fields to change');
    // A controller with a finalizer may already patch its own kind. Declaring it in `writes` would grant more.
    const isOwnKind = controller.for && controller.finalize && isOf(controller.for, read);
    const kind = isOwnKind ? declaredKind(controller, controller.for)! : kindOf(read);
    checkRead(read, 'patch');
    resolveNamespace(scope, kind, read.metadata);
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
    const namespace = resolveNamespace(scope, kind, read.metadata);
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

/** A merge patch that the server accepts only for the very object and version that were read. */
export function guardedPatch(type: Kind, current: Stored, patch: object): WriteRequest {
  const { name, namespace, uid, resourceVersion } = current.metadata;
  const body =
    'metadata' in patch
      ? { ...patch, metadata: { ...(patch.metadata as object), uid, resourceVersion } }
      : { metadata: { uid, resourceVersion }, ...patch };
  return { method: 'PATCH', patchType: 'merge', type, namespace, name, body };
}

/** Why `controller` may not apply `desired` over `current`, if it may not. */
function takeoverProblem(
  controller: string,
  desired: KubeObject,
  current: Stored,
  adopts: boolean,
): string | undefined {
  const [ours, theirs] = [controllerOf(desired), controllerOf(current)];
  if (ours && theirs && ours.uid !== theirs.uid) {
    return `${describeObject(current)} is already controlled by ${theirs.kind} ${theirs.name} (${theirs.uid})`;
  }
  if (adopts || (ours && theirs) || isMadeBy(controller, current)) return undefined;
  return `${describeObject(current)} exists, and the controller ${controller} did not make it. Delete it or choose another name; a function takes it over with { adopt: true }`;
}

/** An object without the annotation is the controller's if that has applied to it, or is its only writer. */
function isMadeBy(controller: string, { metadata }: Stored): boolean {
  if (metadata.annotations?.[MADE_BY] === controller) return true;
  const entries = metadata.managedFields?.filter(({ subresource }) => !subresource) ?? [];
  const ours = entries.filter(({ manager }) => manager === MANAGER_PREFIX + controller);
  return ours.some(({ operation }) => operation === 'Apply' || ours.length === entries.length);
}

/** What in a patch decides the value at a path: that value, a list or null that replaces its parent, or nothing. */
function reach(patch: object, path: readonly string[]): { value: unknown; isParent: boolean } {
  let value: unknown = patch;
  for (const field of path) {
    if (!isMapping(value)) return { value, isParent: true };
    value = fieldOf(value, field);
  }
  return { value, isParent: false };
}

function reachesUnmirrored(kind: Kind, patch: object): boolean {
  return [...kind.dropped, ...NEVER_MIRRORED].some((path) => reach(patch, path).value !== undefined);
}

/** By uid, the version of each object with dropped fields that a function has been given whole. */
export class WholeReads extends Map<string, string> {
  note<T extends Stored | undefined>(kind: Kind, object: T): T {
    if (object && kind.dropped.length > 0) this.set(object.metadata.uid, object.metadata.resourceVersion);
    return object;
  }

  includes({ metadata: { uid = '', resourceVersion } }: KubeObject): boolean {
    return this.has(uid) && this.get(uid) === resourceVersion;
  }
}

/**
 * Throws if `written` replaces a list whose items hold dropped values in `whole` that the function has not seen. `seen`
 * is the function's copy, if that can have been whole.
 */
export function refuseBlindReplacement(
  kind: Kind,
  written: object,
  seen: object | undefined,
  whole: Stored,
): void {
  const has = (object: unknown, path: readonly string[]): boolean =>
    valuesAt(object, path).some((value) => value !== undefined);
  const lost = kind.dropped.find((path) => {
    const { value, isParent } = reach(written, path);
    return isParent && Array.isArray(value) && has(whole, path) && !has(seen, path);
  });
  if (!lost) return;
  throw new TypeError(
    `This would erase ${lost.join('.')} of ${describeObject(whole)}, which dropFields keeps out of the mirror: read it with { live: true }`,
  );
}

/** `stringData` is write-only, so a Secret, or a patch of one, can be compared only in the form that is stored. */
function withDataOnly<T extends object>(secret: T): T {
  const { stringData, ...rest } = secret as Fields;
  if (stringData === undefined || stringData === null) return secret;
  if (!isMapping(stringData)) throw new TypeError('The stringData of a Secret must be an object');
  const encoded = Object.entries(stringData).map(([name, text]): [string, string | null] => {
    if (text === null || typeof text === 'string')
      return [name, text && Buffer.from(text).toString('base64')];
    throw new TypeError(
      `stringData.${name} of a Secret must be a string, not a value of type ${typeof text}`,
    );
  });
  return { ...rest, data: { ...(rest.data as Fields), ...Object.fromEntries(encoded) } } as T;
}

/** Spells out a patch's `data: null` key by key, so that it can be joined with `stringData`. */
function withKeysRemoved(patch: Fields, secret: object): Fields {
  if (patch.data !== null || !patch.stringData) return patch;
  const names = Object.keys(fieldOf(secret, 'data') ?? {});
  return { ...patch, data: Object.fromEntries(names.map((name) => [name, null])) };
}
