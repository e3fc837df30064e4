// In dist/, embed-models.ts replaces this module's declarations with the models themselves.
export type * from '@kubernetes/client-node/dist/gen/models/all.js';
