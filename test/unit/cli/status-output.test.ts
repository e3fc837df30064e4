import { expect, test } from 'vitest';
import { renderObserved } from '../../../worker/cli/commands/status.ts';

test('status --observed gives the all-clear only for a list that is complete', () => {
  const cluster: any = { mode: 'observe', lanes: [] };
  expect(renderObserved(cluster, [], null)).toBe('Nothing would change.\n');
  expect(renderObserved(cluster, [], 'a\u009b2J')).toBe(
    'Nothing so far.\n\nThe list is incomplete: a\\u009b2J\n',
  );
});
