import type { Context } from 'longshore';

/** Names the backend locks whose holders a person knows to be gone. */
export const UNLOCK_ANNOTATION = 'longshore.dev/unlock';

/** Names the pending operations that a person wants cleared. */
export const CLEAR_PENDING_ANNOTATION = 'longshore.dev/clear-pending-operations';

export type Operation = 'up' | 'preview' | 'destroy';

export type EngineContext = Pick<Context, 'cluster' | 'exec' | 'lease' | 'log' | 'signal' | 'tempDir'>;

/** What `Pulumi.yaml` says of a project, which is enough to destroy its stacks. */
export interface ProjectInfo {
  name: string;
  runtime: string;
  /** The backend that the file names, unless its URL holds a login or a token. */
  backend?: string | undefined;
}

/** A Stack's references, resolved. */
export interface PulumiInputs {
  /** Any JSON. A key without a colon belongs to the project. */
  config: Record<string, unknown>;
  /** Configuration that Pulumi encrypts. It wins over `config`. */
  secrets: Record<string, string>;
  /** In a pod, the whole environment. */
  env: Record<string, string>;
  /** Values that no message or output may show, beside those of `secrets`. */
  sensitive: string[];
}

export interface PulumiRequest {
  operation: Operation;
  /** The Stack's namespace. */
  namespace: string;
  /** The directory that has `Pulumi.yaml`. A destroy can do with what an earlier outcome said of it. */
  project: string | ProjectInfo;
  inputs: PulumiInputs;
  stack: string;
  backend?: string | undefined;
  secretsProvider?: string | undefined;
  useLocalStackOnly?: boolean | undefined;
  environment?: string[] | undefined;
  refresh?: boolean | undefined;
  /** Fails an `up` or a preview if a refresh would find a change. */
  expectNoRefreshChanges?: boolean | undefined;
  /** A destroy takes no notice of these two: it removes the whole stack. */
  targets?: string[] | undefined;
  targetDependents?: boolean | undefined;
  /** How many resources Pulumi works on at once. Below 1, Pulumi decides. */
  parallel?: number | undefined;
  /** URNs that an `up` or a preview replaces. */
  replace?: string[] | undefined;
  /** Fails an `up` or a preview that finds a change. An `up` has made the change by then. */
  expectNoChanges?: boolean | undefined;
  /** Has an `up` or a destroy go on with other resources after one fails. The outcome is still `failed`. */
  continueOnError?: boolean | undefined;
  /** Has a destroy leave the empty stack in the backend. */
  keepsStack?: boolean | undefined;
  /** Has a destroy run the program. It needs a directory. */
  runProgram?: boolean | undefined;
  /** Milliseconds for all commands together. Pulumi is then interrupted, and the outcome is `failed`. */
  timeout?: number | undefined;
  /** For the backend's history. */
  message?: string | undefined;
  /** The ids of locks whose holders a person knows to be gone, with commas between them. */
  unlock?: string | undefined;
  /** The `token` of the pending operations that a person wants cleared, or `always`. */
  clearPending?: string | undefined;
  /** The text that `saveClaims` or an outcome last gave for this Stack. */
  claims?: string | undefined;
  /**
   * Must store the text where the next run finds it, even after a SIGKILL and a loss of Redis. It is called before
   * each command that locks the stack, and is the only proof that a lock is ours. It has no secret, and under 1 KiB.
   */
  saveClaims(claims: string): Promise<void>;
  /** Called once the lease is held, before anything is changed. `id` names the backend stack, and has no secret. */
  onStart?(project: ProjectInfo, id: string): Promise<void> | void;
  /** Called just before `up`, from when the stack may have resources. */
  onUp?(project: ProjectInfo, id: string): Promise<void>;
  /** Called once a destroy has left no resource, before the stack is removed. */
  onEmptied?(id: string): Promise<void>;
}

export interface PendingOperation {
  /** Such as `creating`. */
  type: string;
  urn: string;
}

export type Ending =
  | {
      state: 'succeeded';
      /** After `up`. Secrets are `[secret]`. */
      outputs?: Record<string, unknown> | undefined;
      permalink?: string | undefined;
      /** A destroy found no such stack in the backend. */
      wasAbsent?: boolean;
    }
  /** Worth another try. */
  | {
      state: 'failed';
      permalink?: string | undefined;
      /** The project's dependencies or required configuration stopped the run, which a destroy can do without. */
      isSourceAtFault?: boolean;
    }
  /** Nothing ran, and nothing will until the Stack, its source, its image or the worker's settings change. */
  | { state: 'refused'; reason: 'SpecInvalid' | 'PulumiVersionTooLow' }
  /** Someone holds the backend's lock, or may. Nothing ran. The lock can go at any time, so look again. */
  | { state: 'locked'; ids: string[] }
  /** An earlier update was cut off in these, of which one or more create a resource. Nothing ran. */
  | { state: 'pending'; operations: PendingOperation[]; token: string };

export type PulumiOutcome = Ending & {
  /** For people: at most 2,000 characters, and no secret. */
  message: string;
  /** Undefined if `Pulumi.yaml` could not be read. */
  project: ProjectInfo | undefined;
  /** Replaces what `saveClaims` stored. Undefined removes that. */
  claims: string | undefined;
  /** What was done on the way, such as the release of a lock. Each is worth a Warning Event. */
  notes: { reason: 'LockReleased' | 'PendingOperationsCleared' | 'PendingOperations'; message: string }[];
};
