// Runs Pulumi once for a Stack, and turns how it went into a status.
import { randomBytes } from 'node:crypto';
import { BusyError } from 'longshore';
import { conditionsAfter, reconciling } from './conditions.ts';
import { checkDeployed, without } from './deployments.ts';
import { type Attempt, claimsOf, lastUpdateAfter, requestOf, withClaims } from './history.ts';
import { fitOutputs } from './outputs.ts';
import { StackProblem } from './problem.ts';
import { CLEAR_PENDING_ANNOTATION, runPulumi, UNLOCK_ANNOTATION } from './pulumi/index.ts';
import type { Operation, ProjectInfo, PulumiOutcome, PulumiRequest } from './pulumi/types.ts';
import type { CurrentUpdate, LastUpdate, Stack } from './resources.ts';
import { withRequeue, readLive, type StackResult, report, reportProblem, type StackRun } from './run.ts';
import { blockedDelayOf, resyncPeriodOf } from './schedule.ts';

export interface Plan extends Pick<PulumiRequest, 'operation' | 'project' | 'inputs'> {
  commit: string | undefined;
  /** Why it runs, for people. */
  cause: string;
  /** The project to destroy without the source, if the source makes the destroy fail. */
  fallback?: ProjectInfo | undefined;
  /** May replace Pulumi's outcome before it is recorded. */
  judge?(outcome: PulumiOutcome, project: Plan['project']): PulumiOutcome;
}

export interface Update {
  report: StackResult;
  /** Undefined if Pulumi did not get to run. The report then says when to come back. */
  last?: LastUpdate;
}

/** What a later destroy will need. The hooks of `statusHooks` update it while Pulumi runs. */
type DeploymentRecord = Pick<NonNullable<Stack['status']>, 'projectInfo' | 'deployments'>;

export function operationOf({ stack }: StackRun): Operation {
  return stack.spec.preview ? 'preview' : 'up';
}

export function reportDryRun(run: StackRun, operation: Operation, cause: string): StackResult {
  const message = `Would run pulumi ${operation}, because ${cause}`;
  // A plan shows warnings, and no status.
  run.ctx.event({ type: 'Warning', reason: 'UpdateWithheld', message });
  return report(run, reconciling('StackProcessing', message));
}

export async function update(run: StackRun, plan: Plan): Promise<Update> {
  const { stack, ctx, settings } = run;
  const attempt: Attempt = {
    name: `${stack.metadata.name}-${randomBytes(5).toString('hex')}`,
    type: plan.operation,
    generation: stack.metadata.generation,
    reconcileRequest: requestOf(stack),
    commit: plan.commit,
  };
  const record: DeploymentRecord = {
    projectInfo: stack.status?.projectInfo,
    deployments: stack.status?.deployments,
  };
  const request = { ...requestFor(run, plan), ...statusHooks(run, plan, attempt, record) };
  const startedAt = Date.now();
  let outcome: PulumiOutcome;
  try {
    outcome = await runPulumi(ctx, settings.pulumi, request);
    for (const note of outcome.notes) ctx.event({ type: 'Warning', ...note });
    if (plan.fallback && outcome.state === 'failed' && outcome.isSourceAtFault) {
      ctx.log.info(`Destroying without the source: ${outcome.message.split(':')[0]}`);
      request.project = plan.fallback;
      const timeout = Math.max(1, settings.timeout - (Date.now() - startedAt));
      outcome = await runPulumi(ctx, settings.pulumi, { ...request, claims: outcome.claims, timeout });
      for (const note of outcome.notes) ctx.event({ type: 'Warning', ...note });
    }
  } catch (error) {
    if (!(error instanceof BusyError)) throw error;
    const waiting = reconciling('StackProcessing', 'Waiting for another update of the same backend stack');
    // The key is enqueued when the lease becomes free, so this timer is only a backstop.
    return { report: withRequeue(resyncPeriodOf(stack.spec), report(run, waiting)) };
  }
  return conclude(run, attempt, plan.judge?.(outcome, request.project) ?? outcome, record);
}

function requestFor({ stack, settings }: StackRun, plan: Plan): Omit<PulumiRequest, 'saveClaims'> {
  const { spec, metadata } = stack;
  return {
    operation: plan.operation,
    project: plan.project,
    inputs: plan.inputs,
    namespace: metadata.namespace!,
    stack: spec.stack,
    backend: spec.backend || undefined,
    secretsProvider: spec.secretsProvider || undefined,
    useLocalStackOnly: spec.useLocalStackOnly,
    environment: spec.environment,
    refresh: spec.refresh,
    expectNoRefreshChanges: spec.expectNoRefreshChanges,
    targets: spec.targets,
    targetDependents: spec.targetDependents,
    runProgram: spec.runProgram,
    timeout: settings.timeout,
    message: `Stack ${metadata.namespace}/${metadata.name}: ${plan.cause}`,
    unlock: metadata.annotations?.[UNLOCK_ANNOTATION],
    clearPending: metadata.annotations?.[CLEAR_PENDING_ANNOTATION],
    claims: claimsOf(stack),
  };
}

