import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { Gate } from '../../../worker/watcher/gate.ts';

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

function gateWithWork() {
  const gate = new Gate({ turns: 2, patienceMs: 100 }, { turns: 1, patienceMs: 1000 });
  const begun = new Map<string, { end(): void; progress(): void }>();
  const ask = (name: string, signal = new AbortController().signal) =>
    gate.pass(name[0]!, signal, (progress) => new Promise((end) => begun.set(name, { end, progress })));
  const after = async (ms: number) => (await vi.advanceTimersByTimeAsync(ms), [...begun.keys()]);
  return { begun, ask, after };
}

test('a gate bounds work in all and for each cluster, and work that hangs gives up its turn', async () => {
  const { begun, ask, after } = gateWithWork();
  for (const name of ['a1', 'a2', 'b1', 'c1', 'd1']) void ask(name);
  expect(await after(60)).toEqual(['a1', 'b1']);
  begun.get('b1')!.progress();
  expect(await after(60)).toEqual(['a1', 'b1', 'c1']);
  begun.get('c1')!.end();
  expect(await after(0)).toEqual(['a1', 'b1', 'c1', 'd1']);
  expect(await after(800)).not.toContain('a2');
  expect(await after(100)).toContain('a2');
});

test('work that was only slow counts again, so that no more is let in beside it', async () => {
  const { begun, ask, after } = gateWithWork();
  for (const name of ['a1', 'b1', 'c1', 'd1', 'e1']) void ask(name);
  expect(await after(110)).toEqual(['a1', 'b1', 'c1', 'd1']);
  begun.get('a1')!.progress();
  begun.get('c1')!.end();
  expect(await after(0)).not.toContain('e1');
  begun.get('a1')!.end();
  expect(await after(0)).toContain('e1');
});

test('work that is called off while it waits at a gate never begins, and takes no turn', async () => {
  const { begun, ask, after } = gateWithWork();
  const abort = new AbortController();
  for (const name of ['a1', 'b1']) void ask(name);
  const calledOff = ask('c1', abort.signal).catch((reason) => reason);
  void ask('c2');
  await after(0);
  abort.abort('stopping');
  expect(await calledOff).toBe('stopping');
  begun.get('a1')!.end();
  expect(await after(0)).toEqual(['a1', 'b1', 'c2']);
});
