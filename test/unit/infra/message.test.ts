import { expect, test } from 'vitest';
import { abridged, messageWithCauses } from '../../../infra/telemetry/message.ts';

test('a long message keeps its start and its end, and no half of a character', () => {
  const short = abridged(`Cannot apply: ${'😀'.repeat(900)}: must be no more than 63 characters`, 100);
  expect(short).toMatch(/^Cannot apply: .* … .*: must be no more than 63 characters$/);
  expect([short.length, /\p{Cs}/u.test(short), abridged(short, 100)]).toEqual([100, false, short]);
});

test('a message gains each cause once, without the input that a parser quotes', () => {
  const root = new Error('bad indentation at line 2\n\npassword: hunter2');
  const error = new Error('No site: load failed', { cause: new Error('load failed', { cause: root }) });
  root.cause = error;
  expect(messageWithCauses(error, String)).toBe('No site: load failed: bad indentation at line 2');
});
