// Tells when the text of the user's modules, of what they import, or of the examples has changed. It polls, because
// file events miss a save by rename, a new directory, and a change on a mounted volume.
import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { pause } from '../../../infra/primitives/waiting.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { findModule, isModulePath, readSourceFiles } from '../../manager/loader.ts';
import { objectFiles } from '../../testing/read-objects.ts';

const POLL_MS = 250;
/** An editor may save in several steps, and a formatter may follow it. */
const QUIET_MS = 75;

export class SourceWatcher {
  private readonly modules: string[];
  private texts: unknown;

  constructor(
    functions: string[],
    private readonly examples: string[] = [],
  ) {
    this.modules = functions.filter(isModulePath).map((entry) => resolve(entry));
    this.texts = this.read();
  }

  get isWatching(): boolean {
    return this.modules.length + this.examples.length > 0;
  }

  /** Resolves once the files differ from when it last resolved, or when the signal aborts. */
  async changed(signal: AbortSignal): Promise<void> {
    for (let previous = this.texts; !signal.aborted;) {
      await pause(isDeepStrictEqual(previous, this.texts) ? POLL_MS : QUIET_MS, signal);
      const current = this.read();
      if (isDeepStrictEqual(current, previous) && !isDeepStrictEqual(current, this.texts)) {
        this.texts = current;
        return;
      }
      previous = current;
    }
  }

  /** A read error counts as the files' text, so it causes a reload, which shows the error. */
  private read(): unknown {
    try {
      return [
        this.modules.map(findModule).map((file) => file && readSourceFiles(file)),
        this.examples.flatMap(objectFiles).map((file) => readFileSync(file, 'utf8')),
      ];
    } catch (error) {
      return messageOf(error);
    }
  }
}
