import { execFile } from 'node:child_process';
import { dirname } from 'node:path';
import { promisify } from 'node:util';
import { defineController, TerminalError } from 'longshore';
import { describe, test } from 'vitest';
import { Site, sitesIn } from '../../../support/sites.ts';
import { runnerOf, world } from './world.ts';

describe.concurrent('two controllers for one kind', () => {
  async function pair(first: () => unknown, second: () => unknown) {
    const runs = { count: 0 };
    const options = (fn) => ({
      backoff: { initial: 3_600_000, max: 3_600_000 },
      reconcile: () => (runs.count++, fn()),
    });
    const other = defineController({ name: 'other', for: Site, ...options(second) });
    const sites = await sitesIn(world.harness, options(first), { others: [other] });
    await sites.put('a');
    await sites.app.start();
    const touch = (text: string) => sites.put('a', text);
    return { ...sites, runs, touch, other };
  }

  test('keep their backoff, and Ready is true only when both succeed', async ({ expect }) => {
    const failing = { site: true, other: false };
    let serial = 0;
    const fn = (name) => () => {
      if (failing[name]) throw new Error(`request ${++serial} failed`);
    };
    const { app, runs, touch, site, condition } = await pair(fn('site'), fn('other'));
    const failure = (name) => ({ status: 'False', message: expect.stringContaining(`${name}: request`) });
    expect(await condition('a')).toMatchObject(failure('site'));
    expect(await condition('a', 'other.longshore.dev/Ready')).toMatchObject({ status: 'True' });

    failing.other = true;
    await touch('both fail');
    await expect.poll(() => condition('a', 'other.longshore.dev/Ready')).toMatchObject({ status: 'False' });
    await app.settled();
    expect(runs.count).toBeLessThan(12);

    failing.site = false;
    await touch('the other fails');
    await expect.poll(() => condition('a', 'site.longshore.dev/Ready')).toMatchObject({ status: 'True' });
    expect(await condition('a')).toMatchObject(failure('other'));

    failing.other = false;
    await touch('none fails');
    await expect.poll(() => condition('a')).toMatchObject({ status: 'True', observedGeneration: 4 });
    expect((await site('a')).status.observedGeneration).toBe(4);
    await app.stop();
  });

  test('keep one’s Stalled until that controller is removed', async ({ expect }) => {
    const stall = () => Promise.reject(new TerminalError('no use'));
    const { app, runs, site, condition, controller } = await pair(() => {}, stall);
    expect(await condition('a', 'Stalled')).toMatchObject({ status: 'True', message: 'other: no use' });
    expect(runs.count).toBeLessThan(6);
    await app.stop();

    const alone = { controllers: app.runtime.controllers.filter((each) => each.controller === controller) };
    await app.prepare();
    await Promise.all([app.startWatcher({}, alone), app.startPool({}, alone)]);
    await expect
      .poll(async () => (await site('a')).status.conditions)
      .toMatchObject([{ type: 'Ready', status: 'True' }]);
    await app.stop();
  });
});

describe.concurrent('a finalizer that an earlier release added', () => {
  const earlier = (finalizer?: string) => ({
    controller: defineController({ name: 'writer', for: Site, reconcile() {}, finalize() {}, finalizer }),
  });
  // The permission that `finalize` brought has to be there for the earlier release's run.
  const permissions = [{ apiGroups: [Site.group], resources: ['sites'], verbs: ['patch'] }];

  test.for([undefined, 'example.com/old'])(
    'is reported with a command that releases it: %s',
    async (name, { expect }) => {
      const { admin, plane } = world.harness;
      const { run, get, namespace } = await runnerOf({ permissions });
      await admin.patch(Site, `${namespace}/a`, { metadata: { finalizers: ['example.com/theirs'] } });
      await run(() => {}, earlier(name));
      await admin.delete(Site, `${namespace}/a`);
      const { result, events } = await run(() => {});
      const [ready] = (await get(Site)).status.conditions;
      expect([result, ready.reason, events[0]!.reason]).toEqual([
        'terminal',
        'FinalizerLeft',
        'FinalizerLeft',
      ]);

      const env = { PATH: dirname(plane.kubectl), KUBECONFIG: plane.kubeconfig, HOME: plane.directory };
      await promisify(execFile)('/bin/sh', ['-c', /kubectl .*/.exec(ready.message)![0]], { env });
      expect((await get(Site)).metadata.finalizers).toEqual(['example.com/theirs']);
      expect((await run(() => {})).result).toBe('success');
    },
  );

  test('is finalized under its new name, and one that the function added stays', async ({ expect }) => {
    let finalized = 0;
    const { run, get, namespace } = await runnerOf({
      finalizer: 'example.com/new',
      finalize: () => {
        finalized++;
      },
    });
    await run(() => {}, earlier('example.com/old'));
    await run((ctx, site) =>
      ctx.patch(site, { metadata: { finalizers: [...site.metadata.finalizers, 'example.com/hold'] } }),
    );
    await world.harness.admin.delete(Site, `${namespace}/a`);
    await run(() => {});
    expect([finalized, (await get(Site)).metadata.finalizers]).toEqual([1, ['example.com/hold']]);
  });
});
