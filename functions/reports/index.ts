// What config-audit, vulnerabilities and cis share. It is no function of its own.
export * from './compliance-kind.ts';
export { type Draft, isIntact, isOurs, SPEC_HASH_LABEL, timestamp } from './draft.ts';
export * from './kinds.ts';
export * from './metrics.ts';
export * from './names.ts';
export * from './retired.ts';
export { revisionOf } from './revisions.ts';
export * from './scope.ts';
export * from './settings.ts';
export * from './store.ts';
export * from './subjects.ts';
export * from './workload-kinds.ts';
export * from './workloads.ts';
