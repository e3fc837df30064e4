import { BaseSequencer, type TestSpecification } from 'vitest/node';

/** Files that compute alternate with files that mostly wait, so that the cores are neither idle nor swamped. */
const LONGEST = [
  'chaos/chaos',
  'e2e/redis-topologies',
  'stack/controllers',
  'watcher/api-server-faults',
  'watcher/quota',
  'testing/crash-test',
  'tools/dev',
  'e2e/redis-faults',
  'console/console',
  'pool/scheduling',
  'fleet/agents',
  'manager/deployed',
  'e2e/chart/chart',
  'gateway/webhook-certificates',
  'gateway/member-webhooks',
  'stack/interruption',
  'pool/pool-fleet',
  'elastic/elastic.test',
  'tools/onboarding',
  'fleet/upkeep',
  'integration/tools/deploy',
  'gateway/webhooks',
  'package/package',
  'integration/gateway/api',
  'vulnerabilities/controller',
  'rbac/installation',
  'tools/init',
  'fleet/registry',
  'manager/manager',
  'stack/sources',
  'kube/like-kubectl',
  'kube/faults',
  'integration/tools/build',
  'process-faults/process-faults',
  'rbac/controllers',
  'e2e/cluster-faults',
  'stack/pulumi',
  'reconcile/writes',
  'rbac/fleet',
  'store/membership',
  'tools/first-fleet',
  'tracing/tracing',
  'sandbox/sandbox',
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
