import { expect, test } from 'vitest';
import { startWebhooks } from '../../../../worker/gateway/webhooks/role.ts';
import { Metrics } from '../../../../worker/model/metrics.ts';
import { capturedLog } from '../../../support/captured-log.ts';
import { Backend } from '../../../support/webhook-kinds.ts';

const identity = { systemNamespace: 'ops', serviceAccount: 'app' };

test('a loopback address is refused for an API server elsewhere', async () => {
  const fleet: any = { home: { client: { server: 'https://cluster.invalid' } } };
  const runtime = { definitions: [Backend], fleet, log: capturedLog([]), metrics: new Metrics() };
  await expect(startWebhooks(runtime, { ...identity, address: 'loopback' })).rejects.toThrow(
    'cannot reach webhooks at 127.0.0.1',
  );
});
