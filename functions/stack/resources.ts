// The Pulumi Kubernetes Operator's kinds. No schema is stricter than its own, so that every stored object stays valid.
import { defineResource, dropFields, type ObjectOf, type PrinterColumn, z } from 'longshore';

export const FINALIZER = 'finalizer.stack.pulumi.com';
export const REQUEST_ANNOTATION = 'pulumi.com/reconciliation-request';

const text = (description: string): z.ZodOptional<z.ZodString> => z.string().optional().describe(description);
const flag = (description: string): z.ZodOptional<z.ZodBoolean> =>
  z.boolean().optional().describe(description);
const texts = (description: string): z.ZodOptional<z.ZodArray<z.ZodString>> =>
  z.array(z.string()).optional().describe(description);

const UNSUPPORTED = 'Not supported: it stalls the Stack.';
const unsupported = z.looseObject({}).optional().describe(UNSUPPORTED);
const anyValues = z.record(z.string(), z.unknown());

const resourceRef = z.object({
  type: z.string().describe('Secret or Literal.'),
  secret: z.object({ name: z.string(), key: z.string(), namespace: z.string().optional() }).optional(),
  literal: z.object({ value: z.string() }).optional(),
  env: z.object({ name: z.string() }).optional().describe(UNSUPPORTED),
  filesystem: z.object({ path: z.string() }).optional().describe(UNSUPPORTED),
});
const resourceRefs = z.record(z.string(), resourceRef).optional();

const configMapRef = z.object({ name: z.string(), key: z.string(), json: flag('Parse the value as JSON.') });

const gitAuth = z.object({
  accessToken: resourceRef.optional(),
  sshAuth: z.object({ sshPrivateKey: resourceRef, password: resourceRef.optional() }).optional(),
  basicAuth: z.object({ userName: resourceRef, password: resourceRef }).optional(),
  githubApp: unsupported,
});

const fluxSource = z.object({
  sourceRef: z.object({ apiVersion: z.string(), kind: z.string(), name: z.string() }),
  dir: text('The directory of the artifact that has Pulumi.yaml.'),
});

const prerequisite = z.object({
  name: z.string().describe('A Stack in the same namespace.'),
  requirement: z
    .object({ succeededWithinDuration: text('Such as 1h. An older success is repeated first.') })
    .optional(),
});

const fields = z.object({
  stack: z.string().describe("The stack's name in the backend: NAME, ORG/NAME or ORG/PROJECT/NAME."),
  backend: text('Where the state is kept, such as s3://bucket. Default: Pulumi Cloud.'),
  secretsProvider: text("What encrypts the stack's secrets, such as awskms://alias/name."),
  useLocalStackOnly: flag('Never create the stack in the backend.'),

  projectRepo: text('The URL of a git repository.'),
  branch: text('The branch to follow.'),
  commit: text('The commit to deploy, in place of a branch.'),
  repoDir: text('The directory of the repository that has Pulumi.yaml.'),
  shallow: flag('Fetch one commit without its history.'),
  gitAuth: gitAuth.optional(),
  gitAuthSecret: text('Deprecated: use gitAuth.'),
  fluxSource: fluxSource.optional(),
  programRef: z.object({ name: z.string() }).optional().describe('A Program in the same namespace.'),

  config: anyValues.optional().describe('Configuration values, each any JSON.'),
  configRef: z.record(z.string(), configMapRef).optional().describe('Configuration from ConfigMaps.'),
  secretsRef: resourceRefs.describe('Secret configuration.'),
  envRefs: resourceRefs.describe('Environment variables for Pulumi and the program.'),
  environment: texts('Pulumi ESC environments.'),
  secrets: z.record(z.string(), z.string()).optional().describe('Deprecated: use secretsRef.'),
  envs: texts('Deprecated: use envRefs.'),
  envSecrets: texts('Deprecated: use envRefs.'),
  accessTokenSecret: text('Deprecated: use envRefs.'),

  refresh: flag('Refresh the state before each update.'),
  expectNoRefreshChanges: flag('Fail if a refresh would find a change.'),
  preview: flag('Only preview. Nothing is applied or destroyed.'),
  targets: texts('The URNs of the only resources to update.'),
  targetDependents: flag('Also update what depends on the targets.'),
  prerequisites: z.array(prerequisite).optional().describe('Stacks that must have succeeded first.'),
  destroyOnFinalize: flag('Destroy the resources when this object is deleted.'),
  runProgram: flag('Run the program during that destroy.'),

  resyncFrequencySeconds: z.int().optional().describe('How often to poll and resync. Default and least: 60.'),
  continueResyncOnCommitMatch: flag('Update at every resync, even if nothing has changed.'),
  retryMaxBackoffDurationSeconds: z
    .int()
    .optional()
    .describe('The longest wait for a retry. Default: a day.'),
  retryOnUpdateConflict: flag('Keep trying while something else has locked the stack.'),

  paths: texts(UNSUPPORTED),
  serviceAccountName: text("The account of the update's pod. Default: default."),
  workspaceTemplate: z
    .looseObject({})
    .optional()
    .describe("Shapes the update's pod: its image, env, resources and podTemplate."),
  updateTemplate: z
    .looseObject({})
    .optional()
    .describe("Options of Pulumi's update, such as parallel or replace."),
  workspaceReclaimPolicy: text(
    'Retain, the default, keeps an ended pod until the next update. Delete removes it after a success.',
  ),
});

