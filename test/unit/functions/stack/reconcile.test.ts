import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { conditionsAfter } from '../../../../functions/stack/conditions.ts';
import { checkDeployed, judgeAbsence } from '../../../../functions/stack/deployments.ts';
import {
  claimsOf,
  isUnfinished,
  lastUpdateAfter,
  lastUpdateOf,
  withClaims,
} from '../../../../functions/stack/history.ts';
import { fitOutputs } from '../../../../functions/stack/outputs.ts';
import { readPrerequisites, unmetOf } from '../../../../functions/stack/prerequisites.ts';
import { reconcile } from '../../../../functions/stack/reconcile.ts';
import { REQUEST_ANNOTATION } from '../../../../functions/stack/resources.ts';
import { decide, blockedDelayOf, repeatTimeOf, idleDelayOf } from '../../../../functions/stack/schedule.ts';

const END = Date.parse('2030-01-01T00:00:00Z');
const at = (seconds: number) => END + seconds * 1000;
const READY = [{ type: 'Ready', status: 'True' }];

/** A Stack whose generation 3 was deployed from commit `a` at END. */
function settled({ name = 'site', spec = {}, last = {}, status = {}, request, ...metadata }: any = {}): any {
  const lastUpdate = {
    name: `${name}-1`,
    type: 'up',
    state: 'succeeded',
    generation: 3,
    lastAttemptedCommit: 'a',
    lastSuccessfulCommit: 'a',
    lastResyncTime: '2030-01-01T00:00:00Z',
    ...last,
  };
  return {
    metadata: { name, generation: 3, annotations: { [REQUEST_ANNOTATION]: request }, ...metadata },
    spec: { stack: 'dev', ...spec },
    status: { lastUpdate, ...status },
  };
}
const failed = (failures?: number, more: any = {}) =>
  settled({ ...more, last: { state: 'failed', failures, ...more.last } });

