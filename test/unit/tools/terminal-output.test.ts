import { expect, it } from 'vitest';
import { harmless, renderJson, renderTable } from '../../../worker/tools/output.ts';

const hostile = 'a\u001b[2J\u009b31m\u202e\u007f\r\nb';

it('prints nothing that a terminal would act on', () => {
  expect(harmless(hostile)).toBe('a\\u001b[2J\\u009b31m\\u202e\\u007f b');
  expect(
    renderTable([
      ['NAME', 'N'],
      ['x\ny', null],
    ]),
  ).toBe('NAME   N\nx y    -\n');
  expect(renderJson({ hostile })).toMatch(/^[ -~\n]+$/);
  expect(JSON.parse(renderJson({ hostile }))).toEqual({ hostile });
});
