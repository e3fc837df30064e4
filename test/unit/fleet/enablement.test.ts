import { ConfigMap, defineController, Namespace } from 'longshore';
import { describe, expect, test } from 'vitest';
import { parseSelector } from '../../../worker/fleet/enablement.ts';
import { enablementFor } from '../../../worker/manager/multi-cluster.ts';
import { checkFleetSettings, FLEET } from '../../../worker/manager/settings/fleet.ts';
import { readSettings } from '../../../worker/manager/settings/settings.ts';
import { matchesSelector } from '../../../worker/sdk/selector.ts';

describe('--enable', () => {
  test.each([
    ['', true],
    ['env=prod', true],
    [' env == prod , tier != free ', true],
    ['env in (dev, prod),!legacy', true],
    ['env notin (prod)', false],
    ['env,tier', false],
    ['empty=', true],
  ])('the selector %j gives %s', (text, matches) => {
    expect(matchesSelector(parseSelector(text), { env: 'prod', empty: '' })).toBe(matches);
  });

  test.each(['env=prod', 'a:env in (x', 'a:env=a b', 'a:env=x,', 'a:=x', 'a:x;a:y'])(
    '%j is refused',
    (enable) => {
      expect(() => readSettings(FLEET, { enable }, {})).toThrow(/^--enable \(LONGSHORE_ENABLE\) /);
    },
  );

  const controllers = [
    defineController({ name: 'one', for: ConfigMap, reconcile() {} }),
    defineController({ name: 'two', for: ConfigMap, reconcile() {} }),
    defineController({ name: 'wide', for: Namespace, reconcile() {} }),
    defineController({ name: 'central', for: ConfigMap, hubOnly: true, reconcile() {} }),
  ].map((controller) => ({ controller, version: '' }));
  const origins = new Map(['one', 'two'].map((name) => [name, './pair.ts']));
  const enabled = (enable: string, decision: object) =>
    enablementFor(readSettings(FLEET, { enable }, {}), { controllers, origins })({
      ref: { tenant: 'shop', name: 'east' },
      labels: {},
      ...decision,
    } as any);

  test("a controller's rule wins over its function's", () => {
    const rules = './pair.ts:env=prod;two:longshore.dev/tenant=shop';
    expect(enabled(rules, {})).toEqual(['two']);
    expect(enabled(rules, { labels: { env: 'prod' }, isFirst: true })).toEqual(['one', 'two', 'wide']);
    expect(enabled('', { isHub: true })).toEqual(['one', 'two', 'central']);
  });

  test('a name that is not loaded is refused', () => {
    expect(() => enabled('onr:env=prod', {})).toThrow('"onr", which is no function or controller');
  });
});

test.each([
  [{ enable: 'a:b' }, 'needs --hub'],
  [{ poolCredentials: 'pool' }, 'needs --hub'],
  [{ hub: true, poolCredentials: 'longshore-system' }, 'a namespace of its own'],
  [{ hub: true, poolCredentials: 'pool', allContexts: true }, 'cannot be used with --all-contexts'],
])('the settings %j are refused', (given, cause) => {
  expect(() => checkFleetSettings(readSettings(FLEET, given, {}))).toThrow(cause);
});
