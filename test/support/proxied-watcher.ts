import { onTestFinished } from 'vitest';
import { connectCluster } from '../../infra/kube/connect.ts';
import { writeKubeconfig } from '../../infra/sandbox/kubeconfig.ts';
import { SimpleFleet } from '../../worker/fleet/members.ts';
import type { Harness, Installation } from './harness.ts';
import { startTcpProxy, type TcpProxy } from './tcp-proxy.ts';

/** Starts a watcher that reaches the API server through the returned proxy, which ends with the test. */
export async function startProxiedWatcher({ plane }: Harness, app: Installation): Promise<TcpProxy> {
  const proxy = await startTcpProxy(Number(new URL(plane.server).port));
  const kubeconfig = `${app.kubeconfig}.proxied`;
  const server = `https://127.0.0.1:${proxy.port}`;
  await writeKubeconfig(kubeconfig, { server, caFile: plane.caFile, token: plane.adminToken });
  const client = await connectCluster({ kubeconfig });
  onTestFinished(async () => {
    await Promise.all([client.close(), proxy.stop()]);
  });
  await app.startWatcher({}, { fleet: new SimpleFleet({ ...app.runtime.fleet.home, client }) });
  return proxy;
}
