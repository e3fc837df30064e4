// Follows "Run a fleet" of the manual word for word, on two clusters that have never seen Longshore. Their audit logs
// show what was changed.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdir, readFile, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { type ControlPlane, startControlPlane } from '../../../infra/sandbox/control-plane.ts';
import { writeContexts } from '../../../infra/sandbox/kubeconfig.ts';
import { freePort } from '../../../infra/sandbox/process.ts';
import { RBAC_MANAGER_CRD } from '../../functions/rbac/rbac-manager-crd.ts';
import { Admin } from '../../support/admin.ts';
import { MAIN, NODE_FLAGS } from '../../support/cli-process.ts';
import { readCommands } from '../../support/doc-examples.ts';
import { definition, RBAC_GROUP, viewers } from '../../support/rbac.ts';

const PAGE = new URL('../../../docs/operate/fleet.md', import.meta.url);
const RoleBinding = { apiVersion: `${RBAC_GROUP}/v1`, kind: 'RoleBinding' };
const auditPolicy = {
  omitStages: ['RequestReceived'],
  rules: [
    { level: 'None', users: ['system:apiserver'] },
    { level: 'Metadata', verbs: ['create', 'update', 'patch', 'delete', 'deletecollection'] },
  ],
};

let planes: ControlPlane[] = [];
let admins: Admin[] = [];
beforeAll(async () => {
  planes = await Promise.all([0, 1].map(() => startControlPlane({ controllerManager: false, auditPolicy })));
  admins = planes.map((plane) => new Admin(plane));
});
afterAll(async () => {
  for (const admin of admins) admin.close();
  await Promise.all(planes.map((plane) => plane.stop()));
});

/** A user's terminal, with `longshore` and `kubectl` on PATH. Only the API's port differs from the page's. */
async function openTerminal() {
  const [hub, east] = planes.map((plane) => ({ ...plane, token: plane.adminToken }));
  const cwd = join(hub!.directory, 'terminal');
  await mkdir(cwd);
  await symlink(hub!.kubectl, join(cwd, 'kubectl'));
  const script = `#!/bin/sh\nexec '${process.execPath}' ${NODE_FLAGS.join(' ')} '${MAIN}' "$@"\n`;
  await writeFile(join(cwd, 'longshore'), script, { mode: 0o755 });
  await writeContexts(join(cwd, 'config'), { main: hub!, east: east! });
  const address = `127.0.0.1:${await freePort()}`;
  const env: NodeJS.ProcessEnv = {
    ...process.env,
    PATH: `${cwd}:${process.env.PATH}`,
    KUBECONFIG: join(cwd, 'config'),
    KUBECACHEDIR: cwd,
    LONGSHORE_ALLOWED_SERVERS: '127.0.0.1',
    LONGSHORE_LISTEN: address,
    LONGSHORE_SERVER: `http://${address}`,
  };
  const jobs: (() => Promise<unknown>)[] = [];
  async function stopJobs() {
    await Promise.all(jobs.splice(0).map((stop) => stop()));
  }
  onTestFinished(stopJobs);

  function execute(line: string): Promise<{ code: unknown; output: string }> {
    return new Promise((resolve) => {
      execFile('sh', ['-c', line], { cwd, env }, (error, stdout, stderr) =>
        resolve({ code: error?.code ?? 0, output: stdout + stderr }),
      );
    });
  }

  /** Types a line. One that ends in `&` counts as done once it logs Ready. */
  async function type(line: string): Promise<{ code: unknown; output: string }> {
    const [, variable] = /^export (\w+)=/.exec(line) ?? [];
    if (variable) {
      env[variable] = (await execute(`${line}; printf %s "$${variable}"`)).output;
      return { code: 0, output: '' };
    }
    if (!line.endsWith('&')) return execute(line);
    const job = spawn('sh', ['-c', `exec ${line.slice(0, -1)}`], { cwd, env });
    const closed = once(job, 'close');
    jobs.push(() => (job.kill(), closed));
    let log = '';
    job.stderr.on('data', (text) => (log += text));
    await expect.poll(() => log).toContain('"msg":"Ready"');
    return { code: 0, output: '' };
  }

  /** Types lines that must all succeed, and returns the screen. */
  async function follow(lines: string[]): Promise<string> {
    let screen = '';
    for (const line of lines) {
      const { code, output } = await type(line);
      screen += `${line}\n${output}`;
      expect(code, screen).toBe(0);
    }
    return screen;
  }
  return { type, follow, stopJobs };
}

