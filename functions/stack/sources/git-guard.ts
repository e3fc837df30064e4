// Keeps a tenant's git out of the hub's own networks. Every connection goes through a `guardedProxy`, so git and ssh
// look up no name, and a redirect is judged as the first address is.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type ClosedNetworks, type GuardedProxy, guardedProxy } from 'longshore';
import { type Repository, serverOf } from './git-address.ts';
import { type SourceSettings, TENANT_GIT_HOSTS } from './settings.ts';

/** Joins its standard input and output to the server through the proxy, for the protocols that know no HTTP proxy. */
const TUNNEL = `#!/bin/sh
exec "$LONGSHORE_NODE" -e '
const { http_proxy, LONGSHORE_GIT_SERVER: path } = process.env;
require("node:http").request(http_proxy, { method: "CONNECT", path }).on("connect", (answer, socket, head) => {
  if (answer.statusCode !== 200) process.exit(1);
  process.stdout.write(head);
  socket.on("error", () => {}).on("close", () => process.stdin.destroy());
  process.stdin.pipe(socket).pipe(process.stdout);
}).end();
'
`;

/** Starts the proxy, which the caller closes, and returns the variables with which git and ssh use it. */
export async function guardGit(
  home: string,
  repository: Repository,
  closed: ClosedNetworks,
  { tenantGitHosts: allow }: SourceSettings,
): Promise<{ proxy: GuardedProxy; env: Record<string, string | undefined> }> {
  const direct = !repository.transport.startsWith('http');
  const tunnel = join(home, 'tunnel');
  if (direct) await writeFile(tunnel, TUNNEL, { mode: 0o700 });
  const proxy = await guardedProxy({ allow, title: TENANT_GIT_HOSTS, closed, direct });
  const env = {
    http_proxy: proxy.url,
    https_proxy: proxy.url,
    HTTPS_PROXY: proxy.url,
    no_proxy: undefined,
    NO_PROXY: undefined,
    ...(direct && {
      GIT_PROXY_COMMAND: tunnel,
      LONGSHORE_NODE: process.execPath,
      LONGSHORE_GIT_SERVER: serverOf(repository),
    }),
  };
  return { proxy, env };
}
