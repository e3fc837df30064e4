// The exports of `longshore/testing`.

export type { Admin } from './admin.ts';
export { readObjects } from './read-objects.ts';
export {
  type Sandbox,
  type SandboxCluster,
  type SandboxClusterOptions,
  type SandboxOptions,
  startSandbox,
} from './sandbox.ts';
export type { FailingKey, SettleOptions } from './settler.ts';
