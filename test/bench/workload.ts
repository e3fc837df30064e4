// The benchmark's workload on Longshore. widget/widget.go and peer/main.go are the same in Go.
import { setTimeout as delay } from 'node:timers/promises';
import { ConfigMap, defineController, defineResource, generationChanged, z } from 'longshore';

const wait = Number(process.env.WIDGET_WAIT_MS ?? 0);

const Widget = defineResource({
  group: 'bench.longshore.dev',
  version: 'v1',
  kind: 'Widget',
  spec: z.object({ text: z.string() }),
  status: z.object({ configMap: z.string() }),
});

export default defineController({
  name: 'widget',
  for: Widget,
  when: generationChanged,
  owns: [ConfigMap],
  async reconcile({ metadata: { name }, spec }, ctx) {
    if (wait > 0) await delay(wait);
    await ctx.apply(ConfigMap.of({ metadata: { name }, data: { text: spec.text } }));
    return { status: { configMap: name } };
  },
});
