import { ConfigMap, defineController, defineResource, z } from 'longshore';

const spec = z.object({ html: z.string() });
const status = z.object({ configMap: z.string() });
export const Page = defineResource({ group: 'web.example.com', version: 'v1', kind: 'Page', spec, status });

export default defineController({
  name: 'page',
  for: Page,
  owns: [ConfigMap],
  async reconcile({ metadata: { name }, spec }, ctx) {
    await ctx.apply(ConfigMap.of({ metadata: { name }, data: { 'index.html': spec.html } }));
    return { status: { configMap: name } };
  },
});
