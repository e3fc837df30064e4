import { selectorProblem } from 'longshore';

const DNS_LABEL = /^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/;

export function isNamespaceName(text: string): boolean {
  return text.length <= 63 && DNS_LABEL.test(text);
}

export function isSubdomain(text: string): boolean {
  return text.length <= 253 && text.split('.').every((part) => DNS_LABEL.test(part));
}

/** The rule for the names of roles and bindings, which need only fit in a URL path. */
export function isRbacName(text: string): boolean {
  return !['', '.', '..'].includes(text) && !/[/%]/.test(text);
}

export function isLabel(key: string, value: string): boolean {
  return selectorProblem({ matchLabels: { [key]: value } }) === undefined;
}

export function isAnnotationKey(key: string): boolean {
  return isLabel(key.toLowerCase(), '');
}

export function isNamespacePattern(text: string): boolean {
  return /^[-a-z0-9*?]{1,127}$/.test(text);
}

/** `*` is any text and `?` one character. Not a RegExp, which would backtrack without bound on `*a*a*a...`. */
export function matchesPattern(pattern: string, name: string): boolean {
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
