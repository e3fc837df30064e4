// The exports of `longshore/testing`.

export type { Admin } from './admin.ts';
export {
  type CrashFinding,
  type CrashReport,
  CrashTestError,
  type CrashTestOptions,
  type Fault,
} from './crash-test.ts';
export type { LocalAddress } from './node.ts';
export { readObjects } from './read-objects.ts';
export type { Step } from './replay.ts';
export {
  runOnce,
  type RunOnceOptions,
  type ServiceStandIn,
  type SimulatedRun,
  type SimulatedWrite,
} from './run-once.ts';
export {
  type Sandbox,
  type SandboxCluster,
  type SandboxClusterOptions,
  type SandboxOptions,
  startSandbox,
  type TimerFilter,
} from './sandbox.ts';
export type { FailingKey, SettleOptions } from './settler.ts';
