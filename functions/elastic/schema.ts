// The fields of an Elasticsearch, and the parts that a Kibana shares. None has a default, since ECK's CRD would lack it.
import { intOrString, type PodSpec, schemas, z } from 'longshore';

export interface PodTemplate {
  metadata?: z.infer<typeof metadata>;
  spec?: Partial<PodSpec>;
}

const strings = z.record(z.string(), z.string());
const secretRef = z.object({ secretName: z.string().optional() });

export const metadata = z.looseObject({ labels: strings.optional(), annotations: strings.optional() });

/** It is in the schema so that it is refused by name, and not silently dropped. */
export const refused = z.unknown().optional().describe('Not supported by Longshore.');

/** Validation checks what is inside, which would add 70 KiB to each version of the CRD. */
export const podTemplate = (z.looseObject({}) as z.ZodType<PodTemplate, PodTemplate>)
  .optional()
  .describe('Merged over the default Pod. Containers, volumes and variables are matched by name.');

export const config = z.looseObject({}).optional().describe('Settings, with dotted or nested keys.');

export const resources = schemas.ResourceRequirements.optional().describe(
  "The main container's requests and limits. They override those in podTemplate.",
);

export const secureSettings = z
  .array(
    z.object({
      secretName: z.string(),
      entries: z.array(z.object({ key: z.string(), path: z.string().optional() })).optional(),
    }),
  )
  .optional()
  .describe('Secrets whose keys go into the keystore. With entries, only those, each renamed to its path.');

export const service = z.object({ metadata, spec: schemas.ServiceSpec }).partial();

const selfSignedCertificate = z.object({
  disabled: z.boolean().optional().describe('Serve plain HTTP, unless a certificate is given.'),
  subjectAltNames: z.array(z.object({ dns: z.string(), ip: z.string() }).partial()).optional(),
});

export const http = z
  .object({
    service,
    tls: z.object({ certificate: secretRef, selfSignedCertificate, client: refused }).partial(),
  })
  .partial()
  .optional()
  .describe('The Service that clients use, and its certificate.');

const claimTemplate = z.object({
  apiVersion: z.string().optional(),
  kind: z.string().optional(),
  metadata: metadata.extend({ name: z.string() }),
  spec: schemas.PersistentVolumeClaimSpec,
  status: z.unknown().optional(),
});

const nodeSet = z.object({
  name: z.string().describe('A new name makes a new set, to which the data is moved.'),
  // One Secret holds the certificates of all its nodes.
  count: z.int32().min(0).max(500).optional(),
  config,
  resources,
  podTemplate,
  volumeClaimTemplates: z
    .array(claimTemplate)
    .optional()
    .describe('Default: 1Gi, named elasticsearch-data. A claim can later only grow.'),
  zoneAwareness: refused,
});

const changeBudget = z.object({
  maxUnavailable: z.int32().optional().describe('Default: 1. Negative for no limit.'),
  maxSurge: z.int32().optional().describe('Pods beyond the wanted number. Default, or negative: no limit.'),
});

const disruptionBudget = z.object({
  minAvailable: intOrString(),
  maxUnavailable: intOrString(),
  selector: schemas.LabelSelector,
  unhealthyPodEvictionPolicy: z.string(),
});

export const elasticsearchSpec = z.object({
  version: z.string().describe('Such as 9.1.0. It can only rise.'),
  image: z.string().optional().describe("Default: Elastic's image of that version."),
  nodeSets: z.array(nodeSet).min(1).describe('Groups of like nodes. Each becomes a StatefulSet.'),
  http,
  transport: z.object({ service, tls: refused }).partial().optional(),
  secureSettings,
  auth: z
    .object({ fileRealm: z.array(secretRef), roles: z.array(secretRef), disableElasticUser: z.boolean() })
    .partial()
    .optional()
    .describe('Secrets with more users and roles.'),
  updateStrategy: z.object({ changeBudget }).partial().optional(),
  podDisruptionBudget: z
    .object({ metadata, spec: disruptionBudget.partial() })
    .partial()
    .optional()
    .describe('Replaces the default budget. If empty, there is none.'),
  volumeClaimDeletePolicy: z
    .enum(['DeleteOnScaledownAndClusterDeletion', 'DeleteOnScaledownOnly'])
    .optional()
    .describe('By default, deleting the cluster deletes its data.'),
  revisionHistoryLimit: z.int32().min(0).optional(),
  serviceAccountName: z.string().optional().describe('Has no effect: only remoteClusters would use it.'),
  remoteClusters: refused,
  remoteClusterServer: refused,
  monitoring: refused,
});

export const elasticsearchStatus = z.object({
  health: z.enum(['green', 'yellow', 'red', 'unknown']),
  availableNodes: z.int32().describe('The Pods that are ready.'),
  version: z.string().describe('The lowest version that runs.'),
  phase: z.enum(['Ready', 'ApplyingChanges', 'MigratingData', 'Stalled', 'Invalid']),
  inProgressOperations: z.object({
    downscale: z.object({
      nodes: z.array(z.object({ name: z.string(), shutdownStatus: z.string() })).optional(),
    }),
    // ECK's CRD requires these two.
    upgrade: z.object({}),
    upscale: z.object({}),
  }),
});

export type ElasticsearchSpec = z.infer<typeof elasticsearchSpec>;
export type ElasticsearchStatus = Partial<z.infer<typeof elasticsearchStatus>>;
export type NodeSet = z.infer<typeof nodeSet>;
export type ClaimTemplate = Pick<z.infer<typeof claimTemplate>, 'metadata' | 'spec'>;
export type Http = z.infer<typeof http>;
export type SecureSettings = z.infer<typeof secureSettings>;
export type ServiceTemplate = z.infer<typeof service>;
