// Derives the least RBAC permissions of a controller from what it declares.
import { permissionOn, permissionsToWrite, writePermissionsOf } from '../model/permissions.ts';
import type { Controller, Permission } from '../sdk/controller.ts';
import {
  liveKinds,
  mirroredKinds,
  ownedSources,
  recordsSchedules,
  remoteKinds,
  writableKinds,
} from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';
import { SCHEDULE_RECORD_NAME } from '../sdk/triggers.ts';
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
    watcher: [...controllers.flatMap(mirrorNeeds), ...scheduleNeeds(controllers)],
    worker: [...controllers.flatMap(needsOf), ...remoteNeeds(controllers, isConfined)],
  };
}

/** For the record of schedules, in the home cluster. */
export function scheduleNeeds(controllers: Controller[]): Need[] {
  const verbs = controllers.some(recordsSchedules) ? ['get', 'create', 'patch'] : [];
  return verbs.map((verb) => ({
    group: '',
    resource: 'configmaps',
    name: SCHEDULE_RECORD_NAME,
    verb,
    scope: 'system',
  }));
}

/** A confined cluster takes no cluster-scoped write from another. */
export function remoteNeeds(controllers: Controller[], isConfined: boolean): Need[] {
  return controllers
    .flatMap(remotePermissions)
    .flatMap(fromPermission)
    .filter(({ scope, verb }) => !isConfined || scope !== 'cluster' || ['get', 'list'].includes(verb));
}

/** What the controller needs in a cluster that it reaches from another. */
function remotePermissions(controller: Controller): Permission[] {
  const { writes = [], permissions = [] } = controller.remote ?? {};
  return [
    ...remoteKinds(controller)
      .filter(isStored)
      .map((kind) => permissionOn(kind, ['get', 'list'])),
    ...writes.flatMap((kind) => permissionsToWrite(kind)),
    ...permissions,
  ];
}

export function mirrorNeeds(controller: Controller): Need[] {
  return mirroredKinds(controller).flatMap((kind) => onKind(kind, ['get', 'list', 'watch']));
}

export function needsOf(controller: Controller): Need[] {
  const { readsLive = [], writesLive = [] } = controller;
  // Every write but a creation is of an object that was read.
  const readFirst = writesLive.filter(({ verbs }) => verbs?.some((verb) => verb !== 'create') ?? true);
  const needs = [
    ...mirrorNeeds(controller),
    ...writePermissionsOf(controller).flatMap(fromPermission),
    ...readsLive.flatMap((kind) => onKind(kind, ['get', 'list'])),
    ...readFirst.flatMap((kind) => onKind(kind, ['get'])),
    ...eventSubjects(controller).filter(isStored).map(eventsAbout),
  ];
  // The OwnerReferencesPermissionEnforcement admission plugin asks for this to set blockOwnerDeletion.
  if (ownedSources(controller).length > 0) needs.push(...onKind(controller.for!, ['update'], 'finalizers'));
  return needs;
}

const isStored = ({ unstored }: Kind): boolean => !unstored;

/** The kinds that a controller's Events are about. A keyed controller has no object, so it may be any. */
function eventSubjects(controller: Controller): Kind[] {
  return controller.for
    ? [controller.for, ...writableKinds(controller)]
    : [...mirroredKinds(controller), ...liveKinds(controller)];
}

function eventsAbout({ namespaced, onlyIn }: Kind): Need {
  return { group: '', resource: 'events', verb: 'create', scope: namespaced ? 'watched' : 'default', onlyIn };
}

export function onKind(kind: Kind, verbs: string[], subresource?: string): Need[] {
  return fromPermission(permissionOn(kind, verbs, subresource));
}

function fromPermission({ clusterWide, namespace: onlyIn, ...rule }: Permission): Need[] {
  return grantsOf([rule]).map((grant) => ({ ...grant, scope: clusterWide ? 'cluster' : 'watched', onlyIn }));
}
