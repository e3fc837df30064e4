import { expect, test } from 'vitest';
import { changeCause, describeCause, requestCause } from '../../../worker/model/cause.ts';

test('a cause is one word whatever it names', () => {
  const causes = [changeCause('Role', 'updated', '/system:a b@c%'), requestCause('jo@example.com\n\ud800')];
  expect(causes.join('')).not.toMatch(/[\s@]/);
  expect(causes.map(describeCause)).toEqual([
    'Role system:a b@c% updated',
    'requeued by jo@example.com\n\ufffd',
  ]);
});
