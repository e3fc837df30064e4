import { BaseSequencer, type TestSpecification } from 'vitest/node';

const LONGEST = [
  'chaos/chaos',
  'stack/controllers',
  'manager/roles',
  'tools/dev',
  'console/console',
  'gateway/webhook-certificates',
  'e2e/redis-topologies',
  'stack/interruption',
  'package/package',
  'tools/init',
  'integration/tools/build',
  'kube/like-kubectl',
  'vulnerabilities/controller',
  'integration/gateway/api',
  'e2e/redis-faults',
  'watcher/api-server-faults',
  'process-faults/process-faults',
  'e2e/cluster-faults',
  'tracing/tracing',
  'reconcile/writes',
  'stack/sources',
  'pool/scheduling',
];

/** On a first run vitest starts the largest files first. These take long for their size, and would finish alone. */
export class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    function rank({ moduleId }: TestSpecification): number {
      if (moduleId.includes('/test/unit/')) return LONGEST.length + 1;
      const index = LONGEST.findIndex((path) => moduleId.endsWith(`/${path}.test.ts`));
      return index < 0 ? LONGEST.length : index;
    }
    return (await super.sort(files)).toSorted((a, b) => rank(a) - rank(b));
  }
}
