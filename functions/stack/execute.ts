// One update, from its source to its result. Both runners call this: the local one in a worker, and the other in a pod.
// It knows nothing of the cluster. What it needs comes as JSON, and what it learns goes into a record.
import { z } from 'longshore';
import { checkDeployed, type Deployed, deployedProjectOf, judgeAbsence, without } from './deployments.ts';
import { fitOutputs } from './outputs.ts';
import { StackProblem, STALLED_REASONS, unavailable } from './problem.ts';
import { type PulumiSettings, readProject, runPulumi } from './pulumi/index.ts';
import type { EngineContext, ProjectInfo, PulumiOutcome, PulumiRequest } from './pulumi/types.ts';
import { deployment, projectInfo } from './resources.ts';

const text = z.string().max(4000);

const UpdateResult = z.discriminatedUnion('state', [
  z.object({
    state: z.enum(['succeeded', 'failed']),
    message: text,
    permalink: text.optional(),
    outputs: z.record(z.string(), z.unknown()).optional(),
  }),
  /** Nothing ran. `retry` is that of a `StackProblem`. */
  z.object({
    state: z.literal('blocked'),
    message: text,
    reason: z.enum(STALLED_REASONS),
    retry: z.boolean(),
  }),
]);
export type UpdateResult = z.output<typeof UpdateResult>;

/** What the next update must know if this one is killed, and at last its result. A pod's is written beside its program. */
export const UpdateRecord = z.object({
  claims: text.optional(),
  projectInfo: projectInfo.optional(),
  deployments: z.array(deployment).max(1000).optional(),
  /** Each is worth a Warning Event. */
  notes: z
    .array(z.object({ reason: z.string().regex(/^\w{1,64}$/), message: text }))
    .max(100)
    .optional(),
  result: UpdateResult.optional(),
});
export type UpdateRecord = z.output<typeof UpdateRecord>;

/** One update, as JSON. It holds the Stack's secrets. `status` has what earlier updates deployed. */
export interface UpdateSpec extends Deployed {
  request: Omit<PulumiRequest, 'project' | 'saveClaims' | 'onStart' | 'onUp' | 'onEmptied'>;
}

/** What a runner provides. */
export interface UpdateHost {
  ctx: EngineContext;
  settings: PulumiSettings;
  /** Gives the project's directory, or throws `StackProblem`. Absent for a destroy that is to go without the source. */
  source: (() => Promise<string>) | undefined;
  /** Must store the record where the next update finds it. Pulumi waits for that, and does not go on if it throws. */
  save(record: UpdateRecord): Promise<void>;
}

/** Throws what `runPulumi` and `save` do, except for a `StackProblem`, which is a result. */
export async function execute(
  spec: UpdateSpec,
  host: UpdateHost,
): Promise<UpdateRecord & { result: UpdateResult }> {
  const before = { projectInfo: spec.status?.projectInfo, deployments: spec.status?.deployments };
  const record: UpdateRecord = { ...before, claims: spec.request.claims };
  const result = await run(spec, host, record).then(resultOf, (error: unknown): UpdateResult => {
    if (!(error instanceof StackProblem)) throw error;
    return { state: 'blocked', reason: error.reason, message: error.message, retry: error.retry };
  });
  return { ...record, ...(result.state === 'blocked' && before), result };
}

async function run(spec: UpdateSpec, host: UpdateHost, record: UpdateRecord): Promise<PulumiOutcome> {
  const { request } = spec;
  const { ctx, settings } = host;
  const isDestroy = request.operation === 'destroy';
  const save = (changes: UpdateRecord): Promise<void> => host.save(Object.assign(record, changes));
  const hooks: Pick<PulumiRequest, 'onStart' | 'onUp' | 'onEmptied' | 'saveClaims'> = {
    onStart(project, id) {
      if (isDestroy) checkDeployed(spec, id);
      return save({ projectInfo: record.projectInfo ?? project });
    },
    onUp: (project, id) =>
      save({
        projectInfo: project,
        deployments: [...without(record.deployments, id), { id, stack: request.stack, project }],
      }),
    onEmptied: (id) => save({ deployments: without(record.deployments, id) }),
    saveClaims: (claims) => save({ claims }),
  };
  async function attempt(project: string | ProjectInfo, timeout: number | undefined): Promise<PulumiOutcome> {
    const outcome = await runPulumi(ctx, settings, {
      ...request,
      ...hooks,
      project,
      timeout,
      claims: record.claims,
    });
    record.claims = outcome.claims;
    record.projectInfo ??= outcome.project;
    record.notes = [...(record.notes ?? []), ...outcome.notes];
    if (!isDestroy) return outcome;
    const namesBackend =
      typeof project === 'string' ||
      request.backend ||
      request.inputs.env.PULUMI_BACKEND_URL ||
      project.backend;
    return judgeAbsence(spec, outcome, Boolean(namesBackend));
  }
  if (!isDestroy) return attempt(await host.source!(), request.timeout);

  const project = await projectToDestroy(spec, host);
  const startedAt = Date.now();
  const outcome = await attempt(project, request.timeout);
  const known = typeof project === 'string' && !request.runProgram && deployedProjectOf(spec);
  if (!known || outcome.state !== 'failed' || !outcome.isSourceAtFault) return outcome;
  ctx.log.info(`Destroying without the source: ${outcome.message.split(':')[0]}`);
  return attempt(known, request.timeout && Math.max(1, request.timeout - (Date.now() - startedAt)));
}

/** The source is preferred, since it has the stack's settings file and what a dynamic provider needs. */
async function projectToDestroy(
  spec: UpdateSpec,
  { ctx, source }: UpdateHost,
): Promise<string | ProjectInfo> {
  const known = deployedProjectOf(spec);
  if (!source) return known!;
  try {
    const directory = await source();
    if (!known) return directory;
    const found = await readProject(directory).catch(() => undefined);
    if (found?.name === known.name && (!known.backend || found.backend === known.backend)) return directory;
    throw unavailable(`The source no longer has the project ${known.name} as it was deployed`);
  } catch (error) {
    if (!(error instanceof StackProblem) || !known || spec.request.runProgram) throw error;
    ctx.log.info(`Destroying without the source: ${error.message}`);
    return known;
  }
}

function resultOf(outcome: PulumiOutcome): UpdateResult {
  const { message } = outcome;
  switch (outcome.state) {
    case 'succeeded':
      return {
        state: outcome.state,
        message,
        permalink: outcome.permalink,
        outputs: fitOutputs(outcome.outputs ?? {}),
      };
    case 'failed':
      return { state: outcome.state, message, permalink: outcome.permalink };
    case 'refused':
      return { state: 'blocked', message, reason: outcome.reason, retry: false };
    case 'locked':
      return { state: 'blocked', message, reason: 'UpdateConflict', retry: true };
    case 'pending':
      return { state: 'blocked', message, reason: 'PendingOperations', retry: true };
  }
}
