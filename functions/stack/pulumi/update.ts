// The steps of one operation on one stack. The caller holds the stack's lease.
import { writeFile } from 'node:fs/promises';
import type { BackendStack } from './backend.ts';
import { type BackendLock, type Claims, parseLocks } from './claims.ts';
import { type Cli, CommandFailure, type Flags, flags } from './cli.ts';
import { EarlyExit, failed } from './early-exit.ts';
import type { Project } from './project.ts';
import { type Redactor, secretsInUrl } from './redactor.ts';
import type { PulumiSettings } from './settings.ts';
import { composeStackFile } from './stack-file.ts';
import { parseState, publicOutputs, type State } from './state.ts';
import {
  CLEAR_PENDING_ANNOTATION,
  type Ending,
  type Operation,
  type PendingOperation,
  type PulumiOutcome,
  type PulumiRequest,
  UNLOCK_ANNOTATION,
} from './types.ts';

const LISTED = 3;
const UNATTENDED = { yes: true, 'skip-preview': true };

const WHY_LOCKED = {
  gone: 'which is gone',
  alive: 'an earlier update of this Stack, which still runs',
  unknown: 'an earlier update of this Stack, which this worker cannot see',
  foreign: 'which is no update of this Stack',
};

const WHY_LOCKED_IN_POD = {
  ...WHY_LOCKED,
  unknown: 'an earlier update of this Stack, whose pod is not known to have ended',
};

export interface Update {
  settings: Pick<PulumiSettings, 'isInPod'>;
  request: PulumiRequest;
  project: Project;
  target: BackendStack;
  cli: Cli;
  claims: Claims;
  redactor: Redactor;
  /** A path in the run's own directory. */
  configFile: string;
  passphrase: string | undefined;
  /** Gets what the project depends on. */
  install(): Promise<void>;
  notes: PulumiOutcome['notes'];
}

export type Conclusion = Ending & { message: string };

export function permalinkIn(stdout: string): string | undefined {
  return /^(?:View Live|View in Browser|Permalink)[^:\n]*: (https?:\/\/\S{1,500})\s*$/m.exec(stdout)?.[1];
}

/** The counts of the summary, such as `2 created`, without their sum. */
export function changesIn(stdout: string): string[] {
  return /^Resources:\n((?: +\S.*\n)+)/m.exec(stdout)?.[1]?.match(/\d+ (?!changes)(to )?[a-z]+$/gm) ?? [];
}

const isConflict = (error: unknown): error is CommandFailure =>
  error instanceof CommandFailure && error.isConflict;

export async function runUpdate(update: Update): Promise<Conclusion> {
  for (let hasUnlocked = false; ; hasUnlocked = true) {
    try {
      return await attempt(update);
    } catch (error) {
      if (!isConflict(error)) throw error;
      await unlock(update, error, !hasUnlocked);
    }
  }
}

/** `pulumi cancel` removes every lock of a stack, even under a live update, so each of them must be accounted for. */
async function unlock(update: Update, conflict: CommandFailure, mayUnlock: boolean): Promise<void> {
  const { settings, request, target, claims, cli, notes } = update;
  const locks = target.isService ? undefined : parseLocks(conflict.result.stderr);
  if (!locks) {
    throw new EarlyExit(
      { state: 'locked', ids: [] },
      'Another update of the stack is in progress. If it is known to be over, run pulumi cancel',
    );
  }
  const vouched = (request.unlock ?? '').split(',').map((id) => id.trim());
  const judged = await Promise.all(locks.map(async (lock) => ({ lock, verdict: await claims.judge(lock) })));
  const isFree = judged.every(
    ({ lock, verdict }) => verdict === 'gone' || (verdict !== 'alive' && vouched.includes(lock.id)),
  );
  const ids = locks.map(({ id }) => id);
  if (!isFree || !mayUnlock) {
    const why = settings.isInPod ? WHY_LOCKED_IN_POD : WHY_LOCKED;
    const holders = judged.slice(0, LISTED).map(({ lock, verdict }) => `${holderOf(lock)}, ${why[verdict]}`);
    const advice = judged.some(({ verdict }) => verdict === 'alive')
      ? ''
      : `. Once that process is known to be gone, set the annotation ${UNLOCK_ANNOTATION}=${ids.join(',')}`;
    throw new EarlyExit(
      { state: 'locked', ids },
      `The stack is locked by ${holders.join('; and by ')}${advice}`,
    );
  }
  await cli(['cancel', ...flags({ yes: true, stack: request.stack })]);
  for (const { lock, verdict } of judged) {
    const why =
      verdict === 'gone' ? 'an earlier update of this Stack that is gone' : 'as the annotation asks';
    notes.push({ reason: 'LockReleased', message: `Released the lock of ${holderOf(lock)}, ${why}` });
  }
}

