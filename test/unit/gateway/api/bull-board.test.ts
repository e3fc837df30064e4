import { expect, it } from 'vitest';
import { hasSession, signSession } from '../../../../worker/gateway/api/bull-board.ts';

it('honours its cookie until it expires, and only under the token that signed it', () => {
  const holding = (pass: string): any => ({ headers: { cookie: `a=b; longshore-queues=${pass}` } });
  const later = Date.now() + 60_000;
  expect(hasSession(holding(signSession('token', later)), 'token')).toBe(true);
  expect(hasSession(holding(signSession('token', later)), 'another')).toBe(false);
  expect(hasSession(holding(signSession('', later)), undefined)).toBe(false);
  expect(hasSession(holding(signSession('token', Date.now() - 1)), 'token')).toBe(false);
  expect(hasSession(holding(signSession('token', 5).replace('5.', `${later}.`)), 'token')).toBe(false);
});
