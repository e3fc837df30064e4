// The program that loads a bundle on trial, so that a bad one ends this process and not the one that started it. It
// reads a `BundleScript` from its input, and writes a `Verdict` to descriptor 3, both as JSON.
//
// The script runs in a second thread, and the first watches its time and memory. So a trial ends even if its parent has
// died, and memory outside the heap counts too.
import { writeSync } from 'node:fs';
import { json } from 'node:stream/consumers';
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads';
import { messageOf } from '../../../infra/telemetry/message.ts';
import type { BundleScript } from './evaluate.ts';

/** The process that loads it afterwards runs nothing else meanwhile. */
const MOST_CPU_MS = 1000;
const DEADLINE_MS = 5000;
const MOST_MIB = 128;
/** The timers that the script starts as it loads are given this long to go wrong. */
const SETTLE_MS = 1000;
const WATCH_MS = 10;

export interface Verdict {
  error?: string;
}

function end(verdict: Verdict): void {
  writeSync(3, JSON.stringify(verdict));
  // An exit would wait for a thread that is blocked in a system call.
  process.kill(process.pid, 'SIGKILL');
}

function watchLimits(): void {
  const [startedAt, cpu, rss] = [performance.now(), process.cpuUsage(), process.memoryUsage.rss()];
  setInterval(() => {
    if (process.memoryUsage.rss() - rss > MOST_MIB * 2 ** 20)
      end({ error: `it takes over ${MOST_MIB} MiB of memory as it loads` });
    if (process.cpuUsage(cpu).user > MOST_CPU_MS * 1000)
      end({ error: `it computes for over ${MOST_CPU_MS / 1000} s as it loads` });
    if (performance.now() - startedAt > DEADLINE_MS)
      end({ error: `it has not loaded after ${DEADLINE_MS / 1000} s` });
  }, WATCH_MS);
}

async function supervise(): Promise<void> {
  new Worker(process.argv[1]!, { workerData: await json(process.stdin) })
    .on('message', (step) => (step === 'loading' ? watchLimits() : end({})))
    .on('error', (error) => end({ error: `it throws as it loads: ${messageOf(error)}` }))
    .on('exit', () => end({ error: 'it exits, or waits for nothing, as it loads' }));
}

async function load(bundle: BundleScript): Promise<void> {
  const { evaluate, importsOf, ScriptTimers } = await import('./evaluate.ts');
  const imports = await importsOf(bundle);
  parentPort!.postMessage('loading');
  const timers = new ScriptTimers((error) => {
    throw error;
  });
  await evaluate(bundle, imports, timers);
  const pass = (): void => parentPort!.postMessage('passed');
  setTimeout(pass, SETTLE_MS).unref();
  process.once('beforeExit', pass);
}

await (isMainThread ? supervise() : load(workerData as BundleScript));
