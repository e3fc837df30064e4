// `ctx.exec` and `ctx.tempDir`. Neither a program, with all that it starts, nor a directory outlives its run. Most
// functions use neither, so this module is loaded on first use.
import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { once } from 'node:events';
import { statSync } from 'node:fs';
import { lstat, readdir, rm, utimes } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join, resolve } from 'node:path';
import type { Writable } from 'node:stream';
import { z } from 'zod';
import { executablesIn, isExecutable } from '../../infra/os/executables.ts';
import { createScratchDirectory } from '../../infra/os/scratch-directory.ts';
import { tethered } from '../../infra/os/tether.ts';
import { allowWindDown } from '../../infra/os/wind-down.ts';
import { onAbort, settlesWithin, type Signal } from '../../infra/primitives/waiting.ts';
import { ExecError } from './errors.ts';
import type { ExecOptions, ExecResult } from './programs.ts';

const STDERR_BYTES = 64 * 1024;
/** A child that calls `setsid` is not killed with its process group, and may keep the pipes open for ever. */
const DRAIN_MS = 2000;
const SYSTEM_PATH = '/usr/bin:/bin';
const TEMP_PREFIX = 'longshore-run-';
/** A directory in use is touched this often, so that an abandoned one can be told by its age. */
const TOUCH_MS = 60_000;
const ABANDONED_MS = 10 * TOUCH_MS;

const text = z.string().refine((value) => !value.includes('\0'), 'must not contain a NUL');
const milliseconds = z.number().max(2 ** 31 - 1);

/** Its messages quote no value, since one may be a secret. */
const ExecCommand = z.strictObject({
  program: text.min(1),
  args: z.array(text),
  env: z.record(z.string().regex(/^[A-Za-z_]\w*$/), text.optional()).default({}),
  cwd: text.optional(),
  stdin: z.string().optional(),
  beforeStart: z
    .custom<NonNullable<ExecOptions['beforeStart']>>(
      (value) => typeof value === 'function',
      'must be a function',
    )
    .optional(),
  timeout: milliseconds.positive().optional(),
  signal: z.instanceof(AbortSignal).optional(),
  // Node cannot make a string of much more than twice this.
  maxOutput: z
    .int()
    .min(0)
    .max(256 * 2 ** 20)
    .default(16 * 2 ** 20),
  lowPriority: z.boolean().default(false),
  stopSignal: z.enum(['SIGTERM', 'SIGINT']).default('SIGTERM'),
  killAfter: milliseconds.min(0).default(1000),
});
type ExecCommand = z.output<typeof ExecCommand>;

function locate(program: string, searchPath: string | undefined): string {
  const isPath = program.includes('/');
  const [found] = isPath ? [resolve(program)].filter(isExecutable) : executablesIn(searchPath, program);
  if (found) return found;
  throw new ExecError(
    'NotFound',
    `${JSON.stringify(program)} is not an executable file${isPath ? '' : ' in PATH'}`,
  );
}

/** Settles only once the program and all that it started are gone. */
export async function exec(
  signal: Signal,
  program: string,
  args: readonly string[] = [],
  options: ExecOptions = {},
): Promise<ExecResult> {
  const parsed = ExecCommand.safeParse({ ...options, program, args });
  if (!parsed.success) {
    const [{ path, message }] = parsed.error.issues as [z.core.$ZodIssue];
    throw new TypeError(`ctx.exec: ${path.join('.') || 'options'}: ${message}`);
  }
  const { cwd } = parsed.data;
  if (cwd !== undefined && !statSync(cwd, { throwIfNoEntry: false })?.isDirectory()) {
    throw new ExecError('NotFound', `${JSON.stringify(cwd)} is not a directory`);
  }
  signal.throwIfAborted();
  parsed.data.signal?.throwIfAborted();
  return run(parsed.data, signal);
}

