// Loads and runs the store's Lua. The script `workqueue/sweep` is the file workqueue/lua/sweep.lua. What scripts share
// is in lua/, and a line `--- @include scheduler` asks for lua/scheduler.lua.
//
// Redis gets the constants, the prelude, each included file once, and then the script. So an included file cannot see
// the script's variables. `npm run lint` checks each script in that form.
import { readFileSync } from 'node:fs';
import { RedisUnreachableError, throwUnreachable } from '../../infra/redis/outage-log.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { fileOf } from '../model/release.ts';
import * as constants from './constants.ts';
import type { Keyspace } from './keyspace.ts';

/** Keeps each script short, since Redis runs one at a time. */
const MAX_BATCH = 64;

/** What the caller was doing rested on an epoch, an assignment or a checkpoint that is no longer the one in Redis. */
export class SupersededError extends Error {
  override readonly name = 'SupersededError';
}

/** Whether a problem is data of another layout. Waiting does not fix that, and the text names no key. */
export function isLayoutRefusal(problem: string | undefined): boolean {
  return problem?.includes(constants.OTHER_LAYOUT) ?? false;
}

/** Whether Redis refused a write because it has reached its `maxmemory`. */
export function isOutOfMemory(error: unknown): boolean {
  return error instanceof Error && error.message.includes('OOM command not allowed');
}

/** Words a failure of Redis as a reason not to be ready. A refusal is logged once, and the connection logs outages. */
export function redisProblem(error: unknown, previous: string | undefined, log: Logger): string {
  if (error instanceof RedisUnreachableError) return error.message;
  const problem = `Redis: ${messageOf(error)}`;
  if (problem !== previous && error instanceof Error && error.name === 'ReplyError') log.error(problem);
  return problem;
}

/** The texts that make up the program of a Lua file, in order, by their paths from this folder. */
export function sourcesOf(path: string): Map<string, string> {
  const locals = Object.entries(constants).map(
    ([name, value]) => `local ${name} = ${JSON.stringify(value)}\n`,
  );
  const sources = new Map([['constants.ts', locals.join('')]]);
  function add(file: string): void {
    if (sources.has(file)) return;
    const text = readFileSync(fileOf(`worker/store/${file}`), 'utf8');
    for (const [, name] of text.matchAll(/^--- @include (\S+)/gm)) add(`lua/${name}.lua`);
    sources.set(file, text);
  }
  add('lua/prelude.lua');
  add(path);
  return sources;
}

/** Runs in one keyspace. Array arguments are flattened. */
type Script<Reply> = (keyspace: Keyspace, ...args: (string | number | string[])[]) => Promise<Reply>;

/** Declares a script. Its files are read on its first use, so a role loads only the scripts that it runs. */
export function script<Reply = null>(name: `${string}/${string}`): Script<Reply> {
  const command = `longshore:${name}`;
  let lua: string | undefined;
  return async ({ redis, base }, ...args) => {
    const commands = redis as unknown as Record<string, (...args: unknown[]) => Promise<Reply>>;
    if (!commands[command]) {
      lua ??= [...sourcesOf(`${name.replace('/', '/lua/')}.lua`).values()].join('');
      redis.defineCommand(command, { numberOfKeys: 1, lua });
    }
    try {
      return await commands[command]!(`${base}meta`, ...args);
    } catch (error) {
      const { message } = error as Error;
      const { SUPERSEDED } = constants;
      if (message.startsWith(SUPERSEDED)) throw new SupersededError(message.slice(SUPERSEDED.length));
      return throwUnreachable(error);
    }
  };
}

/**
 * Sends the calls of one turn of the event loop as one script, because a round trip costs both sides more than the
 * work in it. Each caller gets the reply at its own place among the calls.
 */
export function batched<Call, Reply>(
  send: (calls: Call[]) => Promise<Reply[]>,
): (call: Call) => Promise<Reply> {
  let open: { calls: Call[]; replies: Promise<Reply[]> } | undefined;
  return async (call) => {
    if (!open) {
      const calls: Call[] = [];
      const replies = new Promise(setImmediate).then(() => {
        if (open?.calls === calls) open = undefined;
        return send(calls);
      });
      open = { calls, replies };
    }
    const { calls, replies } = open;
    const place = calls.push(call) - 1;
    if (calls.length === MAX_BATCH) open = undefined;
    return (await replies)[place]!;
  };
}

/** The fields and values of a flat reply, such as that of HGETALL. */
export function pairs(flat: string[]): [string, string][] {
  return Array.from({ length: flat.length / 2 }, (_, i) => [flat[2 * i]!, flat[2 * i + 1]!]);
}
