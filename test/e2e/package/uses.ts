// What a user does with an installed copy. Each function throws if that does not work.
import assert from 'node:assert/strict';
import { mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { ControlPlane } from '../../../infra/sandbox/control-plane.ts';
import { CliProcess } from '../../support/cli-process.ts';
import { until } from '../../support/until.ts';
import { CHECKOUT, type Shell } from './shell.ts';

export interface Installation {
  shell: Shell;
  /** The `longshore` command. */
  program: string;
  /** The package's directory. */
  home: string;
  /** A directory to work in, outside the checkout. */
  cwd: string;
}

/** Runs a command until `use` has ended, and expects Ctrl-C to stop it cleanly. */
async function whileRunning(
  { shell, program, cwd }: Installation,
  args: string[],
  use: (longshore: CliProcess) => Promise<void>,
): Promise<void> {
  const longshore = new CliProcess([...args, '--listen=127.0.0.1:0'], { program, cwd, env: shell.env });
  try {
    await use(longshore);
  } catch (error) {
    await longshore.stop('SIGKILL');
    throw new Error(`${error}\n${longshore.stdout}${longshore.stderr}`, { cause: error });
  }
  assert.equal(await longshore.stop('SIGINT'), 0, longshore.stderr);
}

/** `longshore dev` converges its examples and serves the console. */
export function useDev(installation: Installation, created: RegExp, ...args: string[]): Promise<void> {
  return whileRunning(installation, ['dev', ...args], async (dev) => {
    await until(() => assert.ok(dev.stdout.includes('Ctrl-C stops everything') || !dev.running), 120_000);
    assert.match(dev.stdout, created);
    const [, url] = /The console is at (\S+)#/.exec(dev.stdout)!;
    const [, script] = /<script[^>]* src="([^"]+)"/.exec(await (await fetch(url!)).text())!;
    assert.match((await fetch(new URL(script!, url))).headers.get('content-type')!, /javascript/);
  });
}

/** With the CRDs that `longshore manifests` prints, `longshore run` turns an RBACDefinition into a binding. */
export async function useRun(installation: Installation, plane: ControlPlane): Promise<void> {
  const { shell, program, cwd } = installation;
  const directory = mkdtempSync(join(cwd, 'run-'));
  const kubectl = (...args: string[]) =>
    shell.run(directory, plane.kubectl, '--kubeconfig', plane.kubeconfig, '--cache-dir=cache', ...args);
  async function apply(text: string): Promise<void> {
    writeFileSync(join(directory, 'objects.yaml'), text);
    await kubectl('apply', '--server-side', '-f', 'objects.yaml');
  }

  await apply(await shell.run(cwd, program, 'manifests', 'crds'));
  await kubectl('wait', '--for=condition=Established', '-f', 'objects.yaml');
  const name = `team-${crypto.randomUUID()}`;
  const subjects = [{ kind: 'Group', name }];
  await apply(
    JSON.stringify({
      apiVersion: 'rbacmanager.reactiveops.io/v1beta1',
      kind: 'RBACDefinition',
      metadata: { name },
      rbacBindings: [{ name: 'viewers', subjects, clusterRoleBindings: [{ clusterRole: 'view' }] }],
    }),
  );
  await whileRunning(installation, ['run', '--kubeconfig', plane.kubeconfig], async (run) => {
    await run.ready();
    const binding = `clusterrolebinding/${name}-viewers-view`;
    await kubectl('wait', '--for=create', '--timeout=60s', binding);
    assert.equal(await kubectl('get', binding, '-o', 'jsonpath={.subjects[0].name}'), name);
  });
}

/** Every bundled function loads. */
export async function useFunctions({ shell, program, cwd }: Installation): Promise<void> {
  const functions = 'rbac,fleet-rbac,config-audit,vulnerabilities,cis,stack,elastic';
  const crds = await shell.run(cwd, program, 'manifests', 'crds', '--functions', functions);
  for (const kind of ['RBACDefinition', 'ConfigAuditReport', 'VulnerabilityReport', 'Stack', 'Elasticsearch'])
    assert.match(crds, new RegExp(`kind: ${kind}\n`));
}

/**
 * Checks the declarations of every entry point. The scaffold sets `skipLibCheck`, under which an import that does not
 * resolve silently becomes `any`.
 */
export async function useTypes({ shell, home }: Installation, project: string): Promise<void> {
  const { exports } = JSON.parse(readFileSync(join(home, 'package.json'), 'utf8'));
  const entries = Object.keys(exports).filter((entry) => exports[entry].types);
  writeFileSync(
    join(project, 'entries.ts'),
    `${entries.map((entry, i) => `export * as entry${i} from '${join('longshore', entry)}';\n`).join('')}
import { Deployment } from 'longshore';
const spec = { selector: {}, template: {} };
Deployment.of({ metadata: { name: 'web' }, spec: { ...spec, replicas: 2 } });
// @ts-expect-error The built-in kinds have their fields' types.
Deployment.of({ metadata: { name: 'web' }, spec: { ...spec, replicas: 'two' } });
`,
  );
  const tsc = join(CHECKOUT, 'node_modules/typescript/bin/tsc');
  await shell.run(project, 'node', tsc, '--skipLibCheck', 'false', '--skipDefaultLibCheck');
}

export async function useProjectTest({ shell }: Installation, project: string): Promise<void> {
  assert.match(await shell.run(project, 'npm', 'test'), / pass 1\n. fail 0\n/);
}
