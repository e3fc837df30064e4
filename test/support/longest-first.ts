import { basename } from 'node:path';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

const LONGEST = [
  'chaos',
  'stack',
  'cli-roles',
  'cli-dev',
  'console',
  'scheduling',
  'webhook-certificates',
  'redis-topologies',
  'stack-interruption',
  'package',
  'cli-init',
  'vulnerabilities',
  'api',
  'redis-faults',
  'api-faults',
  'process-faults',
  'reliability',
  'tracing',
  'writes',
  'stack-sources',
];

/** On a first run vitest starts the largest files first. These take long for their size, and would finish alone. */
export class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    function rank({ moduleId }: TestSpecification): number {
      if (moduleId.includes('/test/unit/')) return LONGEST.length + 1;
      const index = LONGEST.indexOf(basename(moduleId, '.test.ts'));
      return index < 0 ? LONGEST.length : index;
    }
    return (await super.sort(files)).toSorted((a, b) => rank(a) - rank(b));
  }
}
