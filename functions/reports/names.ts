import { createHash } from 'node:crypto';
import { encodeJson } from 'longshore';
import { isDnsLabel } from 'longshore';

const ALPHABET = 'bcdfghjklmnpqrstvwxz2456789';

export const isLabelValue = (text: string): boolean => /^([a-z\d]([\w.-]{0,61}[a-z\d])?)?$/i.test(text);

/** The hash that both operators put in names and labels: 32-bit FNV-1a, each decimal digit as a letter. */
export function nameHash(text: string): string {
  let hash = 0x811c9dc5;
  for (const byte of Buffer.from(`(string)${text}`)) hash = Math.imul(hash ^ byte, 0x01000193);
  return String(hash >>> 0).replace(/\d/g, (digit) => ALPHABET.charAt(digit.charCodeAt(0) % ALPHABET.length));
}

/** Sixteen hex digits that stand for some JSON, and fit a label. The order of keys counts. */
export function digestOf(value: unknown): string {
  return createHash('sha256').update(encodeJson(value)).digest('hex').slice(0, 16);
}

/** The name that trivy-operator gives the report on an object, or on one of its containers. */
export function reportName(kind: string, name: string, container?: string): string {
  const prefix = kind.toLowerCase();
  const rest = container === undefined ? name : `${name}-${container}`;
  const fits = container === undefined ? isDnsLabel : isLabelValue;
  return `${prefix}-${fits(`${prefix}-${rest}`) ? rest : nameHash(rest)}`;
}

/** A second name, for when the usual one is taken: container `c` of `a-b` and container `b-c` of `a` get the same. */
export function spareName(kind: string, name: string, container?: string): string {
  return `${kind.toLowerCase()}-${digestOf([name, container])}`;
}
