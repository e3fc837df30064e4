import { expect, test } from 'vitest';
import { readSettings } from '../../../worker/manager/settings/settings.ts';
import { webhookOptionsOf, WEBHOOKS } from '../../../worker/manager/settings/webhooks.ts';

const options = (given: Record<string, string>, env = {}) =>
  webhookOptionsOf(readSettings(WEBHOOKS, given, env), env);

test('a Service has a port and a shutdown delay', () => {
  expect(options({ webhookService: 'hooks' }, { KUBERNETES_SERVICE_HOST: '127.0.0.1' })).toMatchObject({
    address: { service: 'hooks', port: 443 },
    shutdownDelay: 5000,
  });
});

test.each([
  [{ webhookUrl: 'http://127.0.0.1' }, 'must be https://host[:port]'],
  [{ webhookUrl: 'https://127.0.0.1/hooks' }, 'with no path'],
  [{ webhookUrl: 'https://user:secret@127.0.0.1' }, 'https://***@127.0.0.1'],
  [{ webhookUrl: 'https://127.0.0.1:0' }, 'as the API server dials it'],
  [{ webhookUrl: 'https://127.0.0.1', webhookService: 'a' }, 'not both'],
  [{ webhookService: 'a' }, 'works only in a pod'],
  [{ webhookService: 'a:70000' }, 'must be name or name:port'],
  [{ webhookListen: ':9443' }, 'needs --webhook-url'],
  [{ webhookUrl: 'https://127.0.0.1', webhookCertManager: 'a/b' }, 'needs --webhook-cert-dir'],
])('%j is refused', (given, message) => {
  expect(() => options(given)).toThrow(message);
});
