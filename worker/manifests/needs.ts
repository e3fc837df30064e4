// Derives the least RBAC permissions of a controller from what it declares.
import type { Controller, Permission } from '../sdk/controller.ts';
import { mirroredKinds, ownedSources, remotePermissions, writableKinds } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';
import { kindsOf } from './crds.ts';
import { grantsOf, type RbacGrant } from './policy-rules.ts';

/** A grant and where it is needed: cluster-wide, in the watched namespaces, in the system namespace, or in `default`. */
export interface Need extends RbacGrant {
  scope: 'cluster' | 'watched' | 'system' | 'default';
  /** Narrows `watched` to one of them. */
  onlyIn?: string | undefined;
}

/** What each role needs for these controllers, apart from the webhooks and the hub. */
export function needsByRole(
  controllers: Controller[],
  isConfined: boolean,
): Record<'watcher' | 'worker', Need[]> {
  return {
    watcher: controllers.flatMap(mirrorNeeds),
    worker: [...controllers.flatMap(needsOf), ...remoteNeeds(controllers, isConfined)],
  };
}

/** A confined cluster takes no cluster-scoped write from another. */
export function remoteNeeds(controllers: Controller[], isConfined: boolean): Need[] {
  return controllers
    .flatMap(remotePermissions)
    .flatMap(fromPermission)
    .filter(({ scope, verb }) => !isConfined || scope !== 'cluster' || ['get', 'list'].includes(verb));
}

export function mirrorNeeds(controller: Controller): Need[] {
  return mirroredKinds(controller).flatMap((kind) => onKind(kind, ['get', 'list', 'watch']));
}

export function needsOf(controller: Controller): Need[] {
  const needs = [
    ...mirrorNeeds(controller),
    ...writableKinds(controller).flatMap((kind) => onKind(kind, ['create', 'patch', 'delete'])),
    ...(controller.readsLive ?? []).flatMap((kind) => onKind(kind, ['get', 'list'])),
    ...eventSubjects(controller).map(eventsAbout),
    ...(controller.permissions ?? []).flatMap(fromPermission),
  ];
  if (controller.for) {
    needs.push(...onKind(controller.for, ['patch'], '/status'));
    if (controller.finalize !== undefined) needs.push(...onKind(controller.for, ['patch']));
    // The OwnerReferencesPermissionEnforcement admission plugin asks for this to set blockOwnerDeletion.
    if (ownedSources(controller).length > 0) needs.push(...onKind(controller.for, ['update'], '/finalizers'));
  }
  return needs;
}

/** The kinds that a controller's Events are about. A keyed controller has no object, so it may be any. */
function eventSubjects(controller: Controller): Kind[] {
  return controller.for ? [controller.for, ...writableKinds(controller)] : kindsOf(controller);
}

function eventsAbout({ namespaced, onlyIn }: Kind): Need {
  return { group: '', resource: 'events', verb: 'create', scope: namespaced ? 'watched' : 'default', onlyIn };
}

export function onKind(
  { group, plural, namespaced, onlyIn }: Kind,
  verbs: string[],
  subresource = '',
): Need[] {
  const scope = namespaced ? 'watched' : 'cluster';
  return verbs.map((verb) => ({ group, resource: plural + subresource, verb, scope, onlyIn }));
}

function fromPermission({ clusterWide, namespace: onlyIn, ...rule }: Permission): Need[] {
  return grantsOf([rule]).map((grant) => ({ ...grant, scope: clusterWide ? 'cluster' : 'watched', onlyIn }));
}
