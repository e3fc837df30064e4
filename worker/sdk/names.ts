// Checks and matches the names of Kubernetes objects.

const DNS_LABEL = /^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/;

/** RFC 1123: lower-case letters, digits and inner hyphens, at most 63 characters. */
export function isDnsLabel(text: unknown): text is string {
  return typeof text === 'string' && text.length <= 63 && DNS_LABEL.test(text);
}

/** Dot-separated labels, at most 253 characters. Kubernetes does not limit the length of each label. */
export function isDnsSubdomain(text: unknown): text is string {
  return (
    typeof text === 'string' && text.length <= 253 && text.split('.').every((label) => DNS_LABEL.test(label))
  );
}

/**
 * Whether all of `name` fits a pattern in which `*` is any text and `?` one character. A user may write the pattern:
 * unlike a RegExp, this cannot backtrack without bound on `*a*a*a...`.
 */
export function matchesGlob(pattern: string, name: string): boolean {
  let at = 0;
  let next = 0;
  let star = -1;
  let starEnd = 0;
  while (at < name.length) {
    if (pattern[next] === '*') {
      star = next++;
      starEnd = at;
    } else if (pattern[next] === '?' || pattern[next] === name[at]) {
      next++;
      at++;
    } else if (star >= 0) {
      next = star + 1;
      at = ++starEnd;
    } else return false;
  }
  while (pattern[next] === '*') next++;
  return next === pattern.length;
}

/** The plural of a lower-case English noun, by the regular rules. */
export function pluralOf(singular: string): string {
  if (/(s|x|z|ch|sh)$/.test(singular)) return `${singular}es`;
  return /[^aeiou]y$/.test(singular) ? `${singular.slice(0, -1)}ies` : `${singular}s`;
}
