// Label and field selectors, validated, written and matched as the API server does.
import { encodeJson, isMapping } from '../../infra/primitives/json.ts';
import { isDnsSubdomain } from './names.ts';

/** One term of a label selector. */
export interface LabelRequirement {
  key: string;
  /** `In`, `NotIn`, `Exists` or `DoesNotExist`. Typed as in the built-in kinds, so that their selectors fit. */
  operator: 'In' | 'NotIn' | 'Exists' | 'DoesNotExist' | (string & {});
  values?: readonly string[];
}

/** Selects objects by their labels. Every term must hold, so an empty selector matches everything. */
export interface LabelSelector {
  matchLabels?: Readonly<Record<string, string>>;
  matchExpressions?: readonly LabelRequirement[];
}

/** Selects objects by the fields that their kind allows, such as `{ 'status.phase': { not: ['Failed'] } }`. */
export type FieldSelector = Readonly<Record<string, string | { not: readonly string[] }>>;

const WORD = /^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$/;
const WORD_RULE = 'at most 63 letters, digits, "-", "_" or ".", with a letter or digit at each end';

/**
 * Whether the labels satisfy the selector. `NotIn` also matches a missing key. Throws a `TypeError` for an invalid
 * selector, so check one that users wrote with `selectorProblem` first.
 */
export function matchesSelector(
  selector: LabelSelector,
  labels: Readonly<Record<string, string>> | undefined,
): boolean {
  return validRequirements(selector).every(({ key, operator, values = [] }) => {
    const value = labels && Object.hasOwn(labels, key) ? labels[key] : undefined;
    if (operator === 'Exists') return value !== undefined;
    if (operator === 'DoesNotExist') return value === undefined;
    return (value !== undefined && values.includes(value)) === (operator === 'In');
  });
}

/** Why Kubernetes would refuse the selector, or undefined if it is valid. */
export function selectorProblem(selector: LabelSelector): string | undefined {
  // A selector may come from a field with no schema. In any other shape it would have no terms, and match everything.
  if (!isMapping(selector as unknown)) return `${quote(selector)} is not a map`;
  if (!isMapping(selector.matchLabels ?? {}))
    return `matchLabels: ${quote(selector.matchLabels)} is not a map`;
  if (!Array.isArray(selector.matchExpressions ?? []))
    return `matchExpressions: ${quote(selector.matchExpressions)} is not a list`;
  for (const [key, value] of Object.entries(selector.matchLabels ?? {})) {
    const problem = keyProblem(key) ?? valueProblem(value);
    if (problem) return `matchLabels: ${problem}`;
  }
  for (const [position, requirement] of (selector.matchExpressions ?? []).entries()) {
    const problem = requirementProblem(requirement);
    if (problem) return `matchExpressions[${position}]: ${problem}`;
  }
  return undefined;
}

/** The value of a `labelSelector` query. An invalid selector throws, so no key or value can add a term. */
export function selectorText(selector: LabelSelector): string {
  return validRequirements(selector).map(requirementText).join(',');
}

/** The value of a `fieldSelector` query. An invalid selector throws, so no path or value can add a term. */
export function fieldSelectorText(fields: FieldSelector): string {
  const terms = Object.entries(fields).flatMap(([path, wanted]) => {
    const [operator, values] = typeof wanted === 'string' ? ['=', [wanted]] : ['!=', wanted?.not];
    if (
      !/^[\w.-]+$/.test(path) ||
      !Array.isArray(values) ||
      values.some((value) => typeof value !== 'string')
    )
      throw new TypeError(
        `Invalid field selector: ${quote(path)} must be a path, with a string or { not: [strings] }`,
      );
    return values.map((value: string) => path + operator + value.replace(/[\\,=]/g, '\\$&'));
  });
  return terms.join(',');
}

function requirementText({ key, operator, values = [] }: LabelRequirement): string {
  if (operator === 'Exists') return key;
  if (operator === 'DoesNotExist') return `!${key}`;
  // The server's parser trips over repeated empty values.
  const distinct = [...new Set(values)].sort();
  if (distinct.length === 1) return `${key}${operator === 'In' ? '=' : '!='}${distinct[0]}`;
  return `${key} ${operator.toLowerCase()} (${distinct.join(',')})`;
}

function validRequirements(selector: LabelSelector): LabelRequirement[] {
  const problem = selectorProblem(selector);
  if (problem) throw new TypeError(`Invalid label selector: ${problem}`);
  const labels = Object.entries(selector.matchLabels ?? {});
  return [
    ...labels.map(([key, value]) => ({ key, operator: 'In', values: [value] })),
    ...(selector.matchExpressions ?? []),
  ];
}

function requirementProblem(requirement: LabelRequirement): string | undefined {
  if (!isMapping(requirement as unknown)) return `${quote(requirement)} is not a map`;
  const { key, operator, values } = requirement;
  if (!Array.isArray(values ?? [])) return `the values ${quote(values)} are not a list`;
  if (operator === 'In' || operator === 'NotIn') {
    if (!values?.length) return `${operator} needs at least one value`;
  } else if (operator === 'Exists' || operator === 'DoesNotExist') {
    if (values?.length) return `${operator} takes no values`;
  } else {
    return `the operator ${quote(operator)} is not In, NotIn, Exists or DoesNotExist`;
  }
  return keyProblem(key) ?? values?.map(valueProblem).find(Boolean);
}

function keyProblem(key: unknown): string | undefined {
  if (typeof key !== 'string') return `the key ${quote(key)} is not a string`;
  const slash = key.indexOf('/');
  if (slash >= 0 && !isDnsSubdomain(key.slice(0, slash))) {
    return `the key ${quote(key)} must have a lower-case DNS name before its "/"`;
  }
  return WORD.test(key.slice(slash + 1)) ? undefined : `the key ${quote(key)} must be ${WORD_RULE}`;
}

function valueProblem(value: unknown): string | undefined {
  if (typeof value !== 'string') return `the value ${quote(value)} is not a string`;
  return value === '' || WORD.test(value) ? undefined : `the value ${quote(value)} must be ${WORD_RULE}`;
}

/**
 * Quotes a value briefly, since problems end up in conditions and Events. It never splits a surrogate pair: the API
 * server would store other text than was sent, and the status would be written again on every run.
 */
function quote(value: unknown): string {
  const text = encodeJson(value) ?? 'undefined';
  return text.length > 80 ? `${text.slice(0, 80).replace(/[\uD800-\uDBFF]$/, '')}…` : text;
}
