// What one call of a function holds outside the cluster: leases, shared results, programs and directories. All of it is
// released when the call ends. A run does not wait for a lease that another holds: it throws `BusyError`, and its key
// runs again when its turn comes.
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Programs } from '../sdk/programs.ts';
import type { Sharing } from '../sdk/sharing.ts';
import { RunSharing, type RunResourcesOptions } from './run-sharing.ts';
import type { TempDir } from './programs.ts';

/** Most functions hold nothing, so everything is loaded and made on first use. */
export class RunResources {
  private readonly programs = new Set<Promise<unknown>>();
  private readonly directories: Promise<TempDir>[] = [];
  private runSharing: RunSharing | undefined;

  constructor(private readonly options: RunResourcesOptions) {}

  /** The members of the context. They work unbound. */
  methods(): Sharing & Programs {
    const { signal } = this.options;
    return {
      lease: (wanted, work) => this.sharing.lease(wanted, work),
      isLeaseHeld: (id) => this.options.commons.isHeld(String(id)),
      share: (wanted, compute) => this.sharing.share(wanted, compute),
      shared: (name) => this.sharing.shared(name),
      exec: (...command) => {
        const running = import('./programs.ts').then(({ exec }) => exec(signal, ...command));
        const ended: Promise<unknown> = running.catch(() => {}).then(() => this.programs.delete(ended));
        this.programs.add(ended);
        return running;
      },
      tempDir: async () => {
        signal.throwIfAborted();
        const directory = import('./programs.ts').then(({ createTempDir }) => createTempDir());
        this.directories.push(directory);
        return (await directory).path;
      },
    };
  }

  /** Resolves when no lease is held or asked for. */
  async idle(): Promise<void> {
    await this.runSharing?.calls.wait();
  }

  /** Call it once the signal has aborted. Never rejects. */
  async close(): Promise<void> {
    if (this.programs.size > 0) await Promise.all(this.programs);
    await this.runSharing?.close();
    for (const directory of this.directories) {
      const created = await directory.catch(() => undefined);
      await created?.remove().catch((error: unknown) => {
        this.options.log.warn(`a temporary directory is left: ${messageOf(error)}`);
      });
    }
  }

  private get sharing(): RunSharing {
    return (this.runSharing ??= new RunSharing(this.options, () => Promise.all(this.programs)));
  }
}
