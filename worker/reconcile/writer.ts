// What a function's writes ask of the API server, and whether a request is needed.
//
// A write does what was asked or throws, and is skipped only if it would change nothing. Updates and deletes carry the
// uid and version that were read.
import { ApiError, isApiError } from '../../infra/kube/errors.ts';
import type { KubeObject, OwnerReference, Stored } from '../../infra/kube/types.ts';
import { asSent, fieldOf, isMapping } from '../../infra/primitives/json.ts';
import { MADE_BY, MADE_FOR } from '../model/children.ts';
import { controllerOf, describeObject, keyText } from '../model/key.ts';
import { hasLabelsOf } from '../model/object-source.ts';
import { checkDeclared, undeclaredError } from '../model/permissions.ts';
import { MANAGER_PREFIX, privatePaths, SERVER_FIELDS } from '../model/projection.ts';
import type { ApplyOptions, Context, JsonPatch } from '../sdk/context.ts';
import type { Controller } from '../sdk/controller.ts';
import {
  declaredKind,
  isSecret,
  kindId,
  ownedSources,
  wholeKind,
  writableKinds,
} from '../sdk/declarations.ts';
import type { Kind, Verb } from '../sdk/kind.ts';
import { checkOptions } from '../sdk/unknown-option.ts';
import type { ApplyDigests, DesiredWrite } from './apply-digests.ts';
import { reachesUnmirrored, refuseBlindReplacement, type WholeReads } from './dropped-fields.ts';
import { effectOfJsonPatch } from './json-patch.ts';
import { changes, depthProblem, type Fields, isApplied } from './json.ts';
import { NotOwnedError, takeoverProblem } from './ownership.ts';
import { isMirrored, type ReadScope, resolveNamespace } from './reader.ts';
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

export type Writer = Pick<Context, 'apply' | 'create' | 'patch' | 'delete' | 'scale' | 'evict'>;

const APPLY_ATTEMPTS = 3;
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

