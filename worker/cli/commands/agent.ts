// `agent`. It runs in small clusters, so it loads neither the functions nor any role.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { createClient } from '../../../infra/kube/client.ts';
import { findClusterConfig } from '../../../infra/kube/connect.ts';
import { isApiError } from '../../../infra/kube/errors.ts';
import { RestClient } from '../../../infra/kube/rest-client.ts';
import { readStoredCredential } from '../../../infra/kube/stored-credential.ts';
import type { KubeClient } from '../../../infra/kube/types.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { Agent } from '../../../infra/tunnel/agent.ts';
import type { OwnName } from '../../../infra/tunnel/forwarder.ts';
import { REVIEW_PURPOSE, ReviewCarrier } from '../../../infra/tunnel/review-carrier.ts';
import { superviseProcess, whenAborted } from '../../manager/lifetime.ts';
import { openLog } from '../../manager/log.ts';
import { AGENT } from '../../manager/settings/agents.ts';
import { type Given, nameOf, readSettings } from '../../manager/settings/settings.ts';
import { memberConfigurationName } from '../../model/member-webhooks.ts';
import { USER_AGENT, VERSION } from '../../model/release.ts';

/** In a pod, for its Service to drop it. */
const SHUTDOWN_DELAY_MS = 5000;

export async function agent(given: Given): Promise<void> {
  const settings = readSettings(AGENT, given, process.env);
  const { secret: name, namespace, listen, webhookListen } = settings;
  if (!name)
    throw new Error(`agent needs ${nameOf(AGENT.secret)}. \`longshore cluster add --agent\` makes one`);
  const log = await openLog(settings);
  const { signal } = superviseProcess(log, 2 * SHUTDOWN_DELAY_MS);
  const config = await findClusterConfig(settings);
  const client = await createClient(config, { userAgent: `${USER_AGENT} (agent)` });
  const rest = new RestClient(config, await readStoredCredential(config), {});
  log.info({ version: VERSION }, 'Starting');
  const running = new Agent(client, rest, { namespace, name }, log, () =>
    unregister(client, { namespace, name }, log),
  );
  const hello = { purpose: REVIEW_PURPOSE, host: `${name}.${namespace}.svc` };
  const reviews = new ReviewCarrier(async () => (await running.connect(hello)).socket, log);
  if (webhookListen) await reviews.listen(webhookListen);
  if (listen) {
    const probes = createServer(({ url }, response) => {
      const reason = url === '/readyz' ? running.unready() : undefined;
      const status = url === '/readyz' || url === '/healthz' ? 200 : 404;
      response.writeHead(reason ? 503 : status, { 'content-type': 'text/plain' }).end(reason);
    });
    await once(probes.listen(listen.port, listen.host || undefined), 'listening');
  }
  await whenAborted(signal);
  await reviews.close(process.env.KUBERNETES_SERVICE_HOST ? SHUTDOWN_DELAY_MS : 0);
  await running.stop();
}

/**
 * No gateway can reach a cluster that has left, and its webhooks would refuse writes for as long as they stayed.
 * Resolves to false if it must be tried again.
 */
async function unregister(client: KubeClient, own: OwnName, log: Logger): Promise<boolean> {
  let isDone = true;
  const name = memberConfigurationName({ systemNamespace: own.namespace, serviceAccount: own.name });
  for (const kind of ['MutatingWebhookConfiguration', 'ValidatingWebhookConfiguration']) {
    const plural = `${kind.toLowerCase()}s`;
    const type = { group: 'admissionregistration.k8s.io', version: 'v1', kind, plural, namespaced: false };
    try {
      await client.request({ method: 'DELETE', type, name });
      log.info({ object: `${kind} ${name}` }, 'Removed the webhooks of a cluster that has left');
    } catch (error) {
      if (isApiError(error, 403, 404)) continue;
      log.warn({ problem: messageOf(error) }, 'Cannot remove the webhooks');
      isDone = false;
    }
  }
  return isDone;
}
