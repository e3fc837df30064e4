import { type StackProblem, unavailable } from '../problem.ts';
import type { SourceSettings } from './types.ts';

type Limits = Pick<SourceSettings, 'maxBytes' | 'maxFiles'>;

export function tooLarge({ maxBytes }: Limits): StackProblem {
  return unavailable(
    `The source has over ${maxBytes / 1e6} MB, the limit of LONGSHORE_STACK_MAX_SOURCE_MEGABYTES`,
  );
}

export function tooManyFiles({ maxFiles }: Limits): StackProblem {
  return unavailable(`The source has over ${maxFiles} files, the limit of LONGSHORE_STACK_MAX_SOURCE_FILES`);
}

/** Returns a function to call with each file's size before it is written, which throws past a limit. */
export function fileCounter(limits: Limits): (size: number) => void {
  let [files, bytes] = [0, 0];
  return (size) => {
    if (++files > limits.maxFiles) throw tooManyFiles(limits);
    bytes += size;
    if (bytes > limits.maxBytes) throw tooLarge(limits);
  };
}
