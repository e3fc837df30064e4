import { execFile } from 'node:child_process';
import { devNull } from 'node:os';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { parseAllDocuments } from 'yaml';
import { serverEnv } from '../../infra/sandbox/process.ts';
import { findPrograms } from '../../infra/sandbox/programs.ts';

export const CHART = fileURLToPath(new URL('../../infra/deploy/chart', import.meta.url));

/** Runs Helm with none of the developer's clusters or settings. `--values -` reads `values`. */
export async function helm(args: string[], values: object = {}, kubeconfig = devNull): Promise<string> {
  const programs = await findPrograms(['helm']);
  const env = { ...serverEnv(), HOME: '/nonexistent', KUBECONFIG: kubeconfig };
  const running = promisify(execFile)(programs.helm, args, { env, maxBuffer: 2 ** 26 });
  // Most commands do not read their input.
  running.child.stdin!.on('error', () => undefined).end(JSON.stringify(values));
  return (await running).stdout;
}

export function objectsIn(yaml: string): any[] {
  return parseAllDocuments(yaml, { version: '1.1' }).flatMap((document) => {
    if (document.errors[0]) throw document.errors[0];
    return document.toJS() ?? [];
  });
}

/** The objects of a release, by default `longshore` in `longshore-system`. */
export async function render(
  values: object = {},
  { name = 'longshore', namespace = 'longshore-system', flags = [] as string[] } = {},
): Promise<any[]> {
  return objectsIn(
    await helm(['template', name, CHART, '--namespace', namespace, '--values', '-', ...flags], values),
  );
}

/** The pod template of a Deployment, StatefulSet, Job, CronJob or ScaledJob. */
export function podOf({ spec }: any): any {
  return (spec?.jobTemplate?.spec ?? spec?.jobTargetRef ?? spec)?.template;
}
