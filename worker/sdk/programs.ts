// The part of the context that runs programs.

/** How `ctx.exec` runs a program. */
export interface ExecOptions {
  /** The program's whole environment, beside the worker's `PATH`. Secrets go here or in a file, not in arguments. */
  env?: Record<string, string | undefined>;
  /** Default: the worker's own. */
  cwd?: string;
  /** What it reads from standard input. Default: nothing. */
  stdin?: string;
  /** Gets the id that its process will have. The program starts once this resolves, and not at all if it throws. */
  beforeStart?: (pid: number) => Promise<void> | void;
  /** Milliseconds after which it is stopped. Default: none but the run's. */
  timeout?: number;
  /** Stops it as `ctx.signal` does, and `exec` then throws this signal's reason. */
  signal?: AbortSignal;
  /** Bytes of standard output past which it is stopped. Default: 16 MiB. */
  maxOutput?: number;
  /** Has it give way to the worker when CPU is short. Default: false. */
  lowPriority?: boolean;
  /** What asks its process group to stop. Default: `SIGTERM`. */
  stopSignal?: 'SIGTERM' | 'SIGINT';
  /** Milliseconds from that signal to SIGKILL. The key and its leases stay held meanwhile. Default: 1,000. */
  killAfter?: number;
}

/** How a program ended by itself. */
export interface ExecResult {
  /** Its exit code, or the name of the signal that ended it, such as `SIGKILL` for want of memory. */
  status: number | NodeJS.Signals;
  stdout: string;
  /** The last 64 KiB. */
  stderr: string;
}

/** Programs and files that last no longer than the run, even if the worker is killed. */
export interface Programs {
  /**
   * Runs a program, named by a path or found in `PATH`. No shell reads the arguments. Resolves whatever the exit code.
   * Throws `ExecError` if it is missing or passes a limit, and the reason of `ctx.signal` if that stopped it.
   */
  exec(program: string, args?: readonly string[], options?: ExecOptions): Promise<ExecResult>;
  /** Creates an empty directory that only the worker's user can read, and returns its path. */
  tempDir(): Promise<string>;
}
