// The Elasticsearch kind, which is ECK's.
import { defineResource, type ObjectOf } from 'longshore';
import { elasticsearchSpec, elasticsearchStatus } from './schema.ts';
import { admissionProblems } from './validate.ts';

const fields = {
  description: 'An Elasticsearch cluster.',
  spec: elasticsearchSpec,
  status: elasticsearchStatus,
  columns: [
    { name: 'Health', jsonPath: '.status.health' },
    { name: 'Nodes', jsonPath: '.status.availableNodes' },
    { name: 'Version', jsonPath: '.status.version' },
    { name: 'Phase', jsonPath: '.status.phase' },
    { name: 'Ready', jsonPath: '.status.conditions[?(@.type=="Ready")].status', priority: 1 },
  ],
};

export const Elasticsearch = defineResource({
  group: 'elasticsearch.k8s.elastic.co',
  version: 'v1',
  kind: 'Elasticsearch',
  plural: 'elasticsearches',
  shortNames: ['es'],
  categories: ['elastic'],
  sharedCrd: true,
  ...fields,
  validate: (es, ctx) => admissionProblems(es, ctx),
  // The reconcile refuses the same, so a stopped Longshore need not block edits.
  admission: { failurePolicy: 'Ignore' },
})
  .withVersion({ version: 'v1beta1', ...fields })
  // A CRD must list every version that was ever stored.
  .withVersion({ version: 'v1alpha1', served: false });

export type Elasticsearch = ObjectOf<typeof Elasticsearch>;
