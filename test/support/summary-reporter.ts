import type { Reporter, TestCase, TestModule } from 'vitest/node';

/** Ends the run with a plain `N passed, N failed` line for CI. An error outside any test counts as a failure. */
export default class SummaryReporter implements Reporter {
  /** A run that is cut short would otherwise never say why a test failed. */
  onTestCaseResult(test: TestCase) {
    for (const { stack, message } of test.result().errors ?? []) {
      console.log(`FAILED ${test.fullName}: ${(stack ?? message).slice(0, 2000)}`);
    }
  }

  onTestRunEnd(modules: readonly TestModule[], unhandledErrors: readonly unknown[]) {
    const count = (state: 'passed' | 'failed') =>
      modules.flatMap((module) => [...module.children.allTests(state)]).length;
    const brokenSuites = modules
      .flatMap((module) => [module, ...module.children.allSuites()])
      .filter((suite) => suite.errors().length > 0);
    const failed = count('failed') + brokenSuites.length + unhandledErrors.length;
    console.log(`${count('passed')} passed, ${failed} failed`);
  }
}
