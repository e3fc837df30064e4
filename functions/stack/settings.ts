import { type Environment, parseCount, parseDelay, parseFlag, readSetting } from 'longshore';
import { type PulumiSettings, readPulumiSettings } from './pulumi/settings.ts';
import { readSourceSettings, type SourceSettings } from './sources/settings.ts';

export interface Settings {
  /** Stacks of several namespaces or clusters may share the workers. */
  noIsolation: boolean;
  /** Stacks at once in each worker. */
  concurrency: number;
  /** Milliseconds for one update, from selecting the stack to reading its outputs. */
  timeout: number;
  pulumi: PulumiSettings;
  sources: SourceSettings;
}

export const NO_ISOLATION = 'INSECURE_NO_NAMESPACE_ISOLATION';

export function readSettings(env: Environment): Settings {
  return {
    noIsolation: readSetting(env, [`LONGSHORE_STACK_${NO_ISOLATION}`, NO_ISOLATION], parseFlag) ?? false,
    concurrency: readSetting(env, ['LONGSHORE_STACK_CONCURRENCY'], parseCount) ?? 4,
    timeout: readSetting(env, ['LONGSHORE_STACK_TIMEOUT'], parseDelay) ?? 2 * 3_600_000,
    pulumi: readPulumiSettings(env),
    sources: readSourceSettings(env),
  };
}
