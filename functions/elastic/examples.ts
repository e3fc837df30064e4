// Sample objects for `longshore dev`. Its cluster has no nodes, so the Pods stay Pending.
import { type KubeObject, Namespace } from 'longshore';
import { Elasticsearch } from './resource.ts';

const examples: KubeObject[] = [
  Namespace.of({ metadata: { name: 'search' } }),
  Elasticsearch.of({
    metadata: { name: 'logs', namespace: 'search' },
    spec: { version: '9.1.0', nodeSets: [{ name: 'default', count: 3 }] },
  }),
];

export default examples;