const holderOf = ({ pid, host, time }: BackendLock): string => `process ${pid} on ${host} since ${time}`;

function listOf(operations: PendingOperation[]): string {
  const listed = operations.slice(0, LISTED).map(({ type, urn }) => `${type} ${urn.slice(0, 300)}`);
  return listed.join(', ') + (operations.length > LISTED ? ` and ${operations.length - LISTED} more` : '');
}

/** Undefined if the backend has no such stack. */
async function readState({ cli, request }: Update): Promise<State | undefined> {
  try {
    return parseState((await cli(['stack', 'export', '--stack', request.stack])).stdout);
  } catch (error) {
    if (error instanceof CommandFailure && error.isStackAbsent) return undefined;
    throw error;
  }
}

async function createStack({ cli, request }: Update, secretsProvider: string | undefined): Promise<void> {
  await cli(['stack', 'init', request.stack, ...flags({ 'secrets-provider': secretsProvider })]);
}

/**
 * Reads the state. A running update has pending operations too, so they mean an interruption only if nobody holds the
 * lock.
 */
async function readSettledState(update: Update): Promise<State | undefined> {
  const state = await readState(update);
  if (!state?.pending.length || update.target.isService || update.request.operation === 'preview')
    return state;
  // No command lists locks. This one takes the lock, finds that the stack exists, and changes nothing.
  // Newer CLIs set up encryption first, and would ask a stack that uses a key service for a passphrase.
  const url = state.secretsProvider?.type === 'cloud' ? state.secretsProvider.state?.url : undefined;
  await createStack(update, secretsInUrl(url).length === 0 ? url : undefined).catch((error: unknown) => {
    if (!(error instanceof CommandFailure && error.isStackPresent)) throw error;
  });
  update.claims.keepFor([]);
  return readState(update);
}

async function configure(update: Update, state: State | undefined): Promise<void> {
  const { request, project, target, cli, configFile } = update;
  const { text, left } = await composeStackFile({
    path: project.stackFile(target.name),
    project: project.info.name,
    // Without a program, nothing reads the secrets.
    request:
      typeof request.project === 'string'
        ? request
        : { ...request, inputs: { ...request.inputs, secrets: {} } },
    inUse: state?.secretsProvider,
    passphrase: update.passphrase,
  });
  await writeFile(configFile, text, { mode: 0o600 });
  const set = ['config', 'set', ...flags({ secret: true, stack: request.stack, 'config-file': configFile })];
  // The secret goes to standard input, since every user can read arguments. Pulumi drops one line feed from its end.
  for (const [key, secret] of left) await cli([...set, '--', key], `${secret}\n`);
}