/** Writes to the status what the next run must know if this one is killed. */
function statusHooks(
  run: StackRun,
  plan: Plan,
  attempt: Attempt,
  record: DeploymentRecord,
): Pick<PulumiRequest, 'onStart' | 'onUp' | 'onEmptied' | 'saveClaims'> {
  const { stack, ctx } = run;
  const { type, ...current } = attempt;
  const running = reconciling('StackProcessing', `Running pulumi ${type}, because ${plan.cause}`);
  let claims = claimsOf(stack);
  const save = (): Promise<void> =>
    ctx.setStatus(report(run, running, { currentUpdate: withClaims(current, claims), ...record }));
  return {
    async onStart(project, id) {
      if (type === 'destroy') checkDeployed(stack, id);
      record.projectInfo ??= project;
      await save();
      checkKept(current, (await readLive(stack, ctx)).status?.currentUpdate);
      ctx.log.info(`Running pulumi ${type}, because ${plan.cause}`);
    },
    onUp(project, id) {
      record.projectInfo = project;
      record.deployments = [...without(record.deployments, id), { id, stack: stack.spec.stack, project }];
      return save();
    },
    onEmptied(id) {
      record.deployments = without(record.deployments, id);
      return save();
    },
    saveClaims(text) {
      claims = text;
      return save();
    },
  };
}

/** An old CRD silently prunes these fields, and a Stack that cannot record an update would repeat it for ever. */
function checkKept(written: CurrentUpdate, kept: CurrentUpdate | undefined): void {
  if (kept?.generation === written.generation && kept?.reconcileRequest === written.reconcileRequest) return;
  throw new StackProblem(
    'CrdOutdated',
    'The installed Stack CRD cannot record an update. Replace it with that of `longshore manifests crds --functions stack`',
  );
}

function conclude(run: StackRun, attempt: Attempt, outcome: PulumiOutcome, record: DeploymentRecord): Update {
  const { stack, ctx } = run;
  const { status } = stack;
  if (outcome.state !== 'succeeded' && outcome.state !== 'failed') {
    const blocked = reportBlocked(run, outcome);
    // Nothing ran, so what the hooks wrote to the status is undone.
    const restored = {
      currentUpdate: withClaims(status?.currentUpdate, outcome.claims),
      projectInfo: status?.projectInfo,
      deployments: status?.deployments,
    };
    return { report: { ...blocked, status: { ...blocked.status, ...restored } } };
  }
  const last = lastUpdateAfter(stack, attempt, outcome, Date.now());
  const fields: StackResult['status'] = {
    lastUpdate: last,
    currentUpdate: withClaims(undefined, outcome.claims),
    projectInfo: record.projectInfo ?? outcome.project,
    deployments: record.deployments,
  };
  if (outcome.state === 'succeeded' && attempt.type !== 'preview') {
    fields.outputs = fitOutputs(outcome.outputs ?? {});
  }
  const message = `pulumi ${attempt.type} ${outcome.state} (${attempt.name}): ${outcome.message}`;
  if (outcome.state === 'succeeded') ctx.event({ reason: 'StackUpdateSuccessful', message });
  else ctx.event({ type: 'Warning', reason: 'StackUpdateFailure', message });
  ctx.log[outcome.state === 'succeeded' ? 'info' : 'warn'](`pulumi ${attempt.type} ${outcome.state}`);
  return { report: report(run, conditionsAfter(last), fields), last };
}

function reportBlocked(run: StackRun, outcome: PulumiOutcome): StackResult {
  const { message } = outcome;
  if (outcome.state === 'refused') return reportProblem(run, new StackProblem(outcome.reason, message));
  const delay = blockedDelayOf(run.stack, Date.now());
  if (outcome.state === 'locked' && run.stack.spec.retryOnUpdateConflict) {
    return withRequeue(delay, report(run, reconciling('RetryingAfterFailure', message)));
  }
  const reason = outcome.state === 'locked' ? 'UpdateConflict' : 'PendingOperations';
  return withRequeue(delay, reportProblem(run, new StackProblem(reason, message)));
}
