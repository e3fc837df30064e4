// The only module that touches Pulumi's SDK. Its exports name none of that package's types, which a user may lack.
import type { PulumiCommand } from '@pulumi/pulumi/automation/cmd.js';

/** Runs one command of the CLI, and throws unless it succeeds. */
export type Runner = (args: string[]) => Promise<{ stdout: string; stderr: string }>;

export interface StepOptions {
  configFile: string;
  color: 'never';
  userAgent: string;
  message?: string;
  refresh?: boolean;
  target?: string[];
  targetDependents?: boolean;
  expectNoChanges?: boolean;
  previewOnly?: boolean;
  clearPendingCreates?: boolean;
  runProgram?: boolean;
  suppressOutputs?: boolean;
}

type Step = (options: StepOptions) => Promise<{ stdout: string }>;

export interface AutomatedStack extends Record<'up' | 'preview' | 'refresh' | 'destroy', Step> {
  create(): Promise<void>;
  remove(): Promise<void>;
  cancel(): Promise<void>;
}

export interface StackSetup {
  name: string;
  directory: string;
  secretsProvider: string | undefined;
  version: string;
  run: Runner;
}

export async function loadAutomation(): Promise<(setup: StackSetup) => Promise<AutomatedStack>> {
  const { LocalWorkspace, Stack } = await import('@pulumi/pulumi/automation/index.js').catch(
    (error: unknown) => {
      const [cause] = String(error).split('\n');
      throw new Error(`The stack function needs Pulumi's SDK: npm install @pulumi/pulumi (${cause})`, {
        cause: error,
      });
    },
  );

  return async ({ name, directory, secretsProvider, version, run }) => {
    // The SDK's own runner would give each command the worker's whole environment, and would not end it when the worker
    // dies.
    const pulumiCommand = { command: 'pulumi', version, run } as unknown as PulumiCommand;
    const workspace = await LocalWorkspace.create({ workDir: directory, secretsProvider, pulumiCommand });
    // These three calls would start the CLI four more times, and decrypt every secret. update.ts gets the same from one
    // `stack export` before a step and one after.
    workspace.selectStack = async () => {};
    const stack = await Stack.select(name, workspace);
    stack.outputs = async () => ({});
    stack.info = async () => undefined;
    return {
      create: () => workspace.createStack(name),
      remove: () => workspace.removeStack(name, { preserveConfig: true }),
      cancel: () => stack.cancel(),
      up: (options) => stack.up(options),
      preview: (options) => stack.preview(options),
      refresh: (options) => stack.refresh(options),
      destroy: (options) => stack.destroy(options),
    };
  };
}
