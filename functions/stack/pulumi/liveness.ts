// Identifies a process so that a later run can prove that it is gone. An expired lease is no such proof: its worker may
// be frozen or cut off, with Pulumi still running.
import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readdir, readFile, readlink } from 'node:fs/promises';
import { createServer, type Server } from 'node:net';

/** A part is empty if the system does not tell it. */
export interface ProcessIdentity {
  pid: number;
  /** In clock ticks since boot. It tells the process from a later one with its id. */
  startTicks: string;
  /** Digests of the boot and the PID or network namespace. */
  pidSpace: string;
  netSpace: string;
  /** The name of a socket that listens for as long as the run that started the process lasts. */
  beacon: string;
}

export const shortDigest = (text: string): string =>
  createHash('sha256').update(text).digest('hex').slice(0, 16);

async function namespace(kind: 'pid' | 'net'): Promise<string> {
  return Promise.all([
    readFile('/proc/sys/kernel/random/boot_id', 'utf8'),
    readlink(`/proc/self/ns/${kind}`),
  ]).then(
    (parts) => shortDigest(parts.join()),
    () => '',
  );
}

interface Process {
  isDead: boolean;
  session: number;
  startTicks: string;
}

/** Undefined only if there is no such process. */
async function inspect(pid: number | string): Promise<Process | undefined> {
  try {
    const line = await readFile(`/proc/${pid}/stat`, 'utf8');
    const fields = line.slice(line.lastIndexOf(') ') + 2).split(' ');
    return { isDead: /[ZX]/.test(fields[0]!), session: Number(fields[3]), startTicks: fields[19]! };
  } catch (error) {
    if (['ENOENT', 'ESRCH'].includes((error as NodeJS.ErrnoException).code!)) return undefined;
    throw error;
  }
}

/** The kernel frees an abstract socket's name with its process, and all containers of a pod share these names. */
async function listen(beacon: string): Promise<Server> {
  // Releases of Node differ in how they pad a shorter name.
  const server = createServer((socket) => socket.destroy()).listen(
    `\0longshore-stack-${beacon}`.padEnd(108, '-'),
  );
  await once(server.unref(), 'listening');
  return server;
}

/**
 * A socket whose existence shows other containers of the pod that a run goes on. Close it only when the run's programs
 * are gone.
 */
export class Beacon {
  private readonly name = randomBytes(8).toString('hex');
  private server: Promise<Server | undefined> | undefined;

  async describe(pid: number): Promise<ProcessIdentity> {
    this.server ??= listen(this.name).catch(() => undefined);
    const [server, pidSpace, netSpace, itself] = await Promise.all([
      this.server,
      namespace('pid'),
      namespace('net'),
      inspect(pid).catch(() => undefined),
    ]);
    return {
      pid,
      startTicks: itself?.startTicks ?? '',
      pidSpace: itself ? pidSpace : '',
      netSpace: server ? netSpace : '',
      beacon: this.name,
    };
  }

  async close(): Promise<void> {
    (await this.server)?.close();
  }
}

export type Liveness = 'gone' | 'alive' | 'unknown';

export async function livenessOf(identity: ProcessIdentity): Promise<Liveness> {
  try {
    if (identity.pidSpace && identity.pidSpace === (await namespace('pid')))
      return await livenessOfSession(identity);
    if (!identity.netSpace || identity.netSpace !== (await namespace('net'))) return 'unknown';
    (await listen(identity.beacon)).close();
    return 'gone';
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'EADDRINUSE' ? 'alive' : 'unknown';
  }
}

/** The CLI leads a session, which its providers belong to. Its id is not given out again while any of them lives. */
async function livenessOfSession({ pid, startTicks }: ProcessIdentity): Promise<Liveness> {
  const leader = await inspect(pid);
  if (leader && leader.startTicks !== startTicks) return 'gone';
  if (!leader && isHidden(pid)) return 'unknown';
  for (const name of (await readdir('/proc')).filter((entry) => /^\d+$/.test(entry))) {
    const member = await inspect(name);
    if (member?.session === pid && !member.isDead) return 'alive';
  }
  return 'gone';
}

/** /proc can be mounted so that it leaves out other users' processes. */
function isHidden(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code !== 'ESRCH';
  }
}
