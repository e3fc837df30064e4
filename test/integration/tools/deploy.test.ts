// Follows "Deploy a function" of the manual, against a running Longshore that has only the permissions which the
// commands gave it. It has a hub, and a member with the label env=staging.
import { execFile } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { mkdir, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ConfigMap, CustomResourceDefinition } from 'longshore';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { type ControlPlane, startControlPlane } from '../../../infra/sandbox/control-plane.ts';
import { writeContexts, writeKubeconfig } from '../../../infra/sandbox/kubeconfig.ts';
import { freePort } from '../../../infra/sandbox/process.ts';
import { DeployedFunction } from '../../../worker/model/deployed.ts';
import { Admin } from '../../support/admin.ts';
import { CliProcess, MAIN, NODE_FLAGS } from '../../support/cli-process.ts';
import { readCommands, readExamples } from '../../support/doc-examples.ts';

const PAGE = new URL('../../../docs/operate/deploy.md', import.meta.url);
const SYSTEM = 'longshore-system';
const Website = { apiVersion: 'example.com/v1', kind: 'Website' };
const ClusterRole = { apiVersion: 'rbac.authorization.k8s.io/v1', kind: 'ClusterRole' };

let planes: ControlPlane[] = [];
let admins: Admin[] = [];
let cwd: string;
let env: NodeJS.ProcessEnv;
let longshore: CliProcess | undefined;

function type(line: string): Promise<{ code: unknown; output: string }> {
  return new Promise((resolve) => {
    execFile('sh', ['-c', line], { cwd, env }, (error, stdout, stderr) =>
      resolve({ code: error?.code ?? 0, output: stdout + stderr }),
    );
  });
}

async function succeed(line: string): Promise<string> {
  const { code, output } = await type(line);
  expect(code, `${line}\n${output}`).toBe(0);
  return output;
}

const commands = async (heading: string) => (await readCommands(PAGE, `## ${heading}`))[0]!;
const pages = () =>
  Promise.all(admins.map(async (admin) => (await admin.get(ConfigMap, 'default/home'))?.data.page));
const bundles = async () =>
  (await admins[0]!.list(ConfigMap, { namespace: SYSTEM })).filter(({ metadata }) =>
    /bundle/.test(metadata.name),
  );
/** Whether each cluster's CRD has the second version's field. */
const schemas = () =>
  Promise.all(
    admins.map(async (admin) =>
      /colour/.test(JSON.stringify(await admin.get(CustomResourceDefinition, 'websites.example.com'))),
    ),
  );
const permissions = async () =>
  JSON.stringify((await admins[0]!.get(ClusterRole, `${SYSTEM}:longshore-function:website`))?.rules);

beforeAll(async () => {
  planes = await Promise.all(
    [0, 1].map(() => startControlPlane({ controllerManager: false, ownerPermissions: false })),
  );
  admins = planes.map((plane) => new Admin(plane));
  const [hub, east] = planes.map((plane) => ({ ...plane, token: plane.adminToken }));
  cwd = join(hub!.directory, 'terminal');
  await mkdir(cwd);
  await symlink(hub!.kubectl, join(cwd, 'kubectl'));
  const script = `#!/bin/sh\nexec '${process.execPath}' ${NODE_FLAGS.join(' ')} '${MAIN}' "$@"\n`;
  await writeFile(join(cwd, 'longshore'), script, { mode: 0o755 });
  await writeContexts(join(cwd, 'config'), { main: hub!, east: east! });
  const address = `127.0.0.1:${await freePort()}`;
  const shared = {
    LONGSHORE_FUNCTIONS: 'none',
    LONGSHORE_ALLOWED_SERVERS: '127.0.0.1',
    LONGSHORE_API_TOKEN: randomBytes(16).toString('hex'),
  };
  env = {
    ...process.env,
    ...shared,
    PATH: `${cwd}:${process.env.PATH}`,
    KUBECONFIG: join(cwd, 'config'),
    KUBECACHEDIR: cwd,
    LONGSHORE_SERVER: `http://${address}`,
  };
  await succeed('longshore cluster init && longshore manifests rbac --hub | kubectl apply -f -');
  await succeed('longshore cluster add east --labels env=staging');
  const path = `/api/v1/namespaces/${SYSTEM}/serviceaccounts/longshore/token`;
  const { token } = (await admins[0]!.request('POST', path, { spec: {} })).status;
  const kubeconfig = join(cwd, 'account');
  await writeKubeconfig(kubeconfig, { ...hub!, token });
  longshore = new CliProcess(['run', '--hub', '--listen', address], {
    env: { ...shared, KUBECONFIG: kubeconfig },
  });
  await longshore.ready();
});

afterAll(async () => {
  await longshore?.stop();
  for (const admin of admins) admin.close();
  await Promise.all(planes.map((plane) => plane.stop()));
});

