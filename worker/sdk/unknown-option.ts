// Refuses misspelt options, which would otherwise be ignored.
import { isMapping } from '../../infra/primitives/json.ts';

/** Throws for options that `call` would ignore. A number is the index that `Array.map` passes to an unbound method. */
export function checkOptions(call: string, options: unknown, known: readonly string[]): void {
  if (options === undefined || typeof options === 'number') return;
  if (known.length === 0) throw new TypeError(`${call} takes no options.`);
  const problem = isMapping(options) ? unknownOption(options, known) : 'the options must be an object.';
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