/** The methods work unbound. */
export function createWriter(scope: WriteScope): Writer {
  const { controller, cluster, owner, applyDigests, wholeReads, live, mirror } = scope;
  const fieldManager = MANAGER_PREFIX + controller.name;
  /** The objects that this run has written, of which the mirror may still have the earlier state. */
  const written = new Set<string>();

  async function send(object: KubeObject, request: WriteRequest, current?: Stored): Promise<Stored> {
    written.add(describeObject(object));
    scope.secrets.note(request.type, request.effect ?? request.body);
    const result = scope.secrets.note(request.type, await scope.send(request, current));
    return request.method !== 'DELETE' && result.kind === object.kind
      ? wholeReads.note(request.type, result)
      : result;
  }

  /** The declaration that an object is written under. Of several, it is the first that has room for the object. */
  function kindOf(object: KubeObject, verb: Verb, own: Kind[] = []): Kind {
    if (!object?.apiVersion || !object.kind || !object.metadata)
      throw new TypeError('An object to write needs apiVersion, kind and metadata: build it with Kind.of()');
    const { name, generateName, namespace } = object.metadata;
    const kinds = [...own, ...writableKinds(controller)].filter((candidate) => isOf(candidate, object));
    const inPlace = kinds.filter(({ onlyIn }) => !onlyIn || !namespace || onlyIn === namespace);
    const declared = inPlace.find((candidate) => hasLabelsOf(candidate, object)) ?? inPlace[0];
    const resolved = declared ? undefined : scope.resolved?.find((candidate) => isOf(candidate, object));
    const kind = resolved ?? (kinds[0] && declaredKind(controller, declared ?? kinds[0]));
    if (!kind) {
      throw new TypeError(
        `${controller.name} writes ${object.kind} (${object.apiVersion}) without declaring it: add it to \`owns\` or \`writes\``,
      );
    }
    if (!name && !(verb === 'create' && (generateName || kind.unstored)))
      throw new TypeError(`A ${kind.kind} to write needs metadata.name. Only ctx.create takes generateName`);
    return kind;
  }

  /** As `kindOf`, for a write to an object that was read. */
  function kindOfRead(read: Stored, verb: Verb): Kind {
    // A controller with a finalizer may already patch its own kind. Declaring it in `writes` would grant more.
    const kind = kindOf(
      read,
      verb,
      controller.for && controller.finalize && verb === 'patch' ? [controller.for] : [],
    );
    if (!read.metadata.uid || !read.metadata.resourceVersion)
      throw new TypeError(`Read ${describeObject(read)} first, and ${verb} what was read`);
    resolveNamespace(scope, kind, read.metadata);
    // A patch has two parts, each with a verb of its own.
    if (verb !== 'patch') checkDeclared(controller, kind, verb, read);
    return kind;
  }

  function ownerReference(kind: Kind, child: KubeObject): OwnerReference | undefined {
    const isOwned = ownedSources(controller).some((source) => kindId(source.kind) === kindId(kind));
    if (!owner || !isOwned || !isMirrored(controller, kind) || controllerOf(child)) return undefined;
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

  function prepare(given: KubeObject, verb: Verb): { kind: Kind; desired: KubeObject } {
    const kind = kindOf(given, verb);
    if (!hasLabelsOf(kind, given))
      throw new TypeError(
        `${describeObject(given)} lacks the labels that its kind is matching, and would never be seen`,
      );
    const desired = checked(kind, given);
    const { metadata } = desired;
    for (const field of SERVER_FIELDS) Reflect.deleteProperty(metadata, field);
    if (kind.namespaced) metadata.namespace = resolveNamespace(scope, kind, metadata);
    else delete metadata.namespace;
    checkDeclared(controller, kind, verb, desired);
    const reference = ownerReference(kind, desired);
    if (reference) metadata.ownerReferences = [...(metadata.ownerReferences ?? []), reference];
    return { kind, desired };
  }

  /** Refuses a status in an apply or a create, unless it is blank or only passed on from the object as it was read. */
  function statusRefusal(kind: Kind, status: unknown, current: Stored | undefined): Error | undefined {
    if (isBlank(status) || (current && !changes({ status }, current))) return undefined;
    return new TypeError(
      `A ${kind.kind}'s status is written apart from it: leave it out, or use ctx.patch(object, { status }) with allowing(${kind.kind}, 'status')`,
    );
  }

  /** With `key`, the object becomes one that this key prunes. A mark that came with a copied object goes. */
  function marked(desired: KubeObject, key?: string): KubeObject {
    const { [MADE_FOR]: _, ...others } = desired.metadata.annotations ?? {};
    const annotations = { ...others, [MADE_BY]: controller.name, ...(key && { [MADE_FOR]: key }) };
    return { ...desired, metadata: { ...desired.metadata, annotations } };
  }

  async function sendApply(
    kind: Kind,
    desired: KubeObject,
    current: Stored | undefined,
    force: boolean,
    isRepeat = false,
  ): Promise<Stored> {
    // With no current object, the version is a dummy. A creation ignores it, and if the object exists after all, the
    // server answers 409 instead of overwriting it.
    const { uid, resourceVersion } = current?.metadata ?? { resourceVersion: '1' };
    const { name, namespace } = desired.metadata;
    const body = { ...desired, metadata: { uid, resourceVersion, ...desired.metadata } };
    // An apply refuses unknown fields regardless. Validation would only parse it again, for duplicates.
    const query = { fieldManager, force: String(force), fieldValidation: 'Ignore' };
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
    if (mayLack) return sendApply(kind, desired, result, force, true);
    applyDigests.add({ kind, patchType: 'apply', body: desired }, result);
    return result;
  }

  async function apply(given: KubeObject, options?: ApplyOptions): Promise<Stored> {
    checkOptions('apply', options, ['adopt', 'force']);
    const { kind, desired } = prepare(given, 'patch');
    const status = await takeStatus(kind, desired);
    const isOwner = (current: Stored | undefined): boolean =>
      !!owner && current?.metadata.uid === owner.metadata.uid;
    const isPartial = privatePaths(kind).length > 0 || kind.metadataOnly;
    const needsLive = isPartial || !isMirrored(controller, kind) || written.has(describeObject(desired));
    const needsKey = kind.prunes && controllerOf(desired)?.uid !== owner?.metadata.uid;

    for (let attempt = 1; ; attempt++) {
      const source = attempt > 1 || needsLive ? live : mirror;
      const current = await source.get(source === live ? wholeKind(kind) : kind, desired.metadata);
      const adopts = (options?.adopt ?? kind.adopts) === true || isOwner(current);
      const isMarked = current?.metadata.annotations?.[MADE_BY] === controller.name;
      // The `made-by` annotation is added with a write that is due anyway, and is never the reason for one.
      // Someone else's object that is adopted only gets some fields, and is not this key's to prune.
      const key = needsKey && (!current || isMarked || !adopts) ? keyText(owner!.metadata) : undefined;
      const body = isMarked || key ? marked(desired, key) : desired;
      let refusal = statusRefusal(kind, status, current);
      if (!current) refusal ??= undeclaredError(controller, kind, 'create', desired);
      if (current && !refusal) {
        if (given.metadata.uid === current.metadata.uid)
          refuseBlindReplacement(kind, desired, wholeReads.includes(given) ? current : undefined, current);
        const isDone =
          isApplied(body, current, fieldManager) ||
          applyDigests.has({ kind, patchType: 'apply', body }, current);
        if (isDone) return wholeReads.note(kind, current);
        const problem = takeoverProblem(controller.name, body, current, adopts);
        if (problem) refusal = new NotOwnedError(problem);
      }
      // The mirror may be behind, and lacks some managed fields, so only the API server's word refuses an apply.
      if (refusal && source === live) throw refusal;
      if (refusal) continue;
      try {
        const sent = adopts || controllerOf(desired) ? body : marked(desired, key);
        return await sendApply(kind, sent, current, options?.force ?? true);
      } catch (error) {
        if (!isApiError(error, 409) || attempt === APPLY_ATTEMPTS) throw error;
      }
    }
  }

  async function create(given: KubeObject, options?: unknown): Promise<Stored> {
    checkOptions('create', options, []);
    const { kind, desired } = prepare(given, 'create');
    const refusal = statusRefusal(kind, await takeStatus(kind, desired), undefined);
    if (refusal) throw refusal;
    const body = controllerOf(desired) || kind.unstored ? desired : marked(desired);
    const { subresource } = kind;
    const target = {
      namespace: body.metadata.namespace,
      name: subresource && body.metadata.name,
      subresource,
    };
    return send(body, { method: 'POST', type: kind, ...target, query: queryFor(controller, kind), body });
  }

  /** The object to judge a patch by. The function's copy may lack fields, or have been edited into the patch. */
  async function basisOf(kind: Kind, read: Stored, patch: object): Promise<Stored> {
    const isPartial = reachesUnmirrored(kind, patch);
    if (!isPartial && changes(patch, read)) return read;
    const mirrored =
      isPartial || isSecret(kind) || !isMirrored(controller, kind)
        ? undefined
        : await mirror.get(kind, read.metadata);
    if (mirrored?.metadata.resourceVersion === read.metadata.resourceVersion) return mirrored;
    const whole = await live.get(wholeKind(kind), read.metadata);
    return whole?.metadata.uid === read.metadata.uid ? whole : read;
  }

  /** Checks one part of a patch. Resolves to what sends it over the latest version, unless it would change nothing. */
  async function planPatch(
    kind: Kind,
    read: Stored,
    body: object,
    subresource?: 'status',
  ): Promise<((latest: Stored) => Promise<Stored>) | undefined> {
    if (Object.keys(body).length === 0) return undefined;
    const change: DesiredWrite = { kind, patchType: 'merge', body };
    const basis = await basisOf(kind, read, body);
    if (!changes(body, basis) || applyDigests.has(change, basis)) return undefined;
    refuseBlindReplacement(kind, body, wholeReads.includes(read) ? read : undefined, basis);
    checkDeclared(controller, kind, subresource ?? 'patch', read);
    return async (latest) => {
      const request = { subresource, query: queryFor(controller, kind), ...guardedPatch(kind, latest, body) };
      const result = await send(read, request, latest === read ? basis : latest);
      if (changes(body, result)) applyDigests.add(change, result);
      return result;
    };
  }

  async function mergePatch(kind: Kind, read: Stored, given: Fields): Promise<Stored> {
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

  /** Its paths may lead anywhere, so it is judged against the whole object. */
  async function jsonPatch(kind: Kind, read: Stored, operations: JsonPatch): Promise<Stored> {
    const { name, namespace, uid, resourceVersion } = read.metadata;
    const basis = await live.get(wholeKind(kind), read.metadata);
    if (!basis) throw new ApiError(404, 'NotFound', `${describeObject(read)} is gone`);
    if (basis.metadata.uid !== uid || basis.metadata.resourceVersion !== resourceVersion)
      throw new ApiError(409, 'Conflict', `${describeObject(read)} has changed since it was read`);
    const effect = checked(kind, await effectOfJsonPatch(operations, basis));
    const change: DesiredWrite = { kind, patchType: 'merge', body: effect };
    if (Object.keys(effect).length === 0 || applyDigests.has(change, basis)) return read;
    const subresource =
      'status' in effect && (await cluster.client.serves(kind, 'status')) ? 'status' : undefined;
    if (subresource && Object.keys(effect).length > 1)
      throw new TypeError(
        `A ${kind.kind}'s status is written apart from it: give it a JSON Patch of its own`,
      );
    checkDeclared(controller, kind, subresource ?? 'patch', read);
    const body = [...operations, { op: 'add', path: '/metadata/resourceVersion', value: resourceVersion }];
    const request = {
      type: kind,
      namespace,
      name,
      subresource,
      query: queryFor(controller, kind),
      body,
      effect,
    };
    const result = await send(read, { method: 'PATCH', patchType: 'json', ...request }, basis);
    if (changes(effect, result)) applyDigests.add(change, result);
    return result;
  }

  async function patch(read: Stored, given: unknown, options?: unknown): Promise<Stored> {
    checkOptions('patch', options, []);
    if (isMapping(given)) return mergePatch(kindOfRead(read, 'patch'), read, given);
    if (Array.isArray(given) && given.every((step) => typeof fieldOf(step, 'path') === 'string'))
      return jsonPatch(kindOfRead(read, 'patch'), read, given as JsonPatch);
    throw new TypeError(
      'patch takes a merge patch, which is an object with the fields to change, or a JSON Patch',
    );
  }

  async function remove(read: Stored, options?: unknown): Promise<void> {
    checkOptions('delete', options, []);
    const kind = kindOfRead(read, 'delete');
    if (!read.metadata.deletionTimestamp)
      await deleteObject(kind, read, (request) => send(read, request, read));
  }

  async function scale(read: Stored, replicas: number, options?: unknown): Promise<void> {
    checkOptions('scale', options, []);
    const kind = kindOfRead(read, 'scale');
    if (!Number.isInteger(replicas) || replicas < 0)
      throw new TypeError(
        `The replicas of ${describeObject(read)} must be a whole number, not ${String(replicas)}`,
      );
    // A CRD may keep the replicas at any path. The subresource has them at one, and leaves out a zero.
    const now = await live.get({ ...wholeKind(kind), subresource: 'scale' }, read.metadata);
    if (now && (fieldOf(fieldOf(now, 'spec'), 'replicas') ?? 0) === replicas) return;
    const request = guardedPatch(kind, read, { spec: { replicas } });
    await send(read, { ...request, subresource: 'scale', query: { fieldManager } }, read);
  }

  async function evict(read: Stored, options?: unknown): Promise<boolean> {
    checkOptions('evict', options, []);
    const type = kindOfRead(read, 'evict');
    const { name, namespace, uid, deletionTimestamp } = read.metadata;
    if (deletionTimestamp) return true;
    // The server takes from the budget before it checks a version, so a stale one would cost a disruption.
    const deleteOptions = { preconditions: { uid } };
    const body = { apiVersion: 'policy/v1', kind: 'Eviction', metadata: { name, namespace }, deleteOptions };
    try {
      await send(read, { method: 'POST', type, namespace, name, subresource: 'eviction', body }, read);
    } catch (error) {
      if (!isApiError(error, 404, 429)) throw error;
      return error.status === 404;
    }
    return true;
  }

  return { apply, create, patch, delete: remove, scale, evict } as Writer;
}

/** Deletes the very object and version that were read, unless it is gone. */
export async function deleteObject(type: Kind, read: Stored, send: Send): Promise<void> {
  const { name, namespace, uid, resourceVersion } = read.metadata;
  const body = { preconditions: { uid, resourceVersion }, propagationPolicy: 'Background' };
  try {
    await send({ method: 'DELETE', type, namespace, name, body });
  } catch (error) {
    if (!isApiError(error, 404)) throw error;
  }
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
