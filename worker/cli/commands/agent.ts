// `agent`. It runs in small clusters, so it loads neither the functions nor any role.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { createClient } from '../../../infra/kube/client.ts';
import { findClusterConfig } from '../../../infra/kube/connect.ts';
import { RestClient } from '../../../infra/kube/rest-client.ts';
import { readStoredCredential } from '../../../infra/kube/stored-credential.ts';
import { createLogger } from '../../../infra/telemetry/log.ts';
import { Agent } from '../../../infra/tunnel/agent.ts';
import { superviseProcess, whenAborted } from '../../manager/lifetime.ts';
import { AGENT } from '../../manager/settings/agents.ts';
import { type Given, nameOf, readSettings } from '../../manager/settings/settings.ts';
import { USER_AGENT, VERSION } from '../../model/release.ts';

export async function agent(given: Given): Promise<void> {
  const settings = readSettings(AGENT, given, process.env);
  const { secret: name, namespace, listen, logLevel, logFormat } = settings;
  if (!name)
    throw new Error(`agent needs ${nameOf(AGENT.secret)}. \`longshore cluster add --agent\` makes one`);
  const log = await createLogger(logLevel, logFormat === 'auto' ? undefined : logFormat === 'text');
  const { signal } = superviseProcess(log);
  const config = await findClusterConfig(settings);
  const client = await createClient(config, { userAgent: `${USER_AGENT} (agent)` });
  const rest = new RestClient(config, await readStoredCredential(config), {});
  log.info({ version: VERSION }, 'Starting');
  const running = new Agent(client, rest, { namespace, name }, log);
  if (listen) {
    const probes = createServer(({ url }, response) => {
      const reason = url === '/readyz' ? running.unready() : undefined;
      const status = url === '/readyz' || url === '/healthz' ? 200 : 404;
      response.writeHead(reason ? 503 : status, { 'content-type': 'text/plain' }).end(reason);
    });
    await once(probes.listen(listen.port, listen.host || undefined), 'listening');
  }
  await whenAborted(signal);
  await running.stop();
}
