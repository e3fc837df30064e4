import type { Reporter, TestCase, TestModule, TestSuite, Vitest } from 'vitest/node';

/**
 * Ends the run with what was skipped and why, and a plain `N passed, N failed` line for CI. An error outside any test
 * counts as a failure, and so does a skip when `CI` is set.
 */
export default class SummaryReporter implements Reporter {
  private isFiltered = false;

  onInit({ config }: Vitest) {
    this.isFiltered = config.testNamePattern !== undefined;
  }

  /** A run that is cut short would otherwise never say why a test failed. */
  onTestCaseResult(test: TestCase) {
    for (const { stack, message, actual } of test.result().errors ?? []) {
      console.log(
        `FAILED ${test.fullName}: ${(stack ?? message).slice(0, 2000)}\n${String(actual ?? '').slice(-2000)}`,
      );
    }
  }

  onTestRunEnd(modules: readonly TestModule[], unhandledErrors: readonly unknown[]) {
    const count = (state: 'passed' | 'failed') =>
      modules.flatMap((module) => [...module.children.allTests(state)]).length;
    const brokenSuites = modules
      .flatMap((module) => [module, ...module.children.allSuites()])
      .filter((suite) => suite.errors().length > 0);
    let failed = count('failed') + brokenSuites.length + unhandledErrors.length;

    const skips = modules.flatMap((module) => this.skipsIn(module, module.relativeModuleId));
    for (const reason of new Set(skips.map((skip) => skip.reason))) {
      console.log(`${process.env.CI ? 'Skipped, which fails in CI' : 'Skipped'}: ${reason}`);
      for (const skip of skips) if (skip.reason === reason) console.log(`  - ${skip.name}`);
    }
    if (process.env.CI && skips.length > 0) {
      failed += skips.length;
      process.exitCode = 1;
    }
    console.log(`${count('passed')} passed, ${failed} failed`);
  }

  /** Leaves out the tests that `-t` did not choose, and those of a suite that has failed. */
  private skipsIn(task: TestModule | TestSuite | TestCase, name: string): { name: string; reason: string }[] {
    if (task.type === 'test') {
      const result = task.result();
      if (result.state !== 'skipped' || (this.isFiltered && !result.note)) return [];
      return [{ name, reason: result.note ?? 'no reason was given' }];
    }
    const { skipReason } = task.meta();
    if (skipReason) return [{ name, reason: skipReason }];
    if (task.errors().length > 0) return [];
    return [...task.children].flatMap((child) => this.skipsIn(child, `${name} > ${child.name}`));
  }
}
