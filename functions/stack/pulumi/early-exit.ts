import type { Ending } from './types.ts';

/** Ends a run early. Its message is cleared of secrets on the way out. */
export class EarlyExit extends Error {
  override readonly name = 'Halt';
  readonly ending: Ending;

  constructor(ending: Ending, message: string) {
    super(message);
    this.ending = ending;
  }
}

export const invalid = (message: string): EarlyExit =>
  new EarlyExit({ state: 'refused', reason: 'SpecInvalid' }, message);

export const failed = (message: string): EarlyExit => new EarlyExit({ state: 'failed' }, message);
