// The Elasticsearch that both tests declare. It differs from a user's only in being cheap to run.
export const ELASTICSEARCH = { apiVersion: 'elasticsearch.k8s.elastic.co/v1', kind: 'Elasticsearch' };

/** A node then starts in about 12 s of CPU. */
const QUICK_JVM = '-XX:TieredStopAtLevel=1 -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote';
const SMALL_HEAP = '-Xms256m -Xmx256m -XX:-UseG1GC -XX:+UseSerialGC -XX:-AlwaysPreTouch';
/** The test distribution cannot make the security index, and would try again after each change of the cluster. */
const NO_ROLE_SYNC = '-Des.queryable_built_in_roles_enabled=false';

export function nodeSet(name: string, count: number, config: object = {}) {
  const env = [
    { name: 'ES_JAVA_OPTS', value: `${QUICK_JVM} ${SMALL_HEAP} ${NO_ROLE_SYNC}` },
    { name: 'CLI_JAVA_OPTS', value: QUICK_JVM },
    { name: 'PRE_STOP_ADDITIONAL_WAIT_SECONDS', value: '2' },
  ];
  return {
    name,
    count,
    config: {
      // The machine's free disk is not the test's concern.
      'cluster.routing.allocation.disk.threshold_enabled': false,
      ...config,
    },
    podTemplate: { spec: { containers: [{ name: 'elasticsearch', env }] } },
  };
}
