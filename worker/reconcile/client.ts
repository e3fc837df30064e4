// `ctx.client`: the official client's requests, as reads and writes of a run. They may be for any kind, and are held to
// the watched namespaces. Nothing is known of the object that a write is to, except in a dry run, which reads it.
import { ApiError } from '../../infra/kube/errors.ts';
import { type Api, type ApiOf, officialApi } from '../../infra/kube/official-client.ts';
import { unlessForbidden } from '../../infra/kube/reads.ts';
import type { ApiRequest, Stored } from '../../infra/kube/types.ts';
import { fieldOf } from '../../infra/primitives/json.ts';
import type { Signal } from '../../infra/primitives/waiting.ts';
import { describeObject, isWatched } from '../model/key.ts';
import { MANAGER_PREFIX } from '../model/projection.ts';
import type { JsonPatch } from '../sdk/context.ts';
import { joined } from '../sdk/declarations.ts';
import { defineKind } from '../sdk/kind.ts';
import { TokenRequest } from '../sdk/unstored.ts';
import { effectOfJsonPatch } from './json-patch.ts';
import { difference, type Fields } from './json.ts';
import { actionOf, isReview, type WriteRequest } from './sender.ts';
import type { WriteScope } from './writer.ts';

export function clientOf<A extends Api>(
  api: A,
  scope: WriteScope,
  signal: Signal,
  dryRun: boolean,
): ApiOf<A> {
  const { controller, cluster, secrets } = scope;

  async function send(given: ApiRequest): Promise<unknown> {
    const type =
      given.subresource === TokenRequest.subresource
        ? TokenRequest
        : joined(controller, defineKind(given.type));
    const { method, namespace } = given;
    if (type.namespaced && cluster.namespaces && !(namespace && isWatched(cluster, namespace))) {
      throw new Error(
        `${type.plural} in ${namespace ?? 'all namespaces'} are outside the namespaces in WATCH_NAMESPACE`,
      );
    }
    if (method !== 'GET') return secrets.note(type, await write({ ...given, type }));
    scope.ownWrites?.noteRead(type);
    const answer = await cluster.client.request<unknown>({ ...given, signal });
    for (const object of [fieldOf(answer, 'items') ?? answer].flat()) secrets.note(type, object);
    return answer;
  }

  async function write(given: WriteRequest): Promise<Stored> {
    const { method, type, namespace, name, subresource } = given;
    // Under the controller's own name, an apply would remove the fields of `ctx.apply`, and its object could be pruned.
    const query = { fieldManager: `${MANAGER_PREFIX}${controller.name}/client`, ...given.query };
    const request = { ...given, query };
    const identity = { apiVersion: type.apiVersion, kind: type.kind };
    secrets.note(type, request.body);
    if (isReview(request) || type.unstored || (method === 'POST' && !subresource)) {
      const body = { ...identity, metadata: {}, ...(request.body as object) };
      if (dryRun) await refuseExisting(request, fieldOf(body.metadata, 'name'));
      return scope.send({ ...request, body });
    }
    // It has no version, so nothing is concluded from it.
    const unread = { ...identity, metadata: { namespace, name: name ?? '*' } } as Stored;
    const current =
      dryRun && name ? await scope.live.get(type, unread.metadata).catch(orElse(unread)) : unread;
    if (!current && request.patchType === 'apply') return scope.send(request);
    if (!current) throw new ApiError(404, 'NotFound', `${describeObject(unread)} was not found`);
    return scope.send(
      { ...request, effect: current === unread ? {} : await effectOf(request, current) },
      current,
    );
  }

  /** Callers often create an object, and patch it after a 409. */
  async function refuseExisting({ type, namespace }: WriteRequest, name: unknown): Promise<void> {
    if (typeof name !== 'string' || type.unstored) return;
    const existing = await scope.live.get(type, { namespace, name }).catch(unlessForbidden);
    if (existing) throw new ApiError(409, 'AlreadyExists', `${describeObject(existing)} already exists`);
  }

  return officialApi(api, { client: cluster.client, signal, send });
}

/** A controller may be allowed to write what it may not read. */
const orElse =
  (unread: Stored) =>
  (error: unknown): Stored =>
    unlessForbidden(error) ?? unread;

/** A strategic merge patch or an apply is taken for a merge patch, which differs in how it joins lists. */
async function effectOf(request: WriteRequest, current: Stored): Promise<object> {
  const { method, subresource, patchType, body } = request;
  if (actionOf(request, current) === 'delete' || method === 'POST') return {};
  if (patchType === 'json') return effectOfJsonPatch(body as JsonPatch, current);
  if (subresource === 'scale') return { spec: fieldOf(body, 'spec') };
  if (method === 'PATCH') return body as object;
  const { status, apiVersion, kind, ...rest } = difference({ ...current }, body as Fields);
  return subresource === 'status' ? { status } : rest;
}
