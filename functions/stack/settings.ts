import { type Environment, parseCount, parseDelay, parseFlag, readSetting } from 'longshore';
import { type PulumiSettings, readPulumiSettings } from './pulumi/settings.ts';
import { readSourceSettings, type SourceSettings } from './sources/settings.ts';

export interface Settings {
  /** Where Pulumi runs: in a pod for each update, or as a child of the worker. */
  runner: 'pod' | 'local';
  /** Longshore's own image, which fetches the source in a pod and brings the runner along. */
  runnerImage: string | undefined;
  /** Runs Pulumi for a Stack that names no image. */
  image: string | undefined;
  /** Stacks of several namespaces or clusters may share the workers of the local runner. */
  noIsolation: boolean;
  /** Stacks at once in each worker. */
  concurrency: number | undefined;
  /** Milliseconds for one update, from selecting the stack to reading its outputs. */
  timeout: number;
  pulumi: PulumiSettings;
  sources: SourceSettings;
}

export const RUNNER = 'LONGSHORE_STACK_RUNNER';
export const RUNNER_IMAGE = 'LONGSHORE_STACK_RUNNER_IMAGE';
export const NO_ISOLATION = 'INSECURE_NO_NAMESPACE_ISOLATION';

/** These name files and variables of the worker, which a pod has none of. */
const LOCAL_ONLY = ['STATE_DIRS', 'LOCAL_REPOSITORIES', 'PASS_ENV', 'PLUGIN_DIR'].map(
  (name) => `LONGSHORE_STACK_${name}`,
);

export function readSettings(env: Environment): Settings {
  const runner = readSetting(env, [RUNNER], parseRunner) ?? 'pod';
  const ignored = runner === 'pod' && LOCAL_ONLY.find((name) => readSetting(env, [name], String));
  if (ignored) {
    throw new Error(
      `${ignored} needs ${RUNNER}=local. A Stack's pod gets its volumes and variables from spec.workspaceTemplate`,
    );
  }
  return {
    runner,
    runnerImage: readSetting(env, [RUNNER_IMAGE], String),
    image: readSetting(env, ['LONGSHORE_STACK_IMAGE'], String),
    noIsolation: readSetting(env, [`LONGSHORE_STACK_${NO_ISOLATION}`, NO_ISOLATION], parseFlag) ?? false,
    concurrency:
      readSetting(env, ['LONGSHORE_STACK_CONCURRENCY'], parseCount) ?? (runner === 'local' ? 4 : undefined),
    timeout: readSetting(env, ['LONGSHORE_STACK_TIMEOUT'], parseDelay) ?? 2 * 3_600_000,
    pulumi: readPulumiSettings(env),
    sources: readSourceSettings(env),
  };
}

function parseRunner(text: string): Settings['runner'] {
  if (text === 'pod' || text === 'local') return text;
  throw new Error(`must be pod or local, not ${JSON.stringify(text)}`);
}

/** The longest that an update can take, with its source. It is only a backstop, since each step has a limit of its own. */
export function deadlineOf({ timeout, pulumi, sources }: Settings): number {
  return timeout + pulumi.stopTimeout + 3 * sources.timeout;
}
