// A change to a ServiceAccount reaches `echo` through a mapper and then an enqueue.
import { trace } from '@opentelemetry/api';
import { ConfigMap, defineController, ServiceAccount } from 'longshore';
import note from '../../support/note-function.ts';

const relay = defineController({
  name: 'relay',
  watches: [{ kind: ServiceAccount, map: ({ metadata }) => [metadata] }],
  reconcile: (key, ctx) => ctx.enqueue('echo', key),
});

const echo = defineController({
  name: 'echo',
  watches: [{ kind: ServiceAccount, map: () => [] }],
  writes: [ConfigMap],
  reconcile: (key, ctx) =>
    trace.getTracer('test').startActiveSpan('own work', async (span) => {
      await ctx.apply(ConfigMap.of({ metadata: key }));
      span.end();
    }),
});

export default [note, relay, echo];