describe('whether a Stack runs', () => {
  const resyncs = { continueResyncOnCommitMatch: true };
  test.each([
    ['a new one', settled({ status: { lastUpdate: undefined } }), 0, 'the Stack is new'],
    ['a settled one, a year on', settled(), 31e6, undefined],
    ['a new spec', settled({ generation: 4 }), 0, 'the spec has changed'],
    ['a new commit', settled({ last: { lastAttemptedCommit: 'b' } }), 0, 'the source has changed'],
    ['a request', settled({ request: 'x' }), 0, 'a run was requested'],
    ['a request that was met', settled({ request: 'x', last: { reconcileRequest: 'x' } }), 0, undefined],
    ['a request that was removed', settled({ last: { reconcileRequest: 'x' } }), 0, undefined],
    [
      'a cut-off update',
      settled({ status: { currentUpdate: { generation: 3 } } }),
      0,
      'the last update was cut off',
    ],
    ['before a resync', settled({ spec: { ...resyncs, resyncFrequencySeconds: 1 } }), 59, undefined],
    ['at a resync', settled({ spec: resyncs }), 60, 'a resync is due'],
    [
      'before a slower resync',
      settled({ spec: { ...resyncs, resyncFrequencySeconds: 600 } }),
      599,
      undefined,
    ],
    ['before a first retry', failed(1), 9, undefined],
    ['at a first retry', failed(1), 10, 'the last attempt failed'],
    ["at the operator's uncounted first retry", failed(), 10, 'the last attempt failed'],
    ['before a second retry', failed(2), 29, undefined],
    [
      'at a capped retry',
      failed(2, { spec: { retryMaxBackoffDurationSeconds: 5 } }),
      5,
      'the last attempt failed',
    ],
    ['after three failures', failed(3, { spec: resyncs }), 31e6, undefined],
    ['after three failures and a request', failed(3, { request: 'x' }), 0, 'a run was requested'],
    [
      'after three failures and a revert',
      failed(3, { last: { lastAttemptedCommit: 'b' } }),
      0,
      'the source has changed',
    ],
  ])('%s', (_, stack, seconds, cause) => {
    expect((decide(stack, 'a', at(seconds)) as any).cause).toBe(cause);
  });

  test('any result of an attempt leaves the Stack resting, until the time that it asks to be woken', () => {
    const spec = fc.record({
      continueResyncOnCommitMatch: fc.boolean(),
      resyncFrequencySeconds: fc.maxSafeInteger(),
      retryMaxBackoffDurationSeconds: fc.maxSafeInteger(),
    });
    const state = fc.constantFrom('succeeded' as const, 'failed' as const);
    const property = fc.property(
      spec,
      state,
      fc.nat(5),
      fc.option(fc.string()),
      (spec, state, failures, text) => {
        const request = text || undefined;
        const stack = failed(failures, { spec, request });
        const attempt = {
          name: 'n',
          type: 'up' as const,
          generation: 3,
          reconcileRequest: request,
          commit: 'a',
        };
        const last = (stack.status.lastUpdate = lastUpdateAfter(
          stack,
          attempt,
          { state, message: '' },
          at(5),
        ));
        expect(decide(stack, 'a', at(5)).run).toBe(false);
        const rest = idleDelayOf(stack.spec, last, false, at(5));
        expect(Number.isSafeInteger(rest ?? 0)).toBe(true);
        expect(decide(stack, 'a', at(5) + (rest ?? 1e12)).run).toBe(rest !== undefined);
      },
    );
    fc.assert(property, { seed: 8 });
  });

  test('a polled source is looked at every resync period, even after three failures', () => {
    const { spec, status } = failed(3, { spec: { resyncFrequencySeconds: 90 } });
    expect(idleDelayOf(spec, status.lastUpdate, true, END)).toBe(90_000);
    expect(idleDelayOf(spec, failed(1).status.lastUpdate, true, END)).toBe(10_000);
  });

  test('a destroy is never given up, and waits at most a day', () => {
    const delay = (failures: number) =>
      repeatTimeOf(settled().spec, failed(failures, { last: { type: 'destroy' } }).status.lastUpdate) - END;
    expect([1, 2, 3, 4, 1000].map(delay)).toEqual([10_000, 30_000, 90_000, 270_000, 86_400_000]);
  });

  test('an obstacle is tried less often the longer it lasts', () => {
    const conditions = [{ type: 'Ready', status: 'False', lastTransitionTime: '2030-01-01T00:00:00Z' }];
    const stack = settled({ status: { conditions } });
    expect([0, 80, 9999].map((seconds) => blockedDelayOf(stack, at(seconds)))).toEqual([
      10_000, 40_000, 60_000,
    ]);
  });
});

describe("the operator's records", () => {
  const older = { last: { generation: undefined, type: undefined }, request: 'x' };
  const observed = { observedGeneration: 3, observedReconcileRequest: 'x', conditions: READY };

  test('a Ready Stack of version 1 is settled, unless it has changed since', () => {
    expect(decide(settled({ ...older, status: observed }), 'a', END).run).toBe(false);
    expect(decide(settled({ ...older, status: observed, generation: 4 }), 'a', END).run).toBe(true);
    expect(decide(settled({ ...older, status: observed, request: 'y' }), 'a', END).run).toBe(true);
  });

  test('a record of version 1 is completed before an error can replace Ready', async () => {
    const stack = settled({ ...older, status: observed, spec: { programRef: { name: 'page' } } });
    const ctx: any = {
      get: async ({ kind }) => (kind === 'Stack' ? stack : Promise.reject(new Error('no answer'))),
      setStatus: async ({ status }) => Object.assign(stack.status, status),
    };
    await expect(reconcile(stack, ctx, { runner: 'local' } as any)).rejects.toThrow('no answer');
    stack.status.conditions = [{ type: 'Ready', status: 'False' }];
    expect(decide(stack, 'a', END).run).toBe(false);
  });

  test('what was only observed does not pass for deployed', () => {
    const waiting = { ...observed, conditions: [{ type: 'Ready', status: 'False' }] };
    expect(lastUpdateOf(settled({ ...older, status: waiting }))?.generation).toBeUndefined();
  });
});

