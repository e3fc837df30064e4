import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { serverEnv } from '../../infra/sandbox/process.ts';
import { until } from './until.ts';

export const MAIN = fileURLToPath(new URL('../../dist/worker/cli/main.js', import.meta.url));

/** V8's flags for a spawned `longshore`. Only vitest sets them, so that a benchmark measures the real thing. */
export const NODE_FLAGS = process.env.TEST_NODE_FLAGS?.split(' ') ?? [];

export type Env = Record<string, string | undefined>;

/** One parsed log line. */
export type LogLine = { level: string; msg: string } & Record<string, any>;

/** The built `longshore` command as a child process. It inherits none of the variables that configure it. */
export class CliProcess {
  readonly pid: number;
  stdout = '';
  stderr = '';
  /** The exit code, or the name of the fatal signal. The output is complete by then. */
  readonly exited: Promise<number | string>;
  running = true;
  private readonly child;

  /** `program` is an installed `longshore` command to run in place of the checkout's. */
  constructor(args: string[], options: { env?: Env; cwd?: string; program?: string } = {}) {
    const { HOME, TMPDIR, LONGSHORE_CACHE, XDG_CACHE_HOME, KUBEBUILDER_ASSETS } = process.env;
    const env = { ...serverEnv(), HOME, TMPDIR, LONGSHORE_CACHE, XDG_CACHE_HOME, KUBEBUILDER_ASSETS };
    const [program, ...first] = options.program ? [options.program] : [process.execPath, ...NODE_FLAGS, MAIN];
    this.child = spawn(program!, [...first, ...args], {
      cwd: options.cwd,
      // The path keeps a test that gives no kubeconfig away from the developer's own clusters.
      env: { ...env, KUBECONFIG: '/nonexistent/kubeconfig', ...options.env },
      stdio: ['ignore', 'pipe', 'pipe'],
    });
    this.pid = this.child.pid!;
    this.child.stdout.setEncoding('utf8').on('data', (text) => (this.stdout += text));
    this.child.stderr.setEncoding('utf8').on('data', (text) => (this.stderr += text));
    this.exited = new Promise((resolve) => {
      this.child.once('close', (code, signal) => {
        this.running = false;
        resolve(code ?? signal!);
      });
    });
  }

  get logs(): LogLine[] {
    const completeLines = this.stderr.split('\n').slice(0, -1);
    return completeLines.filter((line) => line.startsWith('{')).map((line) => JSON.parse(line));
  }

  signal(signal: NodeJS.Signals): void {
    this.child.kill(signal);
  }

  stop(signal: NodeJS.Signals = 'SIGTERM'): Promise<number | string> {
    this.signal(signal);
    return this.exited;
  }

  /** Requests a path from the process's listener, once that has logged its address. */
  async fetch(path: string, init?: RequestInit): Promise<Response> {
    return fetch((await this.address()) + path, init);
  }

  private async address(): Promise<string> {
    const address = () => this.logs.find((line) => line.msg === 'Listening')?.url;
    await until(() => assert.ok(address() ?? !this.running, `longshore is not listening:\n${this.stderr}`));
    if (!this.running) throw new Error(`longshore has exited:\n${this.stderr}`);
    return address();
  }

  /** The reason that /readyz gives, or undefined once it answers 200. */
  async unready(): Promise<string | undefined> {
    const response = await this.fetch('/readyz');
    const reason = await response.text();
    return response.ok ? undefined : reason;
  }

  async ready(): Promise<void> {
    await this.address();
    await until(async () => assert.equal(await this.unready(), undefined));
  }
}

/** Runs a command to its end. */
export async function runCli(args: string[], options?: { env?: Env; cwd?: string }) {
  const child = new CliProcess(args, options);
  const code = await child.exited;
  return { code, stdout: child.stdout, stderr: child.stderr, logs: child.logs };
}
