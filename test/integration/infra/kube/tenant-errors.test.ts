import { createServer } from 'node:https';
import { Namespace } from 'longshore';
import { expect, onTestFinished, test, vi } from 'vitest';
import { createClient } from '../../../../infra/kube/client.ts';
import type { ClusterConfig, ExecConfig } from '../../../../infra/kube/config.ts';
import { vetKubeconfig } from '../../../../infra/kube/untrusted-kubeconfig.ts';
import { AllowList } from '../../../../infra/net/allow-list.ts';
import { listen } from '../../../support/kube-harness.ts';
import { base64, kubeconfigText } from '../../../support/registrations.ts';
import { selfSigned } from '../../../support/self-signed.ts';

const pair = selfSigned('intranet');

/** A registration that names a service which is no API server, and refuses everything with `body`. */
async function registrationOf(body: string, exec?: ExecConfig): Promise<ClusterConfig> {
  const port = await listen(createServer(pair, (_request, response) => response.writeHead(403).end(body)));
  const cluster = { server: `https://127.0.0.1:${port}`, 'certificate-authority-data': base64(pair.cert) };
  const vetting = { name: 'shop/east', guard: new AllowList(['127.0.0.1']), exec };
  return vetKubeconfig(JSON.parse(kubeconfigText(cluster, {})), vetting);
}

async function errorOf(config: ClusterConfig): Promise<any> {
  const client = await createClient(config);
  onTestFinished(() => client.close());
  return client.request({ method: 'GET', type: Namespace, name: 'default' }).catch((error) => error);
}

test.each(['payroll is closed', '{"message":"payroll is closed"}'])(
  "another service's refusal is quoted to the operator, and not to a tenant: %s",
  async (body) => {
    const config = await registrationOf(body);
    expect(await errorOf(config)).toMatchObject({
      status: 403,
      message: 'The server answered 403, and not with a Kubernetes Status',
    });
    expect((await errorOf({ ...config, guard: undefined })).message).toBe(body);
  },
);

test('a Status is shown to a tenant, at a bounded length', async () => {
  const status = { kind: 'Status', message: 'm'.repeat(100_000), reason: 'r'.repeat(100_000) };
  const { message, reason } = await errorOf(await registrationOf(JSON.stringify(status)));
  expect([message.slice(0, 3), message.length, reason.length]).toEqual(['mmm', 8192, 100]);
});

test("a profile's plugin that echoes its environment shows none of Longshore's own secrets", async () => {
  vi.stubEnv('LONGSHORE_API_TOKEN', 'correct-horse-battery');
  vi.stubEnv('REDIS_URL', 'redis://:staple@127.0.0.1:6379');
  vi.stubEnv('CACHE_TOKENS', '1');
  onTestFinished(() => void vi.unstubAllEnvs());
  const exec = {
    apiVersion: 'client.authentication.k8s.io/v1',
    command: 'sh',
    args: ['-c', 'echo "$LONGSHORE_API_TOKEN $REDIS_URL $CACHE_TOKENS" >&2; exit 3'],
    env: {},
    provideClusterInfo: false,
  };
  const { message } = await errorOf(await registrationOf('', exec));
  expect(message).toContain('ended with status 3: *** redis://***@127.0.0.1:6379 1');
});
