import { stripVTControlCharacters } from 'node:util';
import { ExecError, type ExecResult } from 'longshore';
import { type Claims, parseLocks } from './claims.ts';
import { failed } from './early-exit.ts';
import type { PulumiSettings } from './settings.ts';
import type { EngineContext } from './types.ts';

/**
 * The commands that store a claim first. `cancel` takes no lock, but the write proves that this run still has its
 * lease.
 */
const LOCKING = /^(up|refresh|destroy|cancel|stack (init|rm))( |$)/;
const MAX_OUTPUT_BYTES = 256 * 2 ** 20;
/** What follows the diagnostics. The offer of Pulumi Cloud's assistant has a link that differs each time. */
const NOISE = /^(@ |Outputs:|Resources:|Duration:| {4}\[Pulumi (Copilot|Neo)\])/;

/** A command that did not succeed. Its output may hold secrets, so the message has none of it. */
export class CommandFailure extends Error {
  override readonly name = 'CommandFailure';
  readonly result: ExecResult;

  constructor(command: string, result: ExecResult) {
    super(
      `pulumi ${command} ${typeof result.status === 'number' ? 'failed' : `was ended by ${result.status}`}`,
    );
    this.result = result;
  }

  /** Only the CLI writes to standard error. What a program prints goes to standard output. */
  private says(pattern: RegExp): boolean {
    return pattern.test(this.result.stderr);
  }

  get isConflict(): boolean {
    return this.says(
      /the stack is currently locked by|\[409\] Conflict: Another update is currently in progress/,
    );
  }

  get isStackAbsent(): boolean {
    return this.says(/^error: no stack named .* found/m);
  }

  get isStackPresent(): boolean {
    return this.says(/^error: .*stack .* already exists/m);
  }

  get isSourceAtFault(): boolean {
    return this.message.startsWith('pulumi install') || this.says(/^error: validating stack config/m);
  }

  /** The parts of the output that tell why, without progress and timings, which differ each time. */
  get explanation(): string {
    const { stdout, stderr } = this.result;
    const lines = stripVTControlCharacters(stdout).split('\n');
    const start = lines.indexOf('Diagnostics:');
    const rest = start < 0 ? [] : lines.slice(start + 1);
    const end = rest.findIndex((line) => NOISE.test(line));
    const diagnostics = (end < 0 ? rest : rest.slice(0, end)).join('\n');
    const isInstall = this.message.startsWith('pulumi install');
    return [isInstall ? lines.slice(-20).join('\n') : diagnostics, stripVTControlCharacters(stderr)]
      .map((part) => part.trim())
      .filter(Boolean)
      .join('\n');
  }
}

export interface CliSetup {
  ctx: EngineContext;
  settings: PulumiSettings;
  directory: string;
  env: Record<string, string>;
  claims: Claims;
  /** Milliseconds for all commands together. */
  timeout: number | undefined;
  /** Undefined for a service, whose locks name no process. */
  saveClaims: ((claims: string) => Promise<void>) | undefined;
}

export type Cli = (args: string[], stdin?: string) => Promise<ExecResult>;

export type Flags = Record<string, string | number | boolean | string[] | undefined>;

/** Each value is joined to its flag, so that none can be read as another flag. Empty ones are left out. */
export function flags(values: Flags): string[] {
  return Object.entries(values).flatMap(([name, value]) =>
    [value]
      .flat()
      .filter(Boolean)
      .map((each) => (each === true ? `--${name}` : `--${name}=${each}`)),
  );
}

/** Every command goes through here. */
export function openCli({ ctx, settings, directory, env, claims, saveClaims, timeout }: CliSetup): Cli {
  const deadline = timeout === undefined ? undefined : performance.now() + timeout;
  return async (args, stdin) => {
    const command = args.slice(0, ['stack', 'config'].includes(args[0]!) ? 2 : 1).join(' ');
    const locks = saveClaims && LOCKING.test(command);
    let markEnded: (() => void) | undefined;
    async function claim(pid: number): Promise<void> {
      markEnded = await claims.add(pid);
      await saveClaims!(claims.text!);
    }

    const startedAt = performance.now();
    const result = await ctx
      .exec(settings.program, ['--non-interactive', ...args], {
        cwd: directory,
        // Programs see this under the Pulumi operator too.
        env: { ...env, PULUMI_AUTOMATION_API: 'true' },
        stdin,
        beforeStart: locks ? claim : undefined,
        timeout: deadline && Math.max(1, deadline - startedAt),
        maxOutput: MAX_OUTPUT_BYTES,
        // Pulumi then finishes the steps that it has begun, saves the state and unlocks. Older CLIs die of SIGTERM.
        stopSignal: 'SIGINT',
        killAfter: settings.stopTimeout,
      })
      .catch((error: unknown) => {
        if (!(error instanceof ExecError)) throw error;
        const isLate = error.reason === 'Timeout';
        throw failed(
          isLate ? `pulumi ${command} was interrupted at the limit of ${timeout! / 1000} s` : error.message,
        );
      })
      .finally(() => markEnded?.());
    ctx.log.debug(
      { status: result.status, ms: Math.round(performance.now() - startedAt) },
      `pulumi ${command}`,
    );

    const present = parseLocks(result.stderr);
    if (locks && present) claims.keepFor(present);
    if (result.status !== 0) throw new CommandFailure(command, result);
    if (locks && !result.stderr.includes('problem deleting the lock')) claims.keepFor([]);
    return result;
  };
}
