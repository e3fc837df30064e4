// A controller's name and kind, which is all that a process must know of one whose code it has not loaded.
import type { Controller } from '../sdk/controller.ts';
import { keepsStandardStatus } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';

/** Watchers publish it as JSON. */
export interface Outline {
  name: string;
  /** Absent for a keyed controller. */
  for?: {
    group: string;
    kind: string;
    namespaced: boolean;
    /** The one namespace that the kind is confined to. */
    onlyIn?: string | undefined;
    standardStatus: boolean;
  };
}

export function outlineOf(controller: Controller): Outline {
  if (!controller.for) return { name: controller.name };
  const { group, kind, namespaced, onlyIn } = controller.for;
  const standardStatus = keepsStandardStatus(controller);
  return { name: controller.name, for: { group, kind, namespaced, onlyIn, standardStatus } };
}

/** A controller of the installation, as one cluster has it. */
export interface KnownController extends Outline {
  enabled: boolean;
}

/** The enabled controllers that keep the standard conditions of a kind, in order of name. */
export function statusKeepers(
  known: ReadonlyMap<string, KnownController>,
  { group, kind }: Pick<Kind, 'group' | 'kind'>,
): KnownController[] {
  return [...known.values()]
    .filter(
      ({ enabled, for: own }) => enabled && own?.standardStatus && own.group === group && own.kind === kind,
    )
    .sort((a, b) => (a.name < b.name ? -1 : 1));
}
