// Runs the sandbox's programs: each on a free port, with a log file, and never for longer than this process.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, fstatSync, openSync, readFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { basename } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { tethered } from '../os/tether.ts';
import { onAbort } from '../primitives/waiting.ts';

const ATTEMPTS = 5;

/** A loopback port that was free a moment ago. */
export async function freePort(): Promise<number> {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}

/** Calls `start` again when another process took its port between `freePort` and the program's own bind. */
export async function retryLostPort<T>(start: () => Promise<T>): Promise<T> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await start();
    } catch (error) {
      if (attempt === ATTEMPTS || !/address (already )?in use/i.test(String(error))) throw error;
    }
  }
}

/** Returns a function that runs steps one after another, so that a stop never overlaps a restart. */
export function createSequence(): <T>(step: () => Promise<T>) => Promise<T> {
  let previous: Promise<unknown> = Promise.resolve();
  return (step) => {
    const result = previous.then(step);
    previous = result.catch(() => undefined);
    return result;
  };
}

/** What every sandbox server accepts when it starts. */
export interface StartOptions {
  /** Receives one line for each step that takes noticeable time. */
  onProgress?: (line: string) => void;
  /** Cancels start-up and removes what was started. It has no effect on a server that is ready. */
  signal?: AbortSignal;
  /** Called when a program that was ready exits without being asked to. */
  onCrash?: (error: Error) => void;
}

export interface CommandLine {
  program: string;
  args: string[];
  /** Standard output and error are appended here. */
  logFile: string;
  /** Default: `serverEnv()`. */
  env?: NodeJS.ProcessEnv;
}

export interface Subprocess {
  pid: number;
  /** Resolves once the program is gone. SIGSTOP and SIGCONT resolve at once. Default: SIGKILL. */
  kill(signal?: NodeJS.Signals): Promise<void>;
}

interface TetheredProcess extends Subprocess {
  /** The exit code, or the name of the fatal signal. */
  exited: Promise<number | string>;
  wasKilled(): boolean;
  readLog(): string;
  failure(what: string): Error;
}

const READY_TIMEOUT_SECONDS = 90;
const POLL_INTERVAL_MS = 25;
const LOG_TAIL_LINES = 15;

/** PATH and the tuning of Go's runtime alone, so that the user's proxy, ETCD_* and KUBE* settings have no effect. */
export function serverEnv(): NodeJS.ProcessEnv {
  const { PATH, GOGC, GOMAXPROCS } = process.env;
  return { PATH, GOGC, GOMAXPROCS };
}

/** Starts a long-running program and resolves once `isReady` holds. On failure the program is gone. */
export async function startServer(
  command: CommandLine,
  isReady: (log: string) => boolean | Promise<boolean>,
  { signal, onCrash }: StartOptions,
): Promise<Subprocess> {
  signal?.throwIfAborted();
  const server = spawnTethered(command);
  const deadline = performance.now() + READY_TIMEOUT_SECONDS * 1000;
  try {
    while (!(await isReady(server.readLog()))) {
      const status = await Promise.race([server.exited, delay(POLL_INTERVAL_MS)]);
      signal?.throwIfAborted();
      if (status !== undefined) throw server.failure(`exited (${status}) before it was ready`);
      if (performance.now() > deadline) throw server.failure(`was not ready in ${READY_TIMEOUT_SECONDS} s`);
    }
  } catch (error) {
    await server.kill();
    throw error;
  }
  void server.exited.then((status) => {
    if (!server.wasKilled()) onCrash?.(server.failure(`exited (${status})`));
  });
  return server;
}

/** Runs a program to its end, and rejects with the tail of its log unless it succeeds. */
export async function runToCompletion(command: CommandLine, signal?: AbortSignal): Promise<void> {
  signal?.throwIfAborted();
  const child = spawnTethered(command);
  const status = await child.exited.finally(onAbort(signal, () => void child.kill()));
  signal?.throwIfAborted();
  if (status !== 0) throw child.failure(`failed (${status})`);
}

function spawnTethered({ program, args, logFile, env }: CommandLine): TetheredProcess {
  const log = openSync(logFile, 'a', 0o600);
  const logStart = fstatSync(log).size;
  // In a process group of its own the program misses Ctrl-C, so it still serves while its clients shut down.
  const child = spawn(...tethered([program, ...args]), {
    detached: true,
    stdio: ['pipe', log, log],
    env: env ?? serverEnv(),
  });
  closeSync(log);

  const exited = new Promise<number | string>((resolve) => {
    child.once('exit', (code, signal) => resolve(code ?? String(signal)));
    child.on('error', (error) => resolve(error.message));
  });
  let wasKilled = false;
  const readLog = (): string => {
    try {
      return readFileSync(logFile).toString('utf8', logStart);
    } catch (error) {
      return `(no log: ${String(error)})`;
    }
  };

  return {
    pid: child.pid ?? Number.NaN,
    exited,
    readLog,
    wasKilled: () => wasKilled,
    failure(what) {
      const tail = readLog().trimEnd().split('\n').slice(-LOG_TAIL_LINES).join('\n');
      return new Error(`${basename(program)} ${what}. Its log ends:\n${tail}`);
    },
    async kill(signal = 'SIGKILL') {
      child.kill(signal);
      if (signal === 'SIGSTOP' || signal === 'SIGCONT') return;
      wasKilled = true;
      await exited;
    },
  };
}