/** The objects that anyone but the test has written. A review and a dry run store nothing. */
async function written({ auditLog }: ControlPlane): Promise<string[]> {
  const events = (await readFile(auditLog, 'utf8'))
    .split('\n')
    .slice(0, -1)
    .map((line) => JSON.parse(line));
  const names = events
    .filter(
      ({ userAgent = '', requestURI }) => /longshore|kubectl/i.test(userAgent) && !/dryRun=/.test(requestURI),
    )
    .map(({ objectRef: { resource, name } }) => `${resource} ${name}`);
  return [...new Set(names)].filter((name) => !name.startsWith('selfsubject'));
}

test('a first fleet is healthy, and changes only what it announces until it is resumed', async () => {
  const [setUp, preview, resume] = await readCommands(PAGE, '## Run a fleet');
  const { type, follow, stopJobs } = await openTerminal();
  const [hub, east] = admins as [Admin, Admin];
  const team = definition('team', viewers('devs', 'default', 'ann'));
  const bindings = () => Promise.all(admins.map((admin) => admin.get(RoleBinding, 'default/team-devs-view')));
  await east.apply(RBAC_MANAGER_CRD);
  await east.apply(team);

  const init = setUp!.find((line) => line.includes('cluster init'))!;
  expect(await follow([`${init} --dry-run`])).toMatch(
    /would have:\n {2}created Namespace longshore-system\n/,
  );
  expect(await written(planes[0]!)).toEqual([]);

  const screen = await follow(setUp!);
  await hub.apply(team);
  const [status, ...observations] = preview!;
  await expect.poll(async () => (await type(status!)).output).toContain('2 of 2 clusters healthy');
  for (const line of observations) {
    await expect
      .poll(async () => (await type(line)).output)
      .toMatch(/create RoleBinding default\/team-devs-view/);
  }
  const [inHub, inEast] = await Promise.all(planes.map(written));
  const unannounced = (names: string[]) => names.filter((name) => !screen.includes(name.split(' ')[1]!));
  const record = expect.stringMatching(/^configmaps longshore-cluster-/);
  expect([unannounced(inHub!), unannounced(inEast!)], screen).toEqual([[record, record], []]);
  expect(inEast!.join()).toContain('serviceaccounts');
  expect(inEast!.join()).not.toContain('customresourcedefinitions');
  expect(screen).toContain('is outdated in the member. It is left as it is');
  expect(screen).not.toContain('write to it at once');

  await follow(resume!);
  await expect.poll(bindings).toEqual([expect.anything(), expect.anything()]);
  expect(await follow([init])).toBe(
    `${init}\nThe hub is active.\n--mode is for a new cluster. Use \`longshore cluster pause\`, \`observe\` or \`resume\`.\n`,
  );

  // A hub that has run, and was never given a mode.
  const Secret = { apiVersion: 'v1', kind: 'Secret' };
  const secrets = await hub.list(Secret, { namespace: 'longshore-system' });
  const { metadata } = secrets.find((each) => each.metadata.name.startsWith('longshore-context-'));
  await hub.delete(Secret, `longshore-system/${metadata.name}`);
  expect(await follow([init])).toContain('No function writes to it');

  await stopJobs();
  await hub.delete(RBAC_MANAGER_CRD, RBAC_MANAGER_CRD.metadata.name);
  await expect.poll(() => hub.get(RBAC_MANAGER_CRD, RBAC_MANAGER_CRD.metadata.name)).toBeUndefined();
  const [[everyContext]] = (await readCommands(PAGE, '## Every context')) as [string[]];
  await follow([`${everyContext} &`]);
  await expect.poll(async () => (await type(status!)).output).toContain('2 of 2 clusters healthy');
});
