import fc from 'fast-check';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { isApplied } from '../../../worker/reconcile/applied.ts';
import { difference, merged } from '../../../worker/reconcile/json.ts';
import { Slots } from '../../../worker/pool/slots.ts';
import { statusPatch } from '../../../worker/reconcile/status.ts';
import { assignee } from '../../../worker/watcher/assignment.ts';

test('merging the difference of two objects into the first gives the second', () => {
  const names = fc.constantFrom('a', 'b', 'constructor', '__proto__');
  const { fields } = fc.letrec((tie) => ({
    value: fc.oneof({ maxDepth: 3 }, fc.integer(), fc.array(fc.integer(), { maxLength: 2 }), tie('fields')),
    fields: fc.dictionary(names, tie('value'), { maxKeys: 3, noNullPrototype: true }),
  }));
  fc.assert(
    fc.property(fields, fields, (from, to) => {
      expect(JSON.parse(JSON.stringify(merged(from, difference(from, to))))).toEqual(
        JSON.parse(JSON.stringify(to)),
      );
      expect(difference(to, to)).toEqual({});
    }),
    { seed: 7, numRuns: 500 },
  );
});

describe('isApplied', () => {
  const fieldsV1 = {
    'f:metadata': { 'f:labels': { 'f:ours': {} } },
    'f:spec': {
      'f:selector': {},
      'f:ports': { 'k:{"port":80,"protocol":"TCP"}': { '.': {}, 'f:port': {}, 'f:name': {} } },
    },
  };
  const managedFields = [{ manager: 'me', operation: 'Apply', fieldsV1 }];
  const spec = { selector: { app: 'a' }, ports: [{ port: 80, name: 'web' }] };
  const desired = { apiVersion: 'v1', kind: 'Service', metadata: { name: 'a', labels: { ours: '1' } }, spec };
  const current: any = merged(desired, {
    metadata: { uid: 'u', managedFields, labels: { theirs: '2' } },
    spec: {
      type: 'ClusterIP',
      ports: [
        { port: 9, protocol: 'TCP' },
        { port: 80, name: 'web', protocol: 'TCP' },
      ],
    },
  });

  test('overlooks defaults and what others added', () =>
    expect(isApplied(desired, current, 'me')).toBe(true));

  test.for([
    ['a changed value', { metadata: { labels: { ours: '2' } } }],
    ['a dropped label', { metadata: { labels: { ours: null } } }],
    ['dropped labels', { metadata: { labels: null } }],
    ['a dropped field of a list item', { spec: { ports: [{ port: 80 }] } }],
    ['a dropped list item', { spec: { ports: [] } }],
    ['a narrower atomic map', { spec: { selector: { app: null } } }],
    ['a new field', { spec: { clusterIP: 'None' } }],
  ])('notices %s', ([, edit]) => expect(isApplied(merged(desired, edit) as any, current, 'me')).toBe(false));
});

test('a condition keeps its time until its status changes, and others’ conditions and fields stay', () => {
  const theirs = { type: 'Theirs', status: 'True', reason: 'R', message: '', lastTransitionTime: 'then' };
  const ready = { ...theirs, type: 'Ready', observedGeneration: 1 };
  const object: any = { status: { kept: 1, gone: 1, observedGeneration: 1, conditions: [theirs, ready] } };
  const report = (status: boolean, reason: string, fields = {}) =>
    statusPatch(
      object,
      { fields, conditions: [{ type: 'Ready', status, reason }], standard: true, generation: 1 },
      new Date(0),
    );

  expect(report(true, 'R')).toBeUndefined();
  expect(report(true, 'R', { gone: undefined })).toEqual({ gone: null });
  expect(report(true, 'Other')).toEqual({ conditions: [theirs, { ...ready, reason: 'Other' }] });
  expect(report(false, 'R')).toEqual({
    conditions: [theirs, { ...ready, status: 'False', lastTransitionTime: '1970-01-01T00:00:00Z' }],
  });
});

test('slots hold their limit, favour express jobs without starving bulk, and give back what has not started', async () => {
  const slots = new Slots(1);
  const log: string[] = [];
  let endRun!: () => void;
  const submit = (id: string) =>
    slots.submit({
      id,
      cluster: 'c',
      namespace: id,
      express: id.startsWith('e'),
      run: () => new Promise((resolve) => void (log.push(id), (endRun = resolve))),
      giveBack: async () => void log.push(`back ${id}`),
    });
  const submitted = new Map(['b0', 'b1', 'b2', 'e1', 'e2', 'e3', 'e4', 'e5'].map((id) => [id, submit(id)]));
  while (log.length < 6) {
    const [count, done] = [log.length, submitted.get(log.at(-1)!)];
    endRun();
    await done;
    expect(log).toHaveLength(count + 1);
  }
  const closed = slots.close();
  endRun();
  await closed;
  expect(log).toEqual(['b0', 'e1', 'e2', 'e3', 'b1', 'e4', 'back e5', 'back b2']);
});

test('backlog runs leave a young express run the event loop, and start once it ends', async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  vi.advanceTimersByTime(1000);
  const slots = new Slots(8);
  const ends = new Map<string, () => void>();
  for (const id of ['express', 'b1', 'b2', 'b3']) {
    const express = id === 'express';
    const run = () => new Promise<void>((resolve) => ends.set(id, resolve));
    void slots.submit({ id, cluster: 'c', namespace: '', express, backlog: !express, run, giveBack: run });
  }
  expect([...ends.keys()]).toEqual(['express', 'b1']);
  ends.get('express')!();
  await vi.advanceTimersByTimeAsync(0);
  expect([...ends.keys()]).toEqual(['express', 'b1', 'b2', 'b3']);
});

test('a duty goes to a watcher that knows it and is fit, and a newcomer takes only its own share', () => {
  const duties = Array.from({ length: 90 }, (_, i) => `duty-${i}`);
  const all = Object.fromEntries(duties.map((duty) => [duty, true]));
  const assign = (watchers: object) =>
    duties.map((duty) => assignee(duty, 'c', new Map(Object.entries(watchers))));
  const [two, three] = [assign({ a: all, b: all }), assign({ b: all, c: all, a: all })];
  expect(three.filter((watcher, i) => watcher !== 'c' && watcher !== two[i])).toEqual([]);
  for (const name of 'abc') expect(three.filter((watcher) => watcher === name).length).toBeGreaterThan(15);
  expect(assign({ a: { 'duty-0': false, 'duty-1': false }, b: { 'duty-0': true } }).slice(0, 3)).toEqual([
    'b',
    'a',
    undefined,
  ]);
});
