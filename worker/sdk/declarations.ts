// What follows from a controller's options: the kinds that it mirrors, writes and reaches in other clusters.
import type { ResourceType } from '../../infra/kube/types.ts';
import { memoized } from '../../infra/primitives/memoized.ts';
import type { Controller, Permission } from './controller.ts';
import type { Kind } from './kind.ts';
import type { Source } from './sources.ts';

/** Tells kinds apart, versions included: `deployments.v1.apps`, or `jobs.v1.batch/shop` after `inNamespace`. */
export const kindId = memoized(
  ({ plural, version, group, onlyIn }: ResourceType & Pick<Kind, 'onlyIn'>): string => {
    const id = group ? `${plural}.${version}.${group}` : `${plural}.${version}`;
    return onlyIn ? `${id}/${onlyIn}` : id;
  },
);

export function isSecret({ group, plural }: ResourceType): boolean {
  return group === '' && plural === 'secrets';
}

export function ownedSources(controller: Controller): Source[] {
  const owns = (controller.for && controller.owns) ?? [];
  return owns.map((entry) => ('plural' in entry ? { kind: entry } : entry));
}

export function writableKinds(controller: Controller): Kind[] {
  return [...ownedSources(controller).map(({ kind }) => kind), ...(controller.writes ?? [])];
}

/** Every kind that must be in the mirror for the controller. A kind can appear more than once. */
export function mirroredKinds(controller: Controller): Kind[] {
  return [
    ...(controller.for ? [controller.for] : []),
    ...writableKinds(controller),
    ...[...(controller.watches ?? []), ...(controller.indexes ?? [])].map(({ kind }) => kind),
    ...(controller.reads ?? []),
  ];
}

export function keepsStandardStatus(controller: Controller): boolean {
  return controller.for !== undefined && (controller.standardStatus ?? controller.for.standardStatus);
}

/** Every kind that the controller may read in other clusters. */
export function remoteKinds({ remote }: Controller): Kind[] {
  return [...(remote?.writes ?? []), ...(remote?.reads ?? [])];
}

/** What the controller needs in a cluster that it reaches from another. */
export function remotePermissions(controller: Controller): Permission[] {
  const on =
    (verbs: string[]) =>
    ({ group, plural, namespaced, onlyIn }: Kind): Permission => ({
      apiGroups: [group],
      resources: [plural],
      verbs,
      clusterWide: !namespaced,
      namespace: onlyIn,
    });
  const { writes = [], permissions = [] } = controller.remote ?? {};
  return [
    ...remoteKinds(controller).map(on(['get', 'list'])),
    ...writes.map(on(['create', 'patch', 'delete'])),
    ...permissions,
  ];
}

const declarations = memoized((controller: Controller): Map<string, Kind> => {
  const all = [...mirroredKinds(controller), ...(controller.readsLive ?? [])];
  return new Map(all.map((each) => [kindId(each), joined(each, all)]));
});

/**
 * Combines the controller's declarations of one kind: the result drops, keeps and adopts whatever any of them does.
 * Other controllers' declarations do not count. Undefined if the controller does not use the kind in its own cluster.
 */
export function declaredKind(controller: Controller, kind: Kind): Kind | undefined {
  return declarations(controller).get(kindId(kind));
}

function joined(kind: Kind, all: Kind[]): Kind {
  const alike = all.filter(
    ({ apiVersion, plural }) => apiVersion === kind.apiVersion && plural === kind.plural,
  );
  const paths = new Set(alike.flatMap(({ dropped }) => dropped.map((path) => JSON.stringify(path))));
  return {
    ...kind,
    dropped: [...paths].sort().map((path) => JSON.parse(path) as string[]),
    keptAnnotations: [...new Set(alike.flatMap(({ keptAnnotations = [] }) => keptAnnotations))].sort(),
    adopts: alike.some((other) => other.adopts && other.onlyIn === kind.onlyIn),
  };
}
