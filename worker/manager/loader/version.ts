import { createHash } from 'node:crypto';
import { isMapping } from '../../../infra/primitives/json.ts';
import type { Controller } from '../../sdk/controller.ts';
import { ownedSources } from '../../sdk/declarations.ts';

/** A digest of code and of the controller's settings. No path goes into it, and no order of keys. */
export function versionOf(controller: Controller, code: string[]): string {
  const text = JSON.stringify([code, controller.settings], (_key, value: unknown) =>
    isMapping(value)
      ? Object.fromEntries(Object.entries(value).sort(([left], [right]) => (left < right ? -1 : 1)))
      : value,
  );
  return createHash('sha256').update(text).digest('hex').slice(0, 16);
}

/** The text of each function in a definition, for a controller whose module is unknown. */
export function functionSources(controller: Controller): string[] {
  const parts: object[] = [
    controller,
    ...ownedSources(controller),
    ...(controller.watches ?? []),
    ...(controller.indexes ?? []),
  ];
  return parts.flatMap((part) =>
    Object.values(part)
      .filter((value) => typeof value === 'function')
      .map(String),
  );
}
