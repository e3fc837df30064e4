// A host is a set of network, mount, PID and cgroup namespaces, in which daemons such as dockerd and the kubelet can
// run as root and change nothing of the machine. It has no link to the outside, and ends with this process.
import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { openSync, readFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';
import { promisify } from 'node:util';
import { createScratchDirectory, type ScratchDirectory } from '../../../infra/os/scratch-directory.ts';
import { startServer, type Subprocess } from '../../../infra/sandbox/process.ts';

const SCRIPT = join(import.meta.dirname, 'host.sh');
const LOG_TAIL_LINES = 10;
const PATIENCE_MS = 180_000;
const POLL_MS = 500;

export interface RunOptions {
  input?: string;
  cwd?: string;
  env?: NodeJS.ProcessEnv;
}

export class Host {
  private readonly daemons = new Map<string, ChildProcess>();

  private constructor(
    private readonly scratch: ScratchDirectory,
    private readonly keeper: ChildProcess,
    /** Every command gets these variables, and no others. */
    readonly env: NodeJS.ProcessEnv,
  ) {}

  /** `programs` are the variables by which its programs are found. */
  static async start(programs: NodeJS.ProcessEnv): Promise<Host> {
    const scratch = await createScratchDirectory(join(tmpdir(), 'longshore-host-'));
    const env = { ...programs, HOME: scratch.path, GOGC: '200' };
    const keeper = spawn(SCRIPT, ['up', scratch.path], { detached: true, env });
    const errors = text(keeper.stderr);
    const isUp = await Promise.race([once(keeper.stdout, 'data'), once(keeper, 'exit').then(() => false)]);
    if (!isUp) throw new Error(`This machine cannot make the namespaces and cgroups: ${await errors}`);
    return new Host(scratch, keeper, env);
  }

  /** A path that the test and the host share. */
  path(name: string): string {
    return join(this.scratch.path, name);
  }

  /** Anything but a string is written as JSON. Resolves to the path. */
  async write(name: string, content: unknown): Promise<string> {
    await writeFile(this.path(name), typeof content === 'string' ? content : JSON.stringify(content));
    return this.path(name);
  }

  /** Resolves to the standard output. If the command fails, the error has all of its output. */
  async run(command: string[], { input, cwd, env }: RunOptions = {}): Promise<string> {
    const options = { cwd, env: { ...this.env, ...env }, maxBuffer: 2 ** 26 };
    const running = promisify(execFile)(SCRIPT, ['exec', this.scratch.path, ...command], options);
    running.child.stdin!.on('error', () => {}).end(input);
    const { stdout } = await running.catch((error) => {
      throw new Error(
        `${command.join(' ')} failed:\n${error.stdout.slice(-4000)}${error.stderr.slice(-4000)}`,
      );
    });
    return stdout.trim();
  }

  /** It runs until the host stops. */
  startDaemon(program: string, ...args: string[]): void {
    const name = basename(program);
    const log = openSync(this.path(`${name}.log`), 'a');
    const command = ['exec', this.scratch.path, program, ...args];
    this.daemons.set(name, spawn(SCRIPT, command, { env: this.env, stdio: ['ignore', log, log] }));
  }

  /** Repeats a command until it succeeds. If a daemon ends first or time runs out, it throws with the daemons' logs. */
  async waitFor(...command: string[]): Promise<void> {
    const deadline = performance.now() + PATIENCE_MS;
    while ((await this.run(command).catch(() => undefined)) === undefined) {
      const ended = [...this.daemons].filter(([, { exitCode }]) => exitCode !== null).map(([name]) => name);
      if (ended.length > 0 || performance.now() > deadline) {
        const logs = (ended.length > 0 ? ended : [...this.daemons.keys()]).map((name) => this.logOf(name));
        throw new Error(`Gave up on ${command.join(' ')}\n${logs.join('\n')}`);
      }
      await delay(POLL_MS);
    }
  }

  /** Lets the host fetch packages, through the sockets of an ordinary process. Only the builder of images does that. */
  connect(): Promise<Subprocess> {
    const pid = readFileSync(this.path('pid'), 'utf8').trim();
    const args = ['--configure', '--disable-host-loopback', '--mtu=65520', pid, 'outside'];
    const command = { program: 'slirp4netns', args, logFile: this.path('link.log'), env: this.env };
    return startServer(command, (log) => log.includes('received tapfd'), {});
  }

  /** Resolves once its processes, cgroups and files are gone. */
  async stop(): Promise<void> {
    const exited = once(this.keeper, 'exit');
    this.keeper.stdin!.end();
    await exited;
    await this.scratch.remove();
  }

  private logOf(daemon: string): string {
    const lines = readFileSync(this.path(`${daemon}.log`), 'utf8').split('\n');
    return [`The log of ${daemon} ends:`, ...lines.slice(-LOG_TAIL_LINES)].join('\n');
  }
}
