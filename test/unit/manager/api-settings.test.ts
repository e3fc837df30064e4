import { expect, it } from 'vitest';
import { API, API_CLIENT } from '../../../worker/manager/settings/api.ts';
import { readSettings } from '../../../worker/manager/settings/settings.ts';

it('refuses a weak token or an odd server without repeating a secret', () => {
  const token = (text: string) => () => readSettings(API, {}, { LONGSHORE_API_TOKEN: text }).apiToken;
  expect(token('hunter2')).toThrow(
    /^LONGSHORE_API_TOKEN must be at least 16 characters\. Make one with: [\w -]+$/,
  );
  expect(token('two words that are long enough')).toThrow(/one word/);
  expect(token('\uFEFF0123456789abcdef\r\n')()).toBe('0123456789abcdef');
  expect(() => readSettings(API_CLIENT, { server: 'https://me:secret@host' }, {})).toThrow(
    '"https://***@host"',
  );
  expect(readSettings(API_CLIENT, { server: 'https://host/under/' }, {}).server).toBe('https://host/under');
});
