// Loads BullMQ and ioredis with `require`. Both are CommonJS. To `import` one, Node first scans every file that it
// re-exports for names, which takes longer than loading it and would be a third of a worker's start.
import { createRequire } from 'node:module';

interface Libraries {
  bullmq: typeof import('bullmq');
  ioredis: typeof import('ioredis');
}

export const requireLibrary: <Name extends keyof Libraries>(name: Name) => Libraries[Name] = createRequire(
  import.meta.url,
);
