// Starts programs that cannot outlive this process. Node has no PR_SET_PDEATHSIG, so a shell beside the program waits
// for a pipe to close and then kills it.

import { type ChildProcess, spawn } from 'node:child_process';

const KILL_SESSION = [
  'for stat in ${likely:-/proc/[0-9]*/stat}; do',
  'read -r line <"$stat" && set -- ${line##*) } && [ "$4" = $$ ] && [ "$3" != $$ ] && kill -9 "-$3";',
  'done; kill -9 0',
].join(' ');

/**
 * The pipe on standard input closes when the program or this process ends, even by SIGKILL. A subshell waits for that,
 * ignoring the signals that ask the program's group to stop. It kills the program first, which must not mistake the
 * end of its children for their failure. Then it kills the session's other process groups, where /proc shows them, and
 * last its own. `exec` leaves the program with the pid that we know.
 *
 * The shell reads a byte at a time, so grep first narrows the processes down. The killing is a trap, so that it still
 * happens, after a look at every process, when grep cannot be forked.
 */
const TETHER = [
  `exec 3<&0; trap '' HUP INT TERM;`,
  `(read _ <&3; exec 2>/dev/null; kill -9 $$; likely=; trap '${KILL_SESSION}' EXIT;`,
  'likely=$(command -p grep -lF " $$ " /proc/[0-9]*/stat); exit) &',
  'trap - HUP INT TERM;',
].join(' ');
const START = 'exec "$@" </dev/null 3<&-';
const START_ON_CUE = 'read _ <&4 && exec "$@" <&4 3<&- 4<&-';

/**
 * The arguments of `spawn` for a program that ends with this process, and takes all that it started along. Spawn it
 * `detached`, with a pipe for standard input. The shell only passes `command` on, and interprets none of it.
 * With `onCue`, the program starts once a line has come on descriptor 4, and reads the rest as its input.
 */
export function tethered(command: readonly string[], onCue = false): [program: string, args: string[]] {
  return ['/bin/sh', ['-c', `${TETHER} ${onCue ? START_ON_CUE : START}`, 'sh', ...command]];
}

/** Starts a Node.js module with this process's output and an IPC channel. It and its children end with this process. */
export function forkTethered(module: string): ChildProcess {
  return spawn(...tethered([process.execPath, module]), {
    detached: true,
    // The tether uses descriptor 3.
    stdio: ['pipe', 'inherit', 'inherit', 'ignore', 'ipc'],
  });
}
