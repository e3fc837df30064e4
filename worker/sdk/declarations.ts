import type { ResourceType } from '../../infra/kube/types.ts';
import type { Controller } from './controller.ts';
import type { Kind } from './kind.ts';
import type { Source } from './sources.ts';

/** Tells kinds apart, versions included: `deployments.v1.apps`. */
export function kindId({ plural, version, group }: ResourceType): string {
  return group ? `${plural}.${version}.${group}` : `${plural}.${version}`;
}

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
