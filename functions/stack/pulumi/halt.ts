import type { Ending } from './types.ts';

/** Ends a run early. Its message is cleared of secrets on the way out. */
export class Halt extends Error {
  override readonly name = 'Halt';
  readonly ending: Ending;

  constructor(ending: Ending, message: string) {
    super(message);
    this.ending = ending;
  }
}

export const invalid = (message: string): Halt =>
  new Halt({ state: 'refused', reason: 'SpecInvalid' }, message);

export const failed = (message: string): Halt => new Halt({ state: 'failed' }, message);
