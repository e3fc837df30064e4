// The API server's rules for names, checked here so that a bad one is reported instead of failing a write.
import { selectorProblem } from 'longshore';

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
