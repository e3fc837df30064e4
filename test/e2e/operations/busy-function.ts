import { ConfigMap, defineController, defineIndex, TerminalError } from 'longshore';
import { aborted, publish, Site } from '../../support/sites.ts';

/** Uses every feature that leaves a key in Redis or a series in /metrics. A Site's text says what happens to it. */
export default defineController({
  name: 'busy',
  for: Site,
  owns: [ConfigMap],
  indexes: [defineIndex(Site, 'text', ({ spec }) => [spec.text])],
  findings: true,
  async reconcile(site, ctx) {
    const { namespace, name } = site.metadata;
    const { text } = site.spec;
    if (text === 'invalid') throw new TerminalError('this site is invalid');
    if (text === 'throws') throw new Error('this site is retried');
    if (text === 'holds') await ctx.lease({ name: 'crane' }, () => aborted(ctx.signal));
    const id = await ctx.share({ name: text, ttl: 600_000 }, () => `CVE-${text}`);
    const error = text === 'unscannable' ? 'no such image' : undefined;
    ctx.publishFindings({
      subject: { kind: Site, namespace, name },
      parts: [{ findings: [{ id, severity: 'high', aliases: [`OTHER-${id}`] }], error }],
    });
    return publish(site, ctx);
  },
});
