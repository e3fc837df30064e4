// A private redis-server, for tests, `longshore dev` and `longshore run` without a Redis of its own.

import { randomBytes } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createScratchDirectory } from '../os/scratch-directory.ts';
import {
  createSequence,
  freePort,
  retryLostPort,
  type StartOptions,
  startServer,
  type Subprocess,
} from './process.ts';
import { findPrograms } from './programs.ts';

export interface RedisOptions extends StartOptions {
  /** Listen on a loopback port, with a random password. Default: a unix socket in a private directory. */
  tcp?: boolean;
  /** More redis-server arguments, such as `['--maxmemory', '10mb']`. They override the defaults. */
  args?: string[];
}

export interface RedisServer {
  /** `redis://:password@127.0.0.1:port` or `unix:///path/redis.sock`. */
  readonly url: string;
  readonly port?: number;
  readonly password?: string;
  /** Changes with each restart. */
  readonly pid: number;
  readonly directory: string;
  /** Resolves once the server is gone. SIGSTOP and SIGCONT resolve at once. Default: SIGKILL. */
  kill(signal?: NodeJS.Signals): Promise<void>;
  /** Kills the server if it runs, and starts it at the same address: empty, unless `args` persist data. */
  restart(): Promise<void>;
  /** Ends the server and removes its directory. Safe to call again. */
  stop(): Promise<void>;
}

/** Starts a private Redis that neither evicts nor persists. It never outlives this process. */
export async function startRedis(options: RedisOptions = {}): Promise<RedisServer> {
  const programs = await findPrograms(['redis-server'], options.onProgress, options.signal);
  options.onProgress?.('Starting Redis');
  const scratch = await createScratchDirectory(join(tmpdir(), 'longshore-redis-'));
  const directory = scratch.path;
  const socket = join(directory, 'redis.sock');
  const password = options.tcp ? randomBytes(24).toString('hex') : undefined;
  let port: number | undefined;

  async function launch(signal?: AbortSignal): Promise<Subprocess> {
    // The password goes in a file because every local user can read a command line.
    const configFile = join(directory, 'redis.conf');
    const config = [
      ...(port
        ? ['bind 127.0.0.1', `port ${port}`, `requirepass ${password}`]
        : ['port 0', `unixsocket ${JSON.stringify(socket)}`, 'unixsocketperm 700']),
      `dir ${JSON.stringify(directory)}`,
      'maxmemory-policy noeviction',
      'save ""',
      'appendonly no',
    ];
    await writeFile(configFile, `${config.join('\n')}\n`, { mode: 0o600 });
    // Readiness comes from the log: an answer on the port could be from a process that won the race for it.
    const args = [configFile, ...(options.args ?? []), '--loglevel', 'notice'];
    return startServer(
      { program: programs['redis-server'], args, logFile: join(directory, 'redis.log') },
      (log) => /ready to accept connections/i.test(log),
      { signal, onCrash: options.onCrash },
    );
  }

  let server = await retryLostPort(async () => {
    port = options.tcp ? await freePort() : undefined;
    return launch(options.signal);
  }).catch(async (error: unknown) => {
    await scratch.remove();
    throw error;
  });

  const inSequence = createSequence();
  const stopping = new AbortController();
  return {
    url: port ? `redis://:${password}@127.0.0.1:${port}` : `unix://${socket}`,
    port,
    password,
    directory,
    get pid() {
      return server.pid;
    },
    kill: (signal) => server.kill(signal),
    restart: () =>
      inSequence(async () => {
        stopping.signal.throwIfAborted();
        await server.kill();
        server = await retryLostPort(() => launch(stopping.signal));
      }),
    stop() {
      stopping.abort(new Error('Redis was stopped'));
      return inSequence(async () => {
        await server.kill();
        await scratch.remove();
      });
    },
  };
}
