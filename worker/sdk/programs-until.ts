import type { Programs } from './programs.ts';

/**
 * `exec` and `tempDir` outside a run, for a program of the function's own, such as one that it starts in a pod. `signal`
 * stands for `ctx.signal`. The directories go when the process ends, which it must do by `process.exit`.
 */
export function programsUntil(signal: AbortSignal): Programs {
  return {
    exec: async (...command) => (await import('./exec.ts')).exec(signal, ...command),
    tempDir: async () => (await (await import('./exec.ts')).createTempDir()).path,
  };
}
