import { execFile } from 'node:child_process';
import { promisify } from 'node:util';

export interface ProcessEntry {
  pid: number;
  parent: number;
  command: string;
}

/** Every process but the zombies, which linger in a container without an init process. */
async function liveProcesses(): Promise<ProcessEntry[]> {
  const { stdout } = await promisify(execFile)('ps', ['-A', '-ww', '-o', 'pid=,ppid=,stat=,args=']);
  return [...stdout.matchAll(/^\s*(\d+)\s+(\d+)\s+[^Z\s]\S*\s+(.*)$/gm)].map(([, pid, parent, command]) => ({
    pid: Number(pid),
    parent: Number(parent),
    command: command!,
  }));
}

export async function descendantsOf(pid: number): Promise<ProcessEntry[]> {
  const all = await liveProcesses();
  const below = (parent: number): ProcessEntry[] =>
    all.filter((entry) => entry.parent === parent).flatMap((entry) => [entry, ...below(entry.pid)]);
  return below(pid);
}

/** Those of `processes` that still run. */
export async function survivorsOf(processes: ProcessEntry[]): Promise<ProcessEntry[]> {
  return (await liveProcesses()).filter((live) => processes.some(({ pid }) => pid === live.pid));
}

export async function isFrozen(pid: number): Promise<boolean> {
  const { stdout } = await promisify(execFile)('ps', ['-o', 'stat=', '-p', String(pid)]);
  return stdout.trim().startsWith('T');
}
