// What the worker and the runner in a pod agree on. A pod keeps the runner that it began with, so a worker of a later
// release must still read the records of this one.
import type { UpdateSpec } from '../execute.ts';
import type { PulumiSettings } from '../pulumi/settings.ts';
import type { Origin } from '../sources/index.ts';
import type { SourceSettings } from '../sources/settings.ts';

// Templates rely on these four, which are the Pulumi operator's.
export const SHARE = '/share';
export const SOURCE = `${SHARE}/source`;
export const WORKSPACE = `${SHARE}/workspace`;
export const ENV_FILE = `${SHARE}/.env`;

/** Where the first container leaves Node, its libraries and the runner for the second. */
export const RUNNER_DIRECTORY = `${SHARE}/.longshore`;
export const RUNNER_IN_IMAGE = '/app/dist/functions/stack/runner.mjs';

/** Each container has only its own inputs here. */
export const INPUTS_DIRECTORY = '/var/run/longshore';
export const INPUTS_FILE = 'inputs.json';
export const CA_FILE = 'ca.crt';

export const inputsName = (pod: string): string => `${pod}-inputs`;

export interface FetchInputs {
  origin: Origin | undefined;
  limits: Pick<SourceSettings, 'artifactHosts' | 'maxBytes' | 'maxFiles' | 'timeout'>;
  knownHosts: string;
}

export interface UpdateInputs {
  spec: UpdateSpec;
  hasSource: boolean;
  settings: Pick<PulumiSettings, 'install' | 'stopTimeout' | 'stateDirs'>;
  /** The API's path to the record, and a token that may patch that and nothing else. */
  record: { path: string; token: string };
}
