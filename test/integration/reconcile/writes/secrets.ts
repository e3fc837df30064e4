import { annotationsChanged, defineIndex, keepAnnotations, on, Secret } from 'longshore';
import { describe, test } from 'vitest';
import { dumpRedis } from '../../../support/dump-redis.ts';
import { sitesIn } from '../../../support/sites.ts';
import { runnerOf, world } from './world.ts';

describe.concurrent('a Secret', () => {
  test('runs keys by its annotations, of which only the kept ones reach Redis', async ({ expect }) => {
    const { admin, redis } = world.harness;
    const Annotated = keepAnnotations(Secret, 'example.com/site');
    const siteOf = ({ metadata }) => [metadata.annotations?.['example.com/site'] ?? 'none'];
    const bySite = defineIndex(Annotated, 'site', siteOf);
    const { app, put, site, runsOf, namespace } = await sitesIn(world.harness, {
      indexes: [bySite],
      watches: [
        on(Annotated, {
          when: annotationsChanged,
          map: (secret) => siteOf(secret).map((name) => ({ name, namespace })),
        }),
      ],
      reconcile: async (_, ctx) => ({ status: { size: (await ctx.find(bySite, 'a')).length } }),
    });
    const annotate = (annotations) => admin.patch(Secret, `${namespace}/s`, { metadata: { annotations } });
    await Promise.all([put('a'), admin.create(Secret.of({ metadata: { name: 's', namespace } }))]);
    await app.start();
    await annotate({ 'example.com/site': 'a' });
    await expect.poll(async () => (await site('a')).status.size).toBe(1);
    await app.settled();
    const before = runsOf('a');
    await annotate({ copy: 'hunter2-annotation' });
    await expect.poll(() => runsOf('a')).toBeGreaterThan(before);
    await app.stop();
    expect(await dumpRedis(redis.url, app.name)).not.toContain('hunter2');
  });

  test('makes `find` throw if an index reads a hidden annotation of only some', async ({ expect }) => {
    const index = defineIndex(Secret, 'some', ({ metadata }) =>
      metadata.labels?.look ? [metadata.annotations!.site!] : [],
    );
    const { run, create, namespace } = await runnerOf({ indexes: [index] });
    await create(Secret, { metadata: { labels: { look: 'yes' }, annotations: { site: 'a' } } });
    expect((await run((ctx) => ctx.find(index, 'a'))).message).toContain(
      `the Secret ${namespace}/a that the mirror does not hold`,
    );
  });

  test('loses its old keys to a patch that clears the data and gives new', async ({ expect }) => {
    const { run, get, create } = await runnerOf({ writes: [Secret] });
    await create(Secret, { stringData: { old: '1' } });
    const rotate = async (ctx) =>
      ctx.patch(await ctx.get(Secret, 'a'), { data: null, stringData: { fresh: '2' } });
    expect([(await run(rotate)).writes, (await run(rotate)).writes]).toEqual([1, 0]);
    expect((await get(Secret)).data).toEqual({ fresh: btoa('2') });
  });

  test('is quoted by no error', async ({ expect }) => {
    const { run, create } = await runnerOf({ owns: [Secret] });
    await create(Secret, { stringData: { password: '73914628 and a "tail"' } });
    const read = async (ctx) => atob((await ctx.get(Secret, 'a')).data.password);
    const apply = (fields) => (ctx) => ctx.apply(Secret.of({ metadata: { name: 'b' }, ...fields }));
    const mistakes: [(ctx) => unknown, string][] = [
      [apply({ stringData: { password: 73914628 } }), 'stringData.password of a Secret must be a string'],
      [apply({ stringData: '73914628' }), 'must be an object'],
      [apply({ data: { password: 73914628 } }), 'withheld'],
      [apply({ stringdata: { password: '73914628' } }), 'withheld'],
      [
        async (ctx) => ctx.patch(await ctx.get(Secret, 'a'), { stringData: { password: [73914628] } }),
        'must be a string',
      ],
      [async (ctx) => JSON.parse(`x${await read(ctx)}`), 'is not valid JSON'],
      [
        async (ctx) => Promise.reject(new Error(`No login with ${JSON.stringify(await read(ctx))}`)),
        'No login with "***"',
      ],
    ];
    for (const [mistake, advice] of mistakes) {
      const { message, stack, events, sent } = await run(mistake);
      expect(message).toContain(advice);
      expect(
        JSON.stringify([message, stack, events, sent.filter(({ subresource }) => subresource)]),
      ).not.toContain('7391');
    }
  });
});
