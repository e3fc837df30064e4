import { describe, expect, test } from 'vitest';
import { type Problem, scopeProblem } from '../../../../functions/rbac/problems.ts';
import { MAX_PROBLEMS, statusFor, statusIsBehind } from '../../../../functions/rbac/status.ts';
import { stateOf } from '../../../../worker/model/object-state.ts';
import { definition } from '../../../support/rbac.ts';

describe('the status', () => {
  const NOW = Date.parse('2030-01-01T00:00:00Z');
  const ago = (ms: number) => new Date(NOW - ms).toISOString();
  const stored = (problems?: Problem[], age = 0) => {
    const object = definition('d');
    object.metadata = { name: 'd', generation: 1, creationTimestamp: ago(age) };
    if (!problems) return object;
    const { status, conditions = [] } = statusFor(object, problems, NOW);
    const stamped = conditions.map((condition) => ({
      ...condition,
      status: condition.status ? 'True' : 'False',
      observedGeneration: 1,
      lastTransitionTime: ago(age),
    }));
    return { ...object, status: { ...status, conditions: stamped } };
  };
  const many = (reason: Problem['reason']) =>
    Array.from({ length: 500 }, (_, n) => scopeProblem(reason, `n${n}`, '😀'.repeat(5000)));

  test('is bounded, with the worst first and no broken character', () => {
    const { status } = stored([
      ...many('ExistingAccount'),
      scopeProblem('Conflict', 'z', `x${'😀'.repeat(900)}`),
    ]);
    expect(status.problems).toHaveLength(MAX_PROBLEMS);
    expect(status).toMatchObject({ truncated: true, problems: { 0: { reason: 'Conflict' } } });
    expect(JSON.stringify(status).length).toBeLessThan(30_000);
    expect(JSON.stringify(status)).not.toMatch(/\\ud83d/);
  });

  test('reads as progress during a rollout, unless a problem will outlast it', () => {
    const [pending, conflict] = [
      scopeProblem('Pending', 'a', 'waiting'),
      scopeProblem('Conflict', 'b', 'taken'),
    ];
    const notReady = { state: 'not-ready', reason: 'Conflict', message: expect.stringContaining('b: taken') };
    expect([[], [pending], [conflict], [pending, conflict]].map((all) => stateOf(stored(all)))).toMatchObject(
      [{ state: 'ready' }, { state: 'progressing', message: 'namespace a: waiting' }, notReady, notReady],
    );
  });

  test('is polled only while writes are due, and ever more slowly', () => {
    const pending = [scopeProblem('Pending', 'a', 'waiting')];
    const delay = (object: any, problems = pending) => statusFor(object, problems, NOW).requeueAfter;
    expect([0, 8000, 1e9].map((age) => delay(stored(pending, age)))).toEqual([250, 2000, 60_000]);
    expect([0, 8000, 1e9].map((age) => delay(stored(undefined, age)))).toEqual([250, 2000, 60_000]);
    expect(delay(stored([], 1e9))).toBe(250);
    expect(delay(stored([]), many('Conflict'))).toBeUndefined();
  });

  test('is behind only when a run would have something to change', () => {
    const conflict = scopeProblem('Conflict', 'a', 'taken');
    const notice = scopeProblem('ExistingAccount', 'a', 'exists');
    const behind = (object: any, problems: Problem[], namespace = 'a') =>
      statusIsBehind(object, namespace, problems, NOW);
    expect(behind(stored([]), [])).toBe(false);
    expect(behind(stored([]), [conflict])).toBe(true);
    expect(behind(stored([conflict]), [conflict])).toBe(false);
    expect(behind(stored([conflict]), [])).toBe(true);
    expect(behind(stored([conflict]), [], 'b')).toBe(false);
    expect(behind(stored(many('ExistingAccount')), [notice])).toBe(false);
    expect(behind(stored(many('ExistingAccount')), [conflict])).toBe(true);
    expect(behind(stored(many('ExistingAccount')), [], 'n0')).toBe(true);
    expect(behind(stored(many('Pending')), [], 'n0')).toBe(false);
    expect(behind(stored(undefined), [conflict])).toBe(true);
    expect(behind(stored(undefined, 1e9), [conflict])).toBe(false);
  });
});