describe('recording an attempt', () => {
  const record = (stack: any, state: any, attempt: object = {}) => {
    const usual = { name: 'n', type: 'up', generation: 3, reconcileRequest: undefined, commit: 'a' } as const;
    return lastUpdateAfter(stack, { ...usual, ...attempt }, { state, message: 'boom' }, END);
  };

  test('counts failures at the same thing only', () => {
    expect(record(failed(2), 'failed').failures).toBe(3);
    expect(record(failed(2), 'failed', { commit: 'b' }).failures).toBe(1);
    expect(record(failed(2), 'failed', { type: 'destroy', commit: undefined }).failures).toBe(1);
    expect(record(failed(2, { generation: 4 }), 'failed').failures).toBe(1);
    expect(record(failed(2, { request: 'x' }), 'failed').failures).toBe(1);
    expect(record(failed(2), 'succeeded').failures).toBeUndefined();
  });

  test('only a successful up moves lastSuccessfulCommit', () => {
    expect(record(settled(), 'succeeded', { commit: 'b' }).lastSuccessfulCommit).toBe('b');
    expect(record(settled(), 'failed', { commit: 'b' }).lastSuccessfulCommit).toBe('a');
    expect(record(settled(), 'succeeded', { commit: 'b', type: 'preview' }).lastSuccessfulCommit).toBe('a');
  });

  test.each([
    [{ state: 'succeeded' }, ['ProcessingCompleted']],
    [{ state: 'failed', failures: 2 }, ['NotReadyInProgress', 'RetryingAfterFailure']],
    [{ state: 'failed', type: 'preview' }, ['NotReadyInProgress', 'PreviewFailed']],
    [{ state: 'failed', type: 'preview', failures: 3 }, ['NotReadyStalled', 'UpdateFailed']],
  ])('%j has the reasons %j', (last, reasons) => {
    expect(conditionsAfter(last).map(({ reason }) => reason)).toEqual(reasons);
  });

  test('claims to a lock outlast their update without making it look unfinished', () => {
    const having = (currentUpdate: unknown) => settled({ status: { currentUpdate } });
    const running = withClaims({ name: 'site-1', generation: 3 }, 'one two');
    expect(claimsOf(having(running))).toBe('one two');
    expect(withClaims(running, undefined)).toEqual({ name: 'site-1', generation: 3 });
    const ended = withClaims(undefined, 'one two');
    expect([claimsOf(having(ended)), isUnfinished(having(ended))]).toEqual(['one two', false]);
    expect(withClaims(ended, undefined)).toBeUndefined();
  });

  test('outputs that would not fit in a status give way, largest first', () => {
    const [large, larger] = ['x'.repeat(200_000), 'x'.repeat(300_000)];
    expect(fitOutputs({ small: 1, larger, large })).toEqual({ small: 1, larger: '[too large]', large });
    expect(
      fitOutputs(Object.fromEntries(Array.from({ length: 50_000 }, (_, n) => [`key${n}`, n]))),
    ).toBeUndefined();
  });
});

describe('a destroy', () => {
  const deployments = [{ id: 'one', stack: 'old', project: { name: 'site', runtime: 'go' } }];

  test.each([
    ['never deployed', { lastUpdate: undefined }, 'succeeded'],
    ['deployed by the operator', {}, 'failed'],
    ['whose only up failed', { lastUpdate: undefined, deployments }, 'failed'],
    ['emptied just before a crash', { deployments: [] }, 'succeeded'],
  ])('that finds nothing of a Stack %s', (_, status, state) => {
    const absent: any = { state: 'succeeded', wasAbsent: true, message: '' };
    expect(judgeAbsence(settled({ status }), absent, true).state).toBe(state);
  });

  test('keeps to the stacks that were deployed', () => {
    const stack = settled({ status: { deployments } });
    expect(() => checkDeployed(stack, 'one')).not.toThrow();
    expect(() => checkDeployed(stack, 'two')).toThrow(/stack old of the project site.*destroyOnFinalize/);
  });
});