test('a function is deployed, observed, promoted, rolled back, removed and applied from a file', async () => {
  const hub = admins[0]!;
  const first = (await readExamples(PAGE))[0]!.code;
  const edit = (source: string) => writeFile(join(cwd, 'website.ts'), source);
  const [deploy, sync, show] = await commands('Deploy');
  await edit(first);

  const unasked = await type(deploy);
  expect(unasked.output).toMatch(
    /create CustomResourceDefinition websites[^]*\+ get, list, watch, patch websites[^]*Give --yes/,
  );
  expect([unasked.code, await bundles(), await permissions()]).toEqual([1, [], undefined]);

  env.LONGSHORE_YES = 'true';
  const deployed = await type(deploy);
  expect(deployed.output).toMatch(
    /In 1 cluster \(longshore-system\/east\), \w+ needs:\n +the kind Website[^]*cluster sync/,
  );
  expect(deployed.code).toBe(1);
  const unaskedSync = await type(`LONGSHORE_YES=false ${sync}`);
  expect(unaskedSync.output).toMatch(/would have:[^]*\+ get, list, watch, patch websites[^]*Give --yes/);
  expect(unaskedSync.code).toBe(1);
  // `script` gives the command a terminal.
  expect(await succeed(`echo y | LONGSHORE_YES=false script -qec '${sync}' /dev/null`)).toMatch(
    /would have:[^]*Go ahead\?[^]*applied CustomResourceDefinition websites/,
  );
  for (const admin of admins)
    await admin.apply({ ...Website, metadata: { name: 'home', namespace: 'default' }, spec: { text: 'hi' } });
  await expect.poll(pages).toEqual(['<p>hi</p>', '<p>hi</p>']);
  await expect
    .poll(async () => (await hub.get(DeployedFunction, `${SYSTEM}/website`)).status.problems)
    .toEqual([]);
  expect(await succeed(show)).toMatch(/current version \w+ runs in 2 clusters/);

  // The second version has another field, another page and another permission.
  const [observe, syncAgain, diff, stage, promote] = await commands('Try a version first');
  await edit(
    first
      .replace('text: z.string()', 'text: z.string(), colour: z.string().optional()')
      .replaceAll(/<(\/?)p>/g, '<$1h1>')
      .replace(
        '  owns:',
        "  permissions: [{ apiGroups: [''], resources: ['pods'], verbs: ['get'] }],\n  owns:",
      ),
  );
  expect(await succeed(observe)).toMatch(
    /stays as it is in the hub[^]*candidate version \w+ observes in 2 clusters/,
  );
  await succeed(syncAgain);
  expect(await schemas()).toEqual([false, false]);
  await expect.poll(async () => (await type(diff)).output.match(/ConfigMap default\/home/g)).toHaveLength(2);
  expect(await pages()).toEqual(['<p>hi</p>', '<p>hi</p>']);
  expect(await permissions()).toContain('pods');

  await succeed(stage);
  await expect.poll(pages).toEqual(['<p>hi</p>', '<h1>hi</h1>']);
  await succeed(sync);
  expect(await schemas()).toEqual([false, true]);
  await succeed(promote);
  await expect.poll(pages).toEqual(['<h1>hi</h1>', '<h1>hi</h1>']);
  expect(await schemas()).toEqual([true, true]);

  const [rollback, list] = await commands('Roll back');
  await succeed(rollback);
  await expect.poll(pages).toEqual(['<p>hi</p>', '<p>hi</p>']);
  expect(await succeed(sync)).toContain('would prune v1 spec.colour');
  expect(await schemas()).toEqual([true, true]);
  expect(await permissions()).not.toContain('pods');
  expect(await bundles()).toHaveLength(1);
  expect(await succeed(list)).toMatch(/^website +\w{12} +2 +- /m);

  // Only the pod lacks this variable.
  await edit(`if (!process.env.LONGSHORE_YES) throw new Error('no licence');\n${first}`);
  const broken = await type(deploy);
  expect(broken.output).toMatch(/cannot be loaded: .*no licence[^]*previous version \w+ runs in 2 clusters/);
  expect(broken.code).toBe(1);
  // Its schema is the older one.
  expect(await schemas()).toEqual([true, true]);

  const removed = await succeed((await commands('Remove'))[0]!);
  expect(removed.match(/^ +\S+(?= +Website default\/home +longshore.dev\/website$)/gm), removed).toHaveLength(
    2,
  );
  expect([await bundles(), await permissions(), await pages()]).toEqual([
    [],
    undefined,
    ['<p>hi</p>', '<p>hi</p>'],
  ]);

  const [print, apply] = await commands('GitOps');
  expect(await type(print)).toEqual({
    code: 1,
    output: expect.stringContaining('would prune v1 spec.colour'),
  });
  env.LONGSHORE_DROP_FIELDS = 'true';

  // This bundle is just under the limit. What it prints must stay out of the file.
  await edit(
    `${first.replaceAll(/<(\/?)p>/g, '<$1b>')}\nconsole.log('${randomBytes(1_025_000).toString('base64')}'.length);`,
  );
  const offline =
    'cd / && KUBECONFIG=/nonexistent longshore deploy "$OLDPWD/website.ts" -o yaml --accounts longshore';
  await Promise.all([succeed(`${print} && ${apply}`), succeed(`(${offline}) > again.yaml`)]);
  await expect.poll(pages).toEqual(['<b>hi</b>', '<b>hi</b>']);
  const [one, two] = await Promise.all(
    ['website', 'again'].map((name) => readFile(join(cwd, `${name}.yaml`), 'utf8')),
  );
  expect(one === two).toBe(true);
  expect((await hub.get(DeployedFunction, `${SYSTEM}/website`)).spec).not.toHaveProperty('history');
  expect(longshore!.running).toBe(true);
});
