// Skips a test or suite that has failed for want of a program, so that no test has to declare what it needs.
import { type RunnerTask, type RunnerTestCase, type RunnerTestSuite, TestRunner } from 'vitest';

declare module 'vitest' {
  interface TaskMeta {
    /** Why a whole suite was skipped. A test has that in its note. */
    skipReason?: string;
  }
}

/** Later errors go too: they come from hooks that stop what was never started. */
function skipIfProgramIsMissing(task: RunnerTask): void {
  const [first] = task.result?.errors ?? [];
  if (first?.name !== 'MissingProgramError') return;
  task.mode = 'skip';
  task.result = { state: 'skip', note: first.message };
  if (task.type === 'suite') task.meta.skipReason = first.message;
}

export default class SkippingRunner extends TestRunner {
  /** By now a file has the errors of its import. */
  override async onBeforeRunSuite(suite: RunnerTestSuite): Promise<void> {
    skipIfProgramIsMissing(suite);
    await super.onBeforeRunSuite(suite);
  }

  override async onAfterRunSuite(suite: RunnerTestSuite): Promise<void> {
    await super.onAfterRunSuite(suite);
    skipIfProgramIsMissing(suite);
  }

  override onAfterRunTask(test: RunnerTestCase): void {
    super.onAfterRunTask(test);
    skipIfProgramIsMissing(test);
  }
}