async function attempt(update: Update): Promise<Conclusion> {
  const { request, notes } = update;
  const { operation, clearPending } = request;
  const state = await readSettledState(update);
  if (!state && operation === 'destroy') {
    return {
      state: 'succeeded',
      wasAbsent: true,
      message: `The backend has no stack ${request.stack} to destroy`,
    };
  }
  if (!state && request.useLocalStackOnly) {
    throw failed(`The backend has no stack ${request.stack}, and spec.useLocalStackOnly forbids creating it`);
  }
  if (!state) await createStack(update, request.secretsProvider);

  const pending = state?.pending ?? [];
  const clears = pending.length > 0 && operation !== 'preview';
  // A refresh finds out what became of a resource whose id is in the state. A create may have made one that has none.
  const isCreating = pending.some(({ type }) => type === 'creating');
  if (clears && isCreating && clearPending !== 'always' && clearPending !== state!.token) {
    throw new EarlyExit(
      { state: 'pending', operations: pending, token: state!.token },
      `An update ${update.target.isService ? 'is in progress or ' : ''}was cut off while ${listOf(pending)}. ` +
        'Going on could duplicate or leave behind a resource. Check what exists, then set the annotation ' +
        `${CLEAR_PENDING_ANNOTATION}=${state!.token}`,
    );
  }

  await configure(update, state);
  await update.install();
  if (clears) {
    // A whole refresh would pass over spec.targets, and hide drift from expectNoRefreshChanges.
    await runStep(update, 'refresh', {
      ...UNATTENDED,
      'clear-pending-creates': isCreating,
      target: state!.unsettled,
    });
    notes.push({ reason: 'PendingOperationsCleared', message: `Cleared the record of ${listOf(pending)}` });
  } else if (pending.length > 0) {
    notes.push({
      reason: 'PendingOperations',
      message: `An update is in progress or was cut off: ${listOf(pending)}`,
    });
  }
  return perform(update);
}

/** Resolves to what the command printed. */
async function runStep(
  { cli, request, configFile }: Update,
  command: Operation | 'refresh',
  own: Flags,
): Promise<string> {
  const common = {
    stack: request.stack,
    'config-file': configFile,
    message: request.message,
    parallel: Math.max(request.parallel ?? 0, 0),
    color: 'never',
    'suppress-outputs': true,
    // The backend's history shows these two.
    'exec-kind': 'auto.local',
    'exec-agent': 'longshore',
  };
  return (await cli([command, ...flags({ ...own, ...common })])).stdout;
}

async function perform(update: Update): Promise<Conclusion> {
  const { request, cli, redactor } = update;
  const { operation, refresh, targets: target } = request;
  const applying = { ...UNATTENDED, 'continue-on-error': request.continueOnError };
  const done = (stdout: string, message: string): Conclusion & { state: 'succeeded' } => {
    const changes = changesIn(stdout);
    return {
      state: 'succeeded',
      permalink: permalinkIn(stdout),
      message: changes.length > 0 ? `${message}: ${changes.join(', ')}` : message,
    };
  };

  if (operation === 'destroy') {
    const stdout = await runStep(update, 'destroy', {
      ...applying,
      refresh,
      'run-program': request.runProgram,
    });
    await request.onEmptied?.(update.target.id);
    if (!request.keepsStack) await cli(['stack', 'rm', '--yes', '--preserve-config', request.stack]);
    return done(stdout, 'The stack was destroyed');
  }
  const refreshesApart = request.expectNoRefreshChanges;
  // A real refresh would record the change before it fails, and the retry would then find none.
  if (refreshesApart)
    await runStep(update, 'refresh', { 'preview-only': true, 'expect-no-changes': true, target });
  const options = {
    refresh: refresh && !refreshesApart,
    target,
    'target-dependents': request.targetDependents,
    replace: request.replace,
    'expect-no-changes': request.expectNoChanges,
  };
  if (operation === 'preview')
    return done(await runStep(update, 'preview', options), 'The preview succeeded');
  await request.onUp?.(update.project.info, update.target.id);
  const stdout = await runStep(update, 'up', { ...applying, ...options });
  const outputs = publicOutputs((await readState(update))?.outputs ?? {}, redactor);
  return { ...done(stdout, 'The update succeeded'), outputs };
}