describe('prerequisites', () => {
  const needing = (name: string, ...needs: any[]) =>
    settled({ name, spec: { prerequisites: needs.map((need) => (need.name ? need : { name: need })) } });
  const within = (name: string, succeededWithinDuration: string) => ({
    name,
    requirement: { succeededWithinDuration },
  });
  async function unmet(stack: any, others: any[], seconds = 0) {
    const found = await readPrerequisites(stack, async (name) =>
      others.find(({ metadata }) => metadata.name === name),
    );
    return unmetOf(stack, found, at(seconds));
  }

  test.each([
    ['has succeeded', [settled({ name: 'db' })], undefined],
    ['is missing', [], 'db does not exist'],
    ['has failed', [failed(1, { name: 'db' })], 'db has failed'],
    ['has a new spec', [settled({ name: 'db', generation: 4 })], 'db has yet to finish an update'],
    ['has a new request', [settled({ name: 'db', request: 'x' })], 'db has yet to finish an update'],
    [
      'is updating',
      [settled({ name: 'db', status: { currentUpdate: { generation: 3 } } })],
      'db has yet to finish an update',
    ],
    ['is being deleted', [settled({ name: 'db', deletionTimestamp: 'now' })], 'db is being deleted'],
  ])('what a dependent is told of one that %s', async (_, others, message) => {
    expect((await unmet(needing('app', 'db'), others))?.message).toBe(message);
  });

  test('an expired success is asked for again, once nothing else blocks', async () => {
    const db = settled({ name: 'db' });
    expect(await unmet(needing('app', within('db', '1h')), [db], 3600)).toBeUndefined();
    expect(await unmet(needing('app', within('db', '1h')), [db], 3601)).toEqual({
      message: 'db has not succeeded within 1h',
      reruns: [{ stack: db, request: expect.stringMatching(/^after-db-1-for-/) }],
    });
    expect((await unmet(needing('app', within('db', '1h'), 'cache'), [db], 3601))?.reruns).toEqual([]);
  });

  test('a success that was asked for serves each dependent until it has a result', async () => {
    const [app, web] = ['app', 'web'].map((name) => needing(name, within('db', '1h')));
    let db = settled({ name: 'db' });
    for (const dependent of [app, web]) {
      const { request } = (await unmet(dependent, [db], 9999))!.reruns[0]!;
      db = settled({ name: 'db', request, last: { reconcileRequest: request } });
    }
    expect([await unmet(app, [db], 9999), await unmet(web, [db], 9999)]).toEqual([undefined, undefined]);
    app.status.lastUpdate.name = 'app-2';
    expect((await unmet(app, [db], 9999))?.reruns).toHaveLength(1);
  });

  test.each(['1d', '0s', '-5m'])('the duration %s is refused by name', async (text) => {
    await expect(unmet(needing('app', 'a', within('db', text)), [])).rejects.toThrow(
      'spec.prerequisites[1].requirement',
    );
  });

  test('a cycle is named by those on it, and a diamond is none', async () => {
    const ring = [needing('a', 'b'), needing('b', 'c'), needing('c', 'a')];
    await expect(unmet(ring[1], ring)).rejects.toThrow('b -> c -> a -> b');
    await expect(unmet(needing('a', 'a'), [])).rejects.toThrow(': a -> a');
    expect(await unmet(needing('outside', 'a'), ring)).toBeUndefined();
    const diamond = [needing('left', 'base'), needing('right', 'base'), needing('base')];
    expect(await unmet(needing('top', 'left', 'right'), diamond)).toBeUndefined();
  });
});
