// A member that nothing can connect to. Its network namespace has no link, and its only way out is an HTTP proxy.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { expect, it, onTestFinished } from 'vitest';
import { writeKubeconfig } from '../../../infra/sandbox/kubeconfig.ts';
import { freePort } from '../../../infra/sandbox/process.ts';
import rbac from '../../../functions/rbac/index.ts';
import { connected, startConnectProxy } from '../../support/agents.ts';
import { objectsIn } from '../../support/chart.ts';
import { CliProcess, MAIN, runCli } from '../../support/cli-process.ts';
import { startHarness } from '../../support/harness.ts';

const MEMBER = fileURLToPath(new URL('closed-member.ts', import.meta.url));
/** Only the proxy knows this name. */
const AUTHORITY = 'gateways.test:443';

it('reconciles in a member that accepts no connection, through its proxy', async () => {
  const hub = await startHarness();
  onTestFinished(() => hub.stop());
  const [port, relay] = [await freePort(), `127.0.0.1:${await freePort()}`];
  const exit = join(hub.plane.directory, 'proxy.sock');
  const proxy = await startConnectProxy(AUTHORITY, port, exit);
  onTestFinished(proxy.stop);
  const script = 'ip link set lo up && exec "$0" --import tsx "$1" "$2"';
  const inside = spawn('unshare', ['--net', 'sh', '-c', script, process.execPath, MEMBER, exit], {
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  const ended = once(inside, 'exit');
  onTestFinished(async () => {
    inside.stdin.end();
    await ended;
  });

  const app = await hub.install([rbac], { fleet: { hub: true, tenants: 'shop', agentRelays: relay } });
  const flags = [
    `--agent-url=https://${AUTHORITY}`,
    `--agent-listen=127.0.0.1:${port}`,
    `--relay-listen=${relay}`,
  ];
  await app.spawn(['run', ...flags]).ready();
  const env = { ...app.env, KUBECONFIG: hub.plane.kubeconfig };
  const { stdout: manifest } = await runCli(['cluster', 'add', 'shop/edge', '--agent', '--crds'], { env });

  const [line] = await Promise.race([once(createInterface(inside.stdout), 'line'), ended]);
  const member = JSON.parse(line);
  const enter = ['--target', String(inside.pid), '--net'];
  const kubectl = (args: string[], input?: string) =>
    execFileSync('nsenter', [...enter, member.kubectl, `--kubeconfig=${member.kubeconfig}`, ...args], {
      input,
      encoding: 'utf8',
    });
  expect(readFileSync(`/proc/${inside.pid}/net/route`, 'utf8').trim().split('\n').slice(1)).toEqual([]);
  kubectl(['apply', '--filename=-'], manifest);
  const { metadata, spec } = objectsIn(manifest).find(({ kind }) => kind === 'Deployment');
  const token = kubectl(['create', 'token', metadata.name, `--namespace=${metadata.namespace}`]).trim();
  const kubeconfig = join(member.directory, 'agent.kubeconfig');
  await writeKubeconfig(kubeconfig, { ...member, token });
  const agent = new CliProcess([...enter, process.execPath, MAIN, ...spec.template.spec.containers[0].args], {
    program: 'nsenter',
    env: { KUBECONFIG: kubeconfig, HTTPS_PROXY: `http://127.0.0.1:${member.proxyPort}` },
  });
  onTestFinished(async () => {
    await agent.stop();
  });
  await connected(agent, 1);

  const binding = {
    name: 'ann',
    subjects: [{ kind: 'User', name: 'ann' }],
    clusterRoleBindings: [{ clusterRole: 'view' }],
  };
  const definition = {
    apiVersion: 'rbacmanager.reactiveops.io/v1beta1',
    kind: 'RBACDefinition',
    metadata: { name: 'team' },
    rbacBindings: [binding],
  };
  kubectl(['apply', '--filename=-'], JSON.stringify(definition));
  await expect
    .poll(() => kubectl(['get', 'clusterrolebindings', '--output=name']))
    .toContain('team-ann-view');
});
