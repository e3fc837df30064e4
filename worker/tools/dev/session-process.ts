import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { forkTethered } from '../../../infra/os/tether.ts';
import { settlesWithin } from '../../../infra/primitives/waiting.ts';
import type { DevSettings, Session } from './session.ts';

/** What stopping may take beyond the grace period, before a function is taken to block the event loop. */
const STOP_ALLOWANCE_MS = 3000;

type Step = Exclude<keyof Session, 'stop'>;

export interface Call {
  settings: DevSettings;
  step: Step;
  args: unknown[];
}

export interface Reply {
  result?: unknown;
  error?: string;
}

/** A `Session` in a child process, which never outlives this one. */
export class SessionProcess {
  /** Resolves, to a sentence, when the process has ended. */
  readonly ended: Promise<string>;
  private readonly settings: DevSettings;
  private readonly child: ChildProcess;
  private wasStopped = false;

  constructor(settings: DevSettings, onCrash: (sentence: string) => void) {
    this.settings = settings;
    this.child = forkTethered(fileURLToPath(new URL('session-main.js', import.meta.url)));
    this.ended = new Promise((resolve) => {
      this.child.once('exit', (code, signal) => resolve(`The functions' process exited (${code ?? signal})`));
      this.child.on('error', (error) => resolve(`The functions' process failed: ${error.message}`));
    });
    void this.ended.then((sentence) => this.wasStopped || onCrash(sentence));
  }

  /** One call at a time. When the signal aborts it rejects, and the step goes on until `stop`. */
  async call<S extends Step>(
    signal: AbortSignal,
    step: S,
    ...args: Parameters<Session[S]>
  ): Promise<Awaited<ReturnType<Session[S]>>> {
    signal.throwIfAborted();
    // If the process has ended, `ended` says why.
    this.child.send({ settings: this.settings, step, args } satisfies Call, () => undefined);
    const [reply] = (await Promise.race([
      once(this.child, 'message', { signal }),
      this.ended.then((error) => [{ error }]),
    ])) as [Reply];
    if (reply.error !== undefined) throw new Error(reply.error);
    return reply.result as Awaited<ReturnType<Session[S]>>;
  }

  /** Lets the roles hand back their work first. */
  async stop(): Promise<void> {
    this.wasStopped = true;
    this.child.kill('SIGTERM');
    await settlesWithin(this.ended, this.settings.shutdownGrace + STOP_ALLOWANCE_MS);
    await this.kill();
  }

  async kill(): Promise<void> {
    this.wasStopped = true;
    this.child.kill('SIGKILL');
    await this.ended;
  }
}
