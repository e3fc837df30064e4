// Describes an update that is due, and hands it to the runner.
import { randomBytes } from 'node:crypto';
import { reconciling } from './conditions.ts';
import type { UpdateSpec } from './execute.ts';
import { type Attempt, claimsOf, requestOf } from './history.ts';
import { runLocally } from './local-runner.ts';
import { startPod } from './pod/start.ts';
import type { Update } from './progress.ts';
import {
  CLEAR_PENDING_ANNOTATION,
  type Operation,
  type PulumiInputs,
  UNLOCK_ANNOTATION,
} from './pulumi/types.ts';
import { report, type StackResult, type StackRun } from './run.ts';
import type { Origin } from './sources/index.ts';
import { updateOptionsOf } from './templates.ts';

export interface Plan {
  operation: Operation;
  inputs: PulumiInputs;
  /** Undefined for a destroy that is to go without the source. */
  origin: Origin | undefined;
  commit: string | undefined;
  /** Why it runs, for people. */
  cause: string;
}

export function operationOf({ stack }: StackRun): Operation {
  return stack.spec.preview ? 'preview' : 'up';
}

export function reportDryRun(run: StackRun, operation: Operation, cause: string): StackResult {
  const message = `Would run pulumi ${operation}, because ${cause}`;
  // A plan shows warnings, and no status.
  run.ctx.event({ type: 'Warning', reason: 'UpdateWithheld', message });
  return report(run, reconciling('StackProcessing', message));
}

export function update(run: StackRun, plan: Plan): Promise<Update> {
  const { stack, settings } = run;
  const isInPod = settings.runner === 'pod';
  const attempt: Attempt = {
    name: [stack.metadata.name, ...(isInPod ? [plan.operation] : []), randomBytes(5).toString('hex')].join(
      '-',
    ),
    type: plan.operation,
    generation: stack.metadata.generation,
    reconcileRequest: requestOf(stack),
    commit: plan.commit,
  };
  const due = { attempt, cause: plan.cause, origin: plan.origin, spec: specOf(run, plan) };
  return isInPod ? startPod(run, due) : runLocally(run, due);
}

function specOf({ stack, settings }: StackRun, { operation, inputs, cause }: Plan): UpdateSpec {
  const { spec, metadata } = stack;
  const { projectInfo, deployments, lastUpdate } = stack.status ?? {};
  const { target: targets, remove, message, ttlAfterCompleted, ...options } = updateOptionsOf(spec);
  return {
    status: { projectInfo, deployments, lastUpdate },
    request: {
      ...options,
      operation,
      inputs,
      namespace: metadata.namespace!,
      stack: spec.stack,
      backend: spec.backend || undefined,
      secretsProvider: spec.secretsProvider || undefined,
      useLocalStackOnly: spec.useLocalStackOnly,
      environment: spec.environment,
      expectNoRefreshChanges: spec.expectNoRefreshChanges,
      targets,
      keepsStack: remove === false,
      timeout: settings.timeout,
      message: message ?? `Stack ${metadata.namespace}/${metadata.name}: ${cause}`,
      unlock: metadata.annotations?.[UNLOCK_ANNOTATION],
      clearPending: metadata.annotations?.[CLEAR_PENDING_ANNOTATION],
      claims: claimsOf(stack),
    },
  };
}
