// What selects what is checked against the API server in test/integration/sdk/sdk.test.ts.
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { parseSelector } from '../../../worker/fleet/enablement.ts';
import { matchesSelector, selectorProblem, selectorText } from '../../../worker/sdk/selector.ts';

const RUNS = { seed: 1, numRuns: 300 };
const word = fc.constantFrom('a', 'in', 'notin', 'constructor');
const value = fc.oneof(word, fc.constant(''));
const labels = fc.dictionary(word, value);

describe('a selector of any shape', () => {
  test.each<[any, string]>([
    ['team=a', '"team=a" is not a map'],
    [{ matchLabels: 45 }, 'matchLabels: 45 is not a map'],
    [{ matchLabels: [] }, 'matchLabels: [] is not a map'],
    [{ matchLabels: { a: 2n ** 60n } }, 'the value 1152921504606846976 is not a string'],
    [{ matchExpressions: {} }, 'matchExpressions: {} is not a list'],
    [{ matchExpressions: [null] }, 'matchExpressions[0]: null is not a map'],
    [{ matchExpressions: [{ key: 'a', operator: 'In', values: 'b' }] }, 'the values "b" are not a list'],
    [{ matchLabels: { a: '😀'.repeat(50) } }, '😀… must be'],
  ])('%# is refused with its cause', (selector, cause) => {
    expect(selectorProblem(selector)).toContain(cause);
  });

  test('has a short problem, or a text that reads back as the same', () => {
    const anything = fc.anything({ withBigInt: true, maxDepth: 1, maxKeys: 2 });
    const mostly = (sound: fc.Arbitrary<unknown>) => fc.oneof({ arbitrary: sound, weight: 8 }, anything);
    const values = fc.array(mostly(value), { minLength: 1, maxLength: 3 });
    const requirement = fc.oneof(
      fc.record({
        key: mostly(word),
        operator: mostly(fc.constantFrom('In', 'NotIn')),
        values: mostly(values),
      }),
      fc.record({ key: mostly(word), operator: fc.constantFrom('Exists', 'DoesNotExist') }),
    );
    const selectors = fc.record(
      {
        matchLabels: mostly(labels),
        matchExpressions: mostly(fc.array(mostly(requirement), { maxLength: 2 })),
      },
      { requiredKeys: [] },
    );
    const property = fc.property(selectors, labels, (selector: any, given) => {
      const problem = selectorProblem(selector);
      if (problem) {
        expect(problem.length).toBeLessThan(250);
        return;
      }
      expect(matchesSelector(parseSelector(selectorText(selector)), given)).toBe(
        matchesSelector(selector, given),
      );
    });
    fc.assert(property, RUNS);
  });
});

describe('the text of a selector', () => {
  test.each(['\u00a0', '\va', 'a in (\v)', 'a,', ',a', 'a in (b', 'a in (b) c', '!a=b', 'a>1'])(
    '%j is refused',
    (text) => {
      expect(() => parseSelector(text)).toThrow(/^(expected KEY|the key|the value)/);
    },
  );

  // A quadratic parser would take hours over these.
  test.each([',', ' ', 'a ', '('])('a million of %j are refused', (part) => {
    expect(() => parseSelector(`a${part.repeat(1e6)}b`)).toThrow('expected KEY');
  });

  test('is refused with a cause, or means the same when printed and read again', () => {
    const token = fc.oneof(
      word,
      fc.constantFrom(' in (', ' notin(', ')', ',', ' ', '\t', '=', '==', '!=', '!'),
    );
    const property = fc.property(fc.array(token, { maxLength: 6 }), labels, (tokens, given) => {
      const text = tokens.join('');
      let selector;
      try {
        selector = parseSelector(text);
      } catch (error) {
        expect(String(error)).toMatch(/^Error: (expected KEY|the key|the value)/);
        return;
      }
      expect(selector.matchExpressions!.length === 0).toBe(text.trim() === '');
      expect(matchesSelector(parseSelector(selectorText(selector)), given)).toBe(
        matchesSelector(selector, given),
      );
    });
    fc.assert(property, RUNS);
  });
});
