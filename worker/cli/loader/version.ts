import { createHash } from 'node:crypto';
import type { Controller } from '../../sdk/controller.ts';

/** A digest of code and of the controller's settings. No path goes into it, and no order of keys. */
export function versionOf(controller: Controller, code: string[]): string {
  const text = JSON.stringify([code, controller.settings], (_key, value: unknown) =>
    typeof value === 'object' && value !== null && !Array.isArray(value)
      ? Object.fromEntries(Object.entries(value).sort(([left], [right]) => (left < right ? -1 : 1)))
      : value,
  );
  return createHash('sha256').update(text).digest('hex').slice(0, 16);
}
