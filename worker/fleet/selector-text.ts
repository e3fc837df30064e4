import { type LabelRequirement, type LabelSelector, selectorProblem } from '../sdk/selector.ts';

const WORD = '[^ !=(),]';
/** One term and the comma after it, in text that has no two spaces in a row. That keeps the match linear. */
const TERM = new RegExp(
  ` ?(?:! ?(?<absent>${WORD}+)|(?<key>${WORD}+)(?: ?(?<sign>==|!=|=) ?(?<value>${WORD}*)| (?<word>in|notin) ?\\((?<list>[^()]*)\\))?) ?(?:,(?!$)|$)`,
  'gy',
);

/** Reads a selector as kubectl takes it, such as `env in (a,b),!legacy,tier!=free`. Empty text matches all. */
export function parseSelector(given: string): LabelSelector {
  const text = trimmed(given.replace(/[ \t\r\n]+/g, ' '));
  const terms = [...text.matchAll(TERM)];
  const rest = text.slice(terms.reduce((length, [term]) => length + term.length, 0));
  if (rest) {
    throw new Error(
      `expected KEY, !KEY, KEY=VALUE, KEY!=VALUE, KEY in (…) or KEY notin (…) at ${JSON.stringify(rest.slice(0, 80))}`,
    );
  }
  const selector = { matchExpressions: terms.map(({ groups }) => requirementOf(groups!)) };
  const problem = selectorProblem(selector);
  if (problem) throw new Error(problem.replace(/^matchExpressions\[\d+\]: /, ''));
  return selector;
}

/** Unlike `trim`, it leaves the characters that Kubernetes does not take for a space. */
function trimmed(text: string): string {
  return text.replace(/^ | $/g, '');
}

function requirementOf({
  absent,
  key = '',
  sign,
  value = '',
  word,
  list,
}: Record<string, string | undefined>): LabelRequirement {
  if (absent) return { key: absent, operator: 'DoesNotExist' };
  if (!sign && !word) return { key, operator: 'Exists' };
  const operator = sign === '!=' || word === 'notin' ? 'NotIn' : 'In';
  return { key, operator, values: list?.split(',').map(trimmed) ?? [value] };
}
