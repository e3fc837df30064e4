// Checks objects of options, for callers in plain JavaScript too. A misspelt option is refused, since it would
// otherwise be ignored. A table that has a check for each option is also the list of the known ones.
import { isMapping } from '../../infra/primitives/json.ts';

/** Says what is wrong with the value of the option at `path`, if anything. */
export type OptionCheck = (value: unknown, path: string) => string | undefined;

/** With `show`, the message also repeats the wrong value. */
export function mustBe(
  wanted: string,
  isValid: (value: unknown) => boolean,
  show?: (value: unknown) => string,
): OptionCheck {
  return (value, path) =>
    isValid(value) ? undefined : `${path} must be ${wanted}${show ? `, not ${show(value)}` : ''}.`;
}

export function isListOf(isItem: (item: unknown) => boolean): (value: unknown) => boolean {
  return (value) => Array.isArray(value) && value.every(isItem);
}

export function isNonEmptyListOf(isItem: (item: unknown) => boolean): (value: unknown) => boolean {
  return (value) => isListOf(isItem)(value) && (value as unknown[]).length > 0;
}

/** The first problem of the options, in the order of `checks`. An option may be undefined unless it is `required`. */
export function valuesProblem(
  options: object,
  checks: Record<string, OptionCheck>,
  { prefix = '', required = [] }: { prefix?: string; required?: string[] } = {},
): string | undefined {
  for (const [name, check] of Object.entries(checks)) {
    const value: unknown = Reflect.get(options, name);
    const problem = value === undefined && !required.includes(name) ? undefined : check(value, prefix + name);
    if (problem) return problem;
  }
  return undefined;
}

/** Throws for options that `call` would ignore. A number is the index that `Array.map` passes to an unbound method. */
export function checkOptions(call: string, options: unknown, known: readonly string[]): void {
  if (options === undefined || typeof options === 'number') return;
  if (known.length === 0) throw new TypeError(`${call} takes no options.`);
  const problem = isMapping(options) ? unknownOption(options, known) : 'the options must be an object.';
  if (problem) throw new TypeError(`${call}: ${problem}`);
}

/** Throws for an option that `checks` lacks, and for a value that its check refuses. */
export function checkValues(
  call: string,
  options: object | undefined,
  checks: Record<string, OptionCheck>,
  required?: string[],
): void {
  checkOptions(call, options, Object.keys(checks));
  const problem = valuesProblem(options ?? {}, checks, { required });
  if (problem) throw new TypeError(`${call}: ${problem}`);
}

/** Names the first option that is not known, with the one that was probably meant. */
export function unknownOption(options: object, known: readonly string[]): string | undefined {
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown === undefined) return undefined;
  const [closest] = known
    .map((name) => ({ name, edits: editDistance(name.toLowerCase(), unknown.toLowerCase()) }))
    .filter(({ edits }) => edits <= 2)
    .sort((a, b) => a.edits - b.edits);
  const advice = closest ? `Did you mean "${closest.name}"?` : `The options are ${known.join(', ')}.`;
  return `unknown option "${unknown}". ${advice}`;
}

function editDistance(from: string, to: string): number {
  let above = Array.from({ length: to.length + 1 }, (_, column) => column);
  for (let line = 0; line < from.length; line++) {
    const row = [line + 1];
    for (let column = 0; column < to.length; column++) {
      const replace = above[column]! + (from[line] === to[column] ? 0 : 1);
      row.push(Math.min(replace, above[column + 1]! + 1, row[column]! + 1));
    }
    above = row;
  }
  return above[to.length]!;
}
