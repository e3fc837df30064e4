export { z } from 'zod';
export { ApiError, isApiError } from '../../infra/kube/api-error.ts';
export type { KubeObject, ObjectMeta, OwnerReference, Stored } from '../../infra/kube/types.ts';
export type * from './context.ts';
export * from './controller.ts';
export * from './errors.ts';
export * from './kind.ts';
export * from './sources.ts';
