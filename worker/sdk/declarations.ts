// What follows from a controller's options: the kinds that it mirrors, writes and reaches in other clusters.
import type { ResourceType } from '../../infra/kube/types.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import { isMapping } from '../../infra/primitives/json.ts';
import { memoized } from '../../infra/primitives/memoized.ts';
import type { Controller } from './controller.ts';
import type { Kind } from './kind.ts';
import type { Source } from './sources.ts';
import type { RequestTrigger, ScheduleTrigger } from './triggers.ts';

/**
 * Tells kinds apart, versions included: `deployments.v1.apps`, or `jobs.v1.batch/shop` after `inNamespace`. A kind
 * that is a part of another, as after `matching` or `metadataOnly`, ends in a digest.
 */
export const kindId = memoized((kind: ResourceType & Partial<Kind>): string => {
  const { plural, version, group, onlyIn, filter, metadataOnly, subresource } = kind;
  const whole =
    (group ? `${plural}.${version}.${group}` : `${plural}.${version}`) + (onlyIn ? `/${onlyIn}` : '');
  if (!filter && !metadataOnly && !subresource) return whole;
  return `${whole}+${hexDigest(filter?.selector, filter?.fields, metadataOnly, subresource).slice(0, 8)}`;
});

/** The kind with all of its objects, and all of each. */
export const wholeKind = memoized((kind: Kind): Kind =>
  kind.filter || kind.metadataOnly ? { ...kind, filter: undefined, metadataOnly: false } : kind,
);

/** Whether two kinds have the same objects, in whichever version. */
export function isSameResource(a: ResourceType, b: ResourceType): boolean {
  return a.plural === b.plural && a.group === b.group;
}

export function isKind(value: unknown): value is Kind {
  return (
    isMapping(value) &&
    ['group', 'version', 'kind', 'plural', 'apiVersion'].every((name) => typeof value[name] === 'string') &&
    typeof value.namespaced === 'boolean' &&
    Array.isArray(value.dropped)
  );
}

export function isSecret({ group, plural }: ResourceType): boolean {
  return group === '' && plural === 'secrets';
}

export function ownedSources(controller: Controller): Source[] {
  const owns = (controller.for && controller.owns) ?? [];
  return owns.map((entry) => ('plural' in entry ? { kind: entry } : entry));
}

export function scheduleTriggers({ triggers = [] }: Controller): ScheduleTrigger[] {
  return triggers.filter((trigger) => 'schedule' in trigger);
}

export function requestTriggers({ triggers = [] }: Controller): RequestTrigger[] {
  return triggers.filter((trigger) => 'request' in trigger);
}

/** Whether its schedules need a record that outlasts Redis. With `for`, the resync after a loss runs every key. */
export function recordsSchedules(controller: Controller): boolean {
  return !controller.for && scheduleTriggers(controller).length > 0;
}

/** Whether its keys are jobs, which run when a trigger names them and never for a resync. */
export function hasOnlyTriggers(controller: Controller): boolean {
  return !controller.for && !controller.watches?.length;
}

/** The kinds of `owns` and `writes`, which are both mirrored and written. */
export function childKinds(controller: Controller): Kind[] {
  return [...ownedSources(controller).map(({ kind }) => kind), ...(controller.writes ?? [])];
}

/** The kinds that `ctx` writes. That of `for` is among them only if `allowing` says how. */
export const writableKinds = memoized((controller: Controller): Kind[] => [
  ...childKinds(controller),
  ...(controller.writesLive ?? []),
  ...(controller.for?.verbs ? [controller.for] : []),
]);

/** Every kind that must be in the mirror for the controller. A kind can appear more than once. */
export function mirroredKinds(controller: Controller): Kind[] {
  return [
    ...(controller.for ? [controller.for] : []),
    ...childKinds(controller),
    ...[...(controller.watches ?? []), ...(controller.indexes ?? [])].map(({ kind }) => kind),
    ...(controller.reads ?? []),
  ];
}

/** The kinds that it reaches at the API server alone. */
export function liveKinds({ readsLive = [], writesLive = [] }: Controller): Kind[] {
  return [...readsLive, ...writesLive];
}

/** The mirrored kinds as `declaredKind` gives them, each once. */
export const mirrorsOf = memoized((controller: Controller): Kind[] => [
  ...new Set(mirroredKinds(controller).map((kind) => declaredKind(controller, kind)!)),
]);

export function keepsStandardStatus(controller: Controller): boolean {
  return controller.for !== undefined && (controller.standardStatus ?? controller.for.standardStatus);
}

/** Every kind that the controller may read in other clusters. */
export function remoteKinds({ remote }: Controller): Kind[] {
  return [...(remote?.writes ?? []), ...(remote?.reads ?? [])];
}

const INDEX_SCOPE = Symbol('index scope');

type ScopedController = Controller & { [INDEX_SCOPE]?: string };

/** A copy of the controller that shares the mirror of a kind which it indexes only with those of the same scope. */
export function withIndexScope(controller: Controller, scope: string): ScopedController {
  return { ...controller, [INDEX_SCOPE]: scope };
}

const declarations = memoized((controller: Controller): Map<string, Kind> => {
  const all = [...mirroredKinds(controller), ...liveKinds(controller)];
  return new Map(all.map((each) => [kindId(each), joined(controller, each)]));
});

/**
 * Combines the controller's declarations of one kind: the result drops, keeps, adopts and prunes whatever any of them
 * does. Other controllers' declarations do not count. Undefined if the controller does not use the kind in its own
 * cluster.
 */
export function declaredKind(controller: Controller, kind: Kind): Kind | undefined {
  return declarations(controller).get(kindId(kind));
}

/** As `declaredKind`, also for a kind that the controller does not declare in this form. */
export function joined(controller: ScopedController, kind: Kind): Kind {
  const alike = [...mirroredKinds(controller), ...liveKinds(controller)].filter(
    ({ apiVersion, plural }) => apiVersion === kind.apiVersion && plural === kind.plural,
  );
  const same = alike.filter((other) => kindId(other) === kindId(kind));
  const paths = new Set(alike.flatMap(({ dropped }) => dropped.map((path) => JSON.stringify(path))));
  const prunes = same.some((each) => each.prunes);
  const isIndexed = prunes || controller.indexes?.some((index) => kindId(index.kind) === kindId(kind));
  const mirrorScope = isIndexed ? controller[INDEX_SCOPE] : undefined;
  return {
    ...kind,
    ...(mirrorScope && { mirrorScope }),
    dropped: [...paths].sort().map((path) => JSON.parse(path) as string[]),
    keptAnnotations: [...new Set(alike.flatMap(({ keptAnnotations = [] }) => keptAnnotations))].sort(),
    adopts: same.some(({ adopts }) => adopts),
    prunes,
  };
}
