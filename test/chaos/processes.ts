import assert from 'node:assert/strict';
import { type ChildProcess, spawn } from 'node:child_process';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { basename } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import type { Env } from '../support/cli-process.ts';
import type { TcpProxy } from '../support/tcp-proxy.ts';
import { until } from '../support/until.ts';
import type { Finding } from './checker/rules.ts';

/** The exit code of a worker that meets a Tally with the mishap `kill`. */
const KILLED_BY_TALLY = 86;
/** A drain fails if Redis or the hub is away until its deadline. */
const DRAIN_GIVES_UP = /Cannot drain without|The fleet is not known/;
const RESTART_MS = 200;
const START_MS = 120_000;

const alive = new Set<ChildProcess>();
process.on('exit', () => alive.forEach((child) => child.kill('SIGKILL')));

/** One `longshore` process, which logs to a file so that a stopped or busy reader cannot hold it up. */
export class Longshore {
  readonly pid: number;
  /** Resolves with a finding if the process ended in a way that nobody asked for. */
  readonly exited: Promise<Finding | undefined>;
  running = true;
  private readonly child: ChildProcess;
  private readonly logFile: string;
  private readonly allowedEnds = new Set<number | string>([KILLED_BY_TALLY]);
  private readonly isAgent: boolean;
  private url: string | undefined;

  constructor(args: string[], env: Env, logFile: string) {
    const log = openSync(logFile, 'a');
    // In a session of its own, as in a pod, it gets no signal from the terminal and shares no CPU quota with the rest.
    this.child = spawn(process.execPath, args, { env, detached: true, stdio: ['ignore', log, log] });
    closeSync(log);
    alive.add(this.child);
    this.pid = this.child.pid!;
    this.logFile = logFile;
    this.isAgent = args.includes('agent');
    const isDrain = args.includes('--drain');
    if (isDrain) this.allowedEnds.add(0);
    this.exited = new Promise((resolve) => {
      this.child.once('exit', (code, signal) => {
        this.running = false;
        alive.delete(this.child);
        const lastLine = this.log().trimEnd().split('\n').at(-1)!;
        const isDocumented =
          this.allowedEnds.has(code ?? signal!) || (isDrain && DRAIN_GIVES_UP.test(lastLine));
        const detail = `${basename(logFile)} ended with ${code ?? signal}: ${lastLine}`;
        resolve(isDocumented ? undefined : { rule: 'exit', detail });
      });
    });
  }

  signal(signal: 'SIGSTOP' | 'SIGCONT'): void {
    this.child.kill(signal);
  }

  async kill(): Promise<void> {
    this.allowedEnds.add('SIGKILL');
    this.child.kill('SIGKILL');
    await this.exited;
  }

  async terminate(): Promise<void> {
    await this.listening();
    this.allowedEnds.add(0);
    this.child.kill('SIGTERM');
    await this.exited;
  }

  /** Also resolves if the process has ended, and once an agent, which has no listener, has started. */
  async listening(): Promise<void> {
    await until(() => {
      this.url ??= /"url":"([^"]+)".*"msg":"Listening"/.exec(this.log())?.[1];
      const isUp = this.isAgent ? this.log().includes('"msg":"Starting"') : this.url !== undefined;
      assert.ok(isUp || !this.running, `${this.logFile} does not say Listening`);
    }, START_MS);
  }

  /** How many an agent has, by its log. */
  tunnels(): number {
    const counts = this.log().match(/(?<="tunnels":)\d+/g);
    return Number(counts?.at(-1) ?? 0);
  }

  /** The body of a 200 from the process's listener. */
  async get(path: string): Promise<string> {
    await this.listening();
    const response = await fetch(this.url + path, { signal: AbortSignal.timeout(10_000) });
    const body = await response.text();
    assert.ok(response.ok, `${path} of ${basename(this.logFile)} says: ${body}`);
    return body;
  }

  async ready(): Promise<void> {
    await until(() => this.get('/readyz'), START_MS);
  }

  /** The sum of the series whose lines match. */
  async metric(series: RegExp): Promise<number> {
    const lines = (await this.get('/metrics')).split('\n').filter((line) => series.test(line));
    return lines.reduce((sum, line) => sum + (line.startsWith('#') ? 0 : Number(line.split(' ').at(-1))), 0);
  }

  private log(): string {
    return readFileSync(this.logFile, 'utf8');
  }
}

export interface ReplicaSetup {
  name: string;
  /** Node's flags, and the script. */
  program: string[];
  /** The command and its flags, for the next process. */
  args(): string[];
  env: Env;
  logDirectory: string;
  /** Its own ways to the API server and, with a single Redis, to that. */
  apiProxy: TcpProxy;
  redisProxy?: TcpProxy;
  report(finding: Finding): void;
}

/** Keeps one process running, as a kubelet would. */
export class Replica {
  readonly setup: ReplicaSetup;
  current!: Longshore;
  private readonly processes = new Set<Longshore>();
  private started = 0;
  private state: 'up' | 'down' | 'closed' = 'down';

  constructor(setup: ReplicaSetup) {
    this.setup = setup;
  }

  /** Starts a process of the latest release, which is restarted whenever it ends. An earlier one is left running. */
  start(): void {
    const started = this.spawn();
    [this.current, this.state] = [started, 'up'];
    void started.exited.then(async () => {
      await delay(RESTART_MS);
      if (this.state === 'up' && this.current === started) this.start();
    });
  }

  /** Ends the process, and starts no other until `start`. */
  async stop(how: 'kill' | 'terminate'): Promise<void> {
    if (this.state === 'up') this.state = 'down';
    await this.current[how]();
  }

  /** One step of a rolling update. `isUp` says when the new process may replace the old. */
  async roll(isUp: 'listening' | 'ready'): Promise<void> {
    const old = this.current;
    this.start();
    await this.current[isUp]();
    await old.terminate();
  }

  spawn(...flags: string[]): Longshore {
    const { name, program, env, logDirectory, report } = this.setup;
    assert.notEqual(this.state, 'closed');
    const args = [...program, ...this.setup.args(), ...flags];
    const started = new Longshore(args, env, `${logDirectory}/${name}.${++this.started}.log`);
    this.processes.add(started);
    void started.exited.then((finding) => {
      this.processes.delete(started);
      if (finding) report(finding);
    });
    return started;
  }

  async close(): Promise<void> {
    this.state = 'closed';
    await Promise.all([...this.processes].map((one) => one.kill()));
  }
}
