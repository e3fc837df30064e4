import { messageOf } from '../../infra/telemetry/message.ts';
import type { Programs } from '../sdk/programs.ts';
import type { Sharing } from '../sdk/sharing.ts';
import { RunSharing, type SharingSetup } from './run-sharing.ts';
import type { TempDir } from './temp-dir.ts';

/** What one call of a function holds outside the cluster. Most hold nothing, so all is loaded and made on first use. */
export class RunResources {
  private readonly programs = new Set<Promise<unknown>>();
  private readonly directories: Promise<TempDir>[] = [];
  private runSharing: RunSharing | undefined;

  constructor(private readonly setup: SharingSetup) {}

  /** The members of the context. They work unbound. */
  methods(): Sharing & Programs {
    const { commons, signal } = this.setup;
    return {
      lease: (options, work) => this.sharing.lease(options, work),
      isLeaseHeld: (id) => commons.isHeld(String(id)),
      share: (options, compute) => this.sharing.share(options, compute),
      shared: (name) => this.sharing.shared(name),
      exec: (...command) => {
        const running = import('./exec.ts').then(({ exec }) => exec(signal, ...command));
        const ended: Promise<unknown> = running.catch(() => {}).then(() => this.programs.delete(ended));
        this.programs.add(ended);
        return running;
      },
      tempDir: async () => {
        signal.throwIfAborted();
        const directory = import('./temp-dir.ts').then(({ createTempDir }) => createTempDir());
        this.directories.push(directory);
        return (await directory).path;
      },
    };
  }

  /** Resolves when no lease is held or asked for. */
  async idle(): Promise<void> {
    await this.runSharing?.idle();
  }

  /** Call it once the signal has aborted. Never rejects. */
  async close(): Promise<void> {
    if (this.programs.size > 0) await Promise.all(this.programs);
    await this.runSharing?.close();
    for (const directory of this.directories) {
      const created = await directory.catch(() => undefined);
      await created?.remove().catch((error: unknown) => {
        this.setup.log.warn(`a temporary directory is left: ${messageOf(error)}`);
      });
    }
  }

  private get sharing(): RunSharing {
    return (this.runSharing ??= new RunSharing(this.setup, () => Promise.all(this.programs)));
  }
}
