// `longshore/config-audit`, for a module that adds checks.
export {
  type Check,
  type CheckInfo,
  defineCheck,
  definePodCheck,
  type Fault,
  type PodCheck,
} from './check.ts';
export { BUILT_IN_CHECKS } from './checks/index.ts';
export { configAudit, type ConfigAuditOptions } from './controllers.ts';
export { evaluate, type Outcome } from './evaluate.ts';
export type { PodView } from './check.ts';
