// The Kibana kind, which is ECK's, and what is refused in one.
import { defineResource, type FieldProblem, isDnsLabel, type KubeObject, type ObjectOf, z } from 'longshore';
import {
  describeProblem,
  httpProblems,
  nameProblems,
  normalized,
  podTemplateProblems,
  problemAt,
  shapeProblems,
  unsupported,
} from '../checks.ts';
import { TYPE_LABEL } from '../names.ts';
import { config, http, podTemplate, refused, resources, secureSettings } from '../schema.ts';
import { settingEntries } from '../settings.ts';
import { compareVersions, versionProblem } from '../version.ts';

export const NAME_LABEL = 'kibana.k8s.elastic.co/name';

const reference = z.object({
  name: z.string(),
  namespace: z.string().describe("Default: Kibana's. A cluster in another must consent."),
  serviceName: z.string().describe("A Service beside the cluster. Default: the cluster's HTTP Service."),
  secretName: refused,
  clientCertificateSecretName: refused,
});

const spec = z.object({
  version: z
    .string()
    .describe('Such as 9.1.0. It can only rise, and waits for Elasticsearch to run that minor.'),
  image: z.string().optional().describe("Default: Elastic's image of that version."),
  count: z.int32().min(0).optional().describe('How many Pods to run. Default: 0.'),
  elasticsearchRef: reference.partial().optional().describe('The Elasticsearch to log in to.'),
  config,
  http,
  resources,
  podTemplate,
  secureSettings,
  revisionHistoryLimit: z.int32().min(0).optional(),
  serviceAccountName: z
    .string()
    .optional()
    .describe('Has no effect: consent is an annotation of the cluster.'),
  enterpriseSearchRef: refused,
  packageRegistryRef: refused,
  monitoring: refused,
});

const association = z.enum(['Pending', 'Established', 'Failed']);
const status = z.object({
  health: z.enum(['green', 'red']),
  availableNodes: z.int32().describe('The Pods that are ready.'),
  count: z.int32(),
  selector: z.string(),
  version: z.string().describe('The lowest version that runs.'),
  associationStatus: association,
  elasticsearchAssociationStatus: association,
});

type Instance = KubeObject & { spec: z.infer<typeof spec>; status?: { version?: string } };

/** `running` has the versions that may have migrated the saved objects. */
export function problemsOf(kibana: Instance, running: (string | undefined)[] = []): FieldProblem[] {
  const { metadata, spec: given } = normalized(kibana);
  const misfits = shapeProblems(spec, given, 'spec');
  if (misfits.length > 0) return misfits;
  const { version, elasticsearchRef: ref = {} } = given;
  const newer = running.find((each) => each && compareVersions(each, version) > 0);
  const settings = settingEntries(given.config).map(([name]) => name);
  return [
    ...nameProblems(metadata.name),
    ...unsupported({
      'spec.elasticsearchRef.secretName': ref.secretName,
      'spec.elasticsearchRef.clientCertificateSecretName': ref.clientCertificateSecretName,
      'spec.enterpriseSearchRef': given.enterpriseSearchRef,
      'spec.packageRegistryRef': given.packageRegistryRef,
      'spec.monitoring': given.monitoring,
    }),
    ...problemAt(
      'spec.version',
      versionProblem(version) ?? (newer && `cannot be downgraded from ${newer} to ${version}`),
    ),
    ...problemAt(
      'spec.elasticsearchRef.name',
      !ref.name && (ref.namespace || ref.serviceName) && 'is required',
    ),
    ...(['name', 'namespace', 'serviceName'] as const).flatMap((field) =>
      problemAt(
        `spec.elasticsearchRef.${field}`,
        ref[field] && !isDnsLabel(ref[field]) && 'is not a valid name',
      ),
    ),
    ...settings.flatMap((name, at) =>
      problemAt('spec.config', settings.indexOf(name) < at && `${name} is set twice`),
    ),
    ...httpProblems(given.http),
    ...podTemplateProblems(given.podTemplate, 'spec.podTemplate'),
  ];
}

const fields = {
  description: 'A Kibana for an Elasticsearch cluster.',
  spec,
  status,
  scale: {
    specReplicasPath: '.spec.count',
    statusReplicasPath: '.status.count',
    labelSelectorPath: '.status.selector',
  },
  columns: [
    { name: 'Health', jsonPath: '.status.health' },
    { name: 'Nodes', jsonPath: '.status.availableNodes' },
    { name: 'Version', jsonPath: '.status.version' },
    { name: 'Ready', jsonPath: '.status.conditions[?(@.type=="Ready")].status', priority: 1 },
  ],
};

export const Kibana = defineResource({
  group: 'kibana.k8s.elastic.co',
  version: 'v1',
  kind: 'Kibana',
  plural: 'kibanas',
  shortNames: ['kb'],
  categories: ['elastic'],
  sharedCrd: true,
  ...fields,
  // Only what a write adds is refused, so that a flawed object can be paused or mended.
  validate(kibana, { old }) {
    const running = [old?.status?.version];
    const known = old ? problemsOf(old, running).map(describeProblem) : [];
    return problemsOf(kibana, running).filter((problem) => !known.includes(describeProblem(problem)));
  },
  // The reconcile refuses the same, so a stopped Longshore need not block edits.
  admission: { failurePolicy: 'Ignore' },
})
  .withVersion({ version: 'v1beta1', ...fields })
  .withVersion({ version: 'v1alpha1', served: false });

export type Kibana = ObjectOf<typeof Kibana>;

/** These are also the Deployment's selector. */
export function kibanaLabels(name: string): Record<string, string> {
  return { [TYPE_LABEL]: 'kibana', [NAME_LABEL]: name };
}
