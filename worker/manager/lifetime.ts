// The life of a long-running process: signals, a limit on how long stopping takes, and errors that nothing caught.
import { setFlagsFromString } from 'node:v8';
import { windDownEnd } from '../../infra/os/wind-down.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';

/** `npm start` passes on the SIGINT that the terminal has already sent to the whole process group. */
const DUPLICATE_SIGINT_MS = 1000;
/** What stopping may take beyond the grace period, and beyond the time that programs were given to stop. */
export const STOP_ALLOWANCE_MS = 8000;
/** By when a process has usually loaded what it needs. */
const START_MS = 1000;

/**
 * Takes charge of signals and stray errors for a command that keeps running. The result aborts when the command
 * should stop: on SIGTERM or SIGINT, or when the command aborts it with an error of its own.
 */
export function superviseProcess(log: Logger, shutdownGrace = 0): AbortController {
  const stop = new AbortController();
  let stoppedAt = Number.POSITIVE_INFINITY;

  function exitIfOverdue(): void {
    const left = windDownEnd() + STOP_ALLOWANCE_MS - performance.now();
    if (left > 0) return void setTimeout(exitIfOverdue, Math.min(left, STOP_ALLOWANCE_MS));
    log.error('Stopping took too long; exiting now. Unfinished keys will run again');
    process.exit(1);
  }
  stop.signal.addEventListener('abort', () => {
    stoppedAt = performance.now();
    setTimeout(exitIfOverdue, shutdownGrace + STOP_ALLOWANCE_MS);
  });
  for (const signal of ['SIGTERM', 'SIGINT'] as const) {
    process.on(signal, () => {
      if (!stop.signal.aborted) {
        log.info({ signal }, 'Stopping');
        stop.abort(signal);
      } else if (signal === 'SIGINT' && performance.now() - stoppedAt > DUPLICATE_SIGINT_MS) {
        log.warn('Interrupted again; exiting now. Unfinished keys will run again');
        process.exit(130);
      }
    });
  }

  logUnhandledRejections(log);
  process.on('uncaughtException', (error) => {
    log.fatal(describe(error), 'Exiting after an uncaught exception');
    process.exit(1);
  });
  return stop;
}

/**
 * On a machine with memory to spare, V8 lets garbage grow to several times the live heap, which here is small. The
 * flag waits until the process has started, because V8 rejects code that was cached under other flags, and so would
 * compile Node's own modules afresh.
 */
export function keepHeapSmall(): void {
  setTimeout(() => setFlagsFromString('--heap-growing-percent=25'), START_MS).unref();
}

/** Keeps one function's unhandled rejection from ending the process. Returns a function that stops this. */
export function logUnhandledRejections(log: Logger): () => void {
  const report = (error: unknown): void => log.error(describe(error), 'Unhandled promise rejection');
  process.on('unhandledRejection', report);
  return () => process.off('unhandledRejection', report);
}

export function whenAborted(signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal.aborted) resolve();
    signal.addEventListener('abort', () => resolve());
  });
}

/** Throws the error that the command was stopped with. A signal is no error. */
export function throwIfFailed({ reason }: AbortSignal): void {
  if (reason instanceof Error) throw reason;
}

/** Leaves out an error's other fields, where HTTP libraries keep the request's credentials. */
function describe(error: unknown): object {
  return { error: messageOf(error), stack: error instanceof Error ? error.stack : undefined };
}
