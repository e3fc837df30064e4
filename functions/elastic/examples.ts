// Sample objects for `longshore dev`. Its cluster has no nodes, so the Pods stay Pending.
import { type KubeObject, Namespace } from 'longshore';
import { Kibana } from './kibana/resource.ts';
import { Elasticsearch } from './resource.ts';

const examples: KubeObject[] = [
  Namespace.of({ metadata: { name: 'search' } }),
  Elasticsearch.of({
    metadata: { name: 'logs', namespace: 'search' },
    spec: { version: '9.1.0', nodeSets: [{ name: 'default', count: 3 }] },
  }),
  Kibana.of({
    metadata: { name: 'logs', namespace: 'search' },
    spec: { version: '9.1.0', count: 1, elasticsearchRef: { name: 'logs' } },
  }),
];

export default examples;
