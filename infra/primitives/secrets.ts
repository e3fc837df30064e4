// Compares secrets in a time that does not tell where they differ.

import { timingSafeEqual } from 'node:crypto';

export function isSameSecret(given: unknown, expected: string): boolean {
  const [a, b] = [Buffer.from(typeof given === 'string' ? given : ''), Buffer.from(expected)];
  return a.length === b.length && timingSafeEqual(a, b);
}
