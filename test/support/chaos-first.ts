import { BaseSequencer, type TestSpecification } from 'vitest/node';

/** Vitest starts the largest files first. The chaos test is a small file, and the longest by far. */
export class ChaosFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rank = ({ moduleId }: TestSpecification) => (moduleId.endsWith('/chaos.test.ts') ? 0 : 1);
    return (await super.sort(files)).toSorted((a, b) => rank(a) - rank(b));
  }
}
