import { expect, test } from 'vitest';
import { clustersInStatus } from '../../../worker/model/deployed.ts';
import { functionProblemIn } from '../../../worker/model/functions.ts';

test('a cluster that the status counts but does not name is asked what it lacks', () => {
  const shortfall = { reason: 'MissingPermission' as const, message: 'list pages' };
  const lacking = Array.from({ length: 60 }, (_, i) => `shop/c${10 + i}`);
  const problems = [{ ...shortfall, digest: 'a', ...clustersInStatus(lacking) }];
  const deployment = {
    name: 'site',
    spec: { current: 'a' },
    main: { digest: 'a' },
    errors: new Map(),
    isEnabledIn: () => true,
    triesCandidateIn: () => false,
  };
  const runtime: any = { deployed: { all: [deployment], objectOf: () => ({ status: { problems } }) } };
  const asked: string[] = [];
  const problemIn = (name: string) =>
    functionProblemIn(runtime, { ref: { tenant: 'shop', name } } as any, () => {
      asked.push(name);
      return lacking.includes(`shop/${name}`) ? [shortfall] : [];
    });
  const text = 'The function site needs the permission to list pages';
  expect(['a', 'c10', 'c69', 'd'].map(problemIn)).toEqual([undefined, text, text, undefined]);
  expect(asked).toEqual(['c69', 'd']);
});