// Loose, so that an unknown field stalls the Stack, where the API server would drop it.
const spec = fields.loose() as unknown as typeof fields;

const currentUpdate = z
  .object({ name: z.string(), generation: z.int(), reconcileRequest: z.string(), commit: z.string() })
  .partial();

const lastUpdate = z
  .object({
    name: z.string(),
    type: z.string().describe('up, preview or destroy.'),
    state: z.string().describe('succeeded or failed.'),
    message: z.string(),
    generation: z.int(),
    reconcileRequest: z.string(),
    lastAttemptedCommit: z.string(),
    lastSuccessfulCommit: z.string(),
    lastResyncTime: z.string().describe('When it ended.'),
    permalink: z.string(),
    failures: z.int().describe('Failed attempts in a row at this generation, revision and request.'),
  })
  .partial();

export const projectInfo = z.object({
  name: z.string(),
  runtime: z.string(),
  backend: z.string().optional(),
});

export const deployment = z.object({
  id: z.string().describe('A digest of the backend, project and stack.'),
  stack: z.string(),
  project: projectInfo,
});

const status = z.object({
  observedReconcileRequest: z.string(),
  outputs: anyValues.describe('The outputs of the last successful update. A secret one is [secret].'),
  currentUpdate: currentUpdate.describe('An update that has begun and has no result yet.'),
  lastUpdate,
  projectInfo: projectInfo.describe('What a destroy needs to know when the source is gone.'),
  deployments: z.array(deployment).describe('The backend stacks that may have its resources, oldest first.'),
});

const reasonOf = (type: string): PrinterColumn => ({
  name: type,
  jsonPath: `.status.conditions[?(@.type=="${type}")].reason`,
});

const version = {
  description: 'A Pulumi stack that is kept deployed from its source.',
  spec,
  status,
  rules: [{ rule: 'size(self.metadata.name) <= 42', message: 'the name must have at most 42 characters' }],
  columns: [
    { name: 'Last Update', jsonPath: '.status.lastUpdate.state' },
    reasonOf('Reconciling'),
    reasonOf('Stalled'),
    { name: 'Stack', jsonPath: '.spec.stack', priority: 1 },
    { name: 'Last Commit', jsonPath: '.status.lastUpdate.lastAttemptedCommit', priority: 1 },
    { name: 'Permalink', jsonPath: '.status.lastUpdate.permalink', priority: 1 },
  ],
};

const names = { group: 'pulumi.com', categories: ['pulumi'], sharedCrd: true };

/** Each of these fields can hold a secret in plain text, so the mirror drops them, and a run reads its Stack live. */
const PRIVATE_FIELDS = [
  'backend',
  'secretsProvider',
  'projectRepo',
  'gitAuth',
  'config',
  'secrets',
  'secretsRef',
  'envRefs',
  'workspaceTemplate',
  'updateTemplate',
];

export const Stack = dropFields(
  defineResource({ ...names, kind: 'Stack', version: 'v1', ...version }).withVersion({
    ...version,
    version: 'v1alpha1',
    deprecated: 'pulumi.com/v1alpha1 Stack is deprecated. Use pulumi.com/v1.',
  }),
  ...PRIVATE_FIELDS.map((field) => `spec.${field}`),
  'status.outputs',
);

const program = defineResource({
  ...names,
  kind: 'Program',
  version: 'v1',
  description: 'A Pulumi YAML program, for Stacks to name in programRef.',
  fields: z.object({
    program: z
      .looseObject({
        configuration: anyValues.optional(),
        resources: anyValues.optional(),
        variables: anyValues.optional(),
        outputs: anyValues.optional(),
        packages: anyValues.optional(),
      })
      .optional(),
  }),
  status: z.object({
    artifact: z.looseObject({}).describe('Written by the Pulumi operator. Longshore serves no artifact.'),
  }),
});

/** A program can hold secrets too. */
export const Program = dropFields(program, 'program');

export type Stack = ObjectOf<typeof Stack>;
export type Program = ObjectOf<typeof Program>;
export type StackSpec = z.output<typeof fields>;
export type ResourceRef = z.output<typeof resourceRef>;
export type GitAuth = z.output<typeof gitAuth>;
export type FluxSource = z.output<typeof fluxSource>;
export type Prerequisite = z.output<typeof prerequisite>;
export type CurrentUpdate = z.output<typeof currentUpdate>;
export type LastUpdate = z.output<typeof lastUpdate>;
export type Deployment = z.output<typeof deployment>;
