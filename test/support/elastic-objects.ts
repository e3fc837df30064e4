// Elasticsearch resources for tests.

export function cluster(spec: object = {}, metadata: object = {}): any {
  return {
    apiVersion: 'elasticsearch.k8s.elastic.co/v1',
    kind: 'Elasticsearch',
    metadata: { name: 'logs', namespace: 'search', ...metadata },
    spec: { version: '9.1.0', nodeSets: [{ name: 'a', count: 3 }], ...spec },
  };
}

export function claim(storage: string, name = 'elasticsearch-data', more = {}) {
  return { metadata: { name }, spec: { resources: { requests: { storage } }, ...more } };
}

/** What a Go client makes of the parts that a user left out, when it writes the object back. */
export const WRITTEN_BY_ECK = {
  auth: {},
  http: { service: { metadata: {}, spec: {} }, tls: { certificate: {}, client: {} } },
  monitoring: { logs: {}, metrics: {} },
  remoteClusterServer: {},
  transport: { service: { metadata: {}, spec: {} }, tls: { certificate: {}, certificateAuthorities: {} } },
  updateStrategy: { changeBudget: {} },
  nodeSets: [
    {
      name: 'a',
      count: 3,
      podTemplate: { metadata: { creationTimestamp: null }, spec: { containers: null } },
    },
  ],
};