async function run(command: ExecCommand, signal: Signal): Promise<ExecResult> {
  const { program, args, cwd, timeout, maxOutput, lowPriority, stopSignal, killAfter } = command;
  const env = { PATH: process.env.PATH, ...command.env };
  // The priority is set by `nice`, since setting it after the start could miss the program's first threads.
  const nice = lowPriority ? [locate('nice', `${SYSTEM_PATH}:${process.env.PATH}`), '-n', '15'] : [];
  const waitsForInput = command.stdin !== undefined || command.beforeStart !== undefined;
  const child = spawn(...tethered([...nice, locate(program, env.PATH), ...args], waitsForInput), {
    detached: true,
    cwd,
    env,
    stdio: ['pipe', 'pipe', 'pipe', 'ignore', waitsForInput ? 'pipe' : 'ignore'],
  }) as ChildProcessWithoutNullStreams;
  if (child.pid === undefined) throw (await once(child, 'error'))[0];
  const group = -child.pid;
  const closed = new Promise((done) => child.once('close', done));
  // A program need not read its input.
  const input = (child.stdio[4] as Writable | null)?.on('error', () => {});

  const stdout: Buffer[] = [];
  let [stdoutBytes, stderr] = [0, Buffer.alloc(0)];
  let stopped: (() => unknown) | undefined;
  let killer: NodeJS.Timeout | undefined;
  let endWindDown: (() => void) | undefined;
  function stop(why: () => unknown): void {
    if (stopped) return;
    stopped = why;
    if (!input?.writableEnded) input?.destroy();
    if (child.exitCode !== null || child.signalCode !== null) return;
    try {
      process.kill(group, stopSignal);
    } catch {
      // It has just ended.
    }
    // With the program gone, the tether kills the rest.
    killer = setTimeout(() => child.kill('SIGKILL'), killAfter);
    endWindDown = allowWindDown(killAfter);
  }
  const stopAtLimit = (reason: ExecError['reason'], what: string): void =>
    stop(() => new ExecError(reason, `${basename(program)} ${what}`, stderr.toString()));

  child.stdout.on('data', (chunk: Buffer) => {
    stdoutBytes += chunk.length;
    if (stdoutBytes <= maxOutput) stdout.push(chunk);
    else stopAtLimit('OutputTooLarge', `wrote more than ${maxOutput} bytes`);
  });
  child.stderr.on(
    'data',
    (chunk: Buffer) => (stderr = Buffer.concat([stderr, chunk]).subarray(-STDERR_BYTES)),
  );
  const listeners = [signal, command.signal].map((each) => onAbort(each, (reason) => stop(() => reason)));
  const timer = timeout && setTimeout(stopAtLimit, timeout, 'Timeout', `timed out after ${timeout / 1000} s`);
  if (input) {
    Promise.resolve(child.pid)
      .then(command.beforeStart)
      .then(
        () => input.end(`\n${command.stdin ?? ''}`),
        (error: unknown) => stop(() => error),
      );
  }

  const status = await new Promise<ExecResult['status']>((done) =>
    child.once('exit', (code, name) => done(code ?? name!)),
  );
  clearTimeout(timer);
  clearTimeout(killer);
  endWindDown?.();
  input?.destroy();
  for (const stopListening of listeners) stopListening();
  // The second wait reads what is in the pipes, should a blocked event loop have used up the first.
  if (!(await settlesWithin(closed, DRAIN_MS))) await settlesWithin(closed, 100);
  child.stdout.destroy();
  child.stderr.destroy();
  if (stopped) throw stopped();
  return { status, stdout: Buffer.concat(stdout).toString(), stderr: stderr.toString() };
}

export interface TempDir {
  path: string;
  remove(): Promise<void>;
}

let sweptAt = -Infinity;

/** When a whole container is killed, no process is left to remove its directories, and its volume may outlive it. */
async function removeAbandoned(): Promise<void> {
  const names = (await readdir(tmpdir())).filter((name) => name.startsWith(TEMP_PREFIX));
  await Promise.allSettled(
    names.map(async (name) => {
      const path = join(tmpdir(), name);
      const { uid, mtimeMs } = await lstat(path);
      if (uid === process.getuid?.() && Date.now() - mtimeMs > ABANDONED_MS)
        await rm(path, { recursive: true });
    }),
  );
}

export async function createTempDir(): Promise<TempDir> {
  if (performance.now() - sweptAt > TOUCH_MS) {
    sweptAt = performance.now();
    await removeAbandoned().catch(() => {});
  }
  const directory = await createScratchDirectory(join(tmpdir(), TEMP_PREFIX));
  const touch = (): void => void utimes(directory.path, new Date(), new Date()).catch(() => {});
  const timer = setInterval(touch, TOUCH_MS);
  return {
    path: directory.path,
    async remove() {
      clearInterval(timer);
      await directory.remove().finally(() => directory.keep());
    },
  };
}
