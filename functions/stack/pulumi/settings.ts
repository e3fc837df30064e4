import { resolve } from 'node:path';
import { type Environment, parseDelay, parseFlag, parseList, readSetting } from 'longshore';
import { parseDirectories } from '../directory-list.ts';

export interface PulumiSettings {
  /** Whether the run has a pod to itself, and so needs no protection from other runs, nor the worker from it. */
  isInPod: boolean;
  /** A path, or a name in `PATH`. */
  program: string;
  /** Where `file://` backends may be. `{cluster}` and `{namespace}` stand for the Stack's. */
  stateDirs: string[];
  /** The worker's variables that every Stack gets. Only their names, since a value may be a secret. */
  passEnv: string[];
  /** Plugins that all runs share. */
  pluginDir: string | undefined;
  /** Whether a project's dependencies and plugins are fetched. */
  install: boolean;
  /** Milliseconds from SIGINT to SIGKILL. */
  stopTimeout: number;
}

export const STATE_DIRS = 'LONGSHORE_STACK_STATE_DIRS';

/** Variables that no Stack may set, since they keep a run's files private and choose its programs. */
export const RESERVED_VARIABLES = ['HOME', 'PATH', 'PULUMI_HOME', 'TMPDIR'];
const WORKERS_OWN = /^(REDIS_|LONGSHORE_|KUBECONFIG$)/;

export function readPulumiSettings(env: Environment): PulumiSettings {
  const read = <T>(name: string, parse: (text: string) => T): T | undefined =>
    readSetting(env, [`LONGSHORE_STACK_${name}`], parse);
  const program = readSetting(env, ['LONGSHORE_PULUMI'], String) ?? 'pulumi';
  return {
    isInPod: false,
    program: program.includes('/') ? resolve(program) : program,
    stateDirs: readSetting(env, [STATE_DIRS], parseDirectories) ?? [],
    passEnv: read('PASS_ENV', parseVariables) ?? [],
    pluginDir: read('PLUGIN_DIR', resolve),
    install: read('INSTALL', parseFlag) ?? true,
    stopTimeout: read('STOP_TIMEOUT', parseDelay) ?? 5 * 60_000,
  };
}

function parseVariables(text: string): string[] {
  const names = parseList(text);
  if (!names.every(isVariableName)) throw new Error('must list names of variables, without values');
  const kept = names.find((name) => RESERVED_VARIABLES.includes(name) || WORKERS_OWN.test(name));
  if (kept) throw new Error(`cannot pass ${kept} to Stacks`);
  return names;
}

export function isVariableName(name: string): boolean {
  return /^[A-Za-z_]\w*$/.test(name);
}
