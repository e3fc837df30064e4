// What `dev` prints once the functions have settled: the objects that they created, and commands to try.
import { readFile } from 'node:fs/promises';
import type { RunningService } from '../../manager/service.ts';
import { admissionsOf, type Definition, isController } from '../../manifests/crds.ts';
import { resourceName } from '../../sdk/admission-checks.ts';
import type { Controller } from '../../sdk/controller.ts';
import { writableKinds } from '../../sdk/declarations.ts';
import { titledList } from '../../testing/settler.ts';
import { describeObject, shellWord } from '../output.ts';

const MOST_LISTED = 30;
const MOST_OF_A_KIND = 12;

/** Records the functions' writes, for `createdObjects`. */
export const auditPolicyFor = (systemNamespace: string): object => ({
  omitStages: ['RequestReceived'],
  rules: [
    // Longshore's own fleet records and webhook certificate are no function's work.
    {
      level: 'None',
      namespaces: [systemNamespace],
      resources: [{ group: '', resources: ['configmaps', 'secrets'] }],
    },
    { level: 'Metadata', userGroups: ['system:serviceaccounts'], verbs: ['create', 'patch'] },
  ],
});

interface AuditEvent {
  objectRef: { resource: string; namespace?: string; name: string };
  responseStatus: { code: number };
}

/** How the user reaches a sandbox. It stays the same through every reload. */
export interface DevAccess {
  apiToken: string;
  tokenFile: string;
  /** The administrator's, with a context for each cluster. */
  kubeconfig: string;
  kubectl: string;
  /** The contexts of a fleet. Empty for a single cluster. */
  contexts: string[];
  /** The words that start this program, which need not be on PATH. */
  longshore: string[];
}

export function say(text: string): void {
  if (text) process.stdout.write(`${text}\n`);
}

/** Names the objects that the controllers have created. A kind with many is counted, or it would hide the rest. */
export async function createdObjects(auditLog: string, controllers: Controller[]): Promise<string[]> {
  const kinds = controllers.flatMap((each) => [...writableKinds(each), ...(each.remote?.writes ?? [])]);
  const completeLines = (await readFile(auditLog, 'utf8')).split('\n').slice(0, -1);
  const created = completeLines
    .map((line) => JSON.parse(line) as AuditEvent)
    .filter(({ responseStatus }) => responseStatus.code === 201)
    .flatMap(({ objectRef: { resource, ...metadata } }) => {
      const kind = kinds.find(({ plural }) => plural === resource)?.kind;
      return kind ? { kind, metadata } : [];
    });
  return [...new Set(created.map(({ kind }) => kind))].sort().flatMap((kind) => {
    const objects = created.filter((object) => object.kind === kind);
    return objects.length > MOST_OF_A_KIND
      ? `${kind}: ${objects.length} objects`
      : objects.map(describeObject).sort();
  });
}

export function sayList(title: string, lines: string[]): void {
  if (lines.length > 0) say(`\n${titledList(title, lines, MOST_LISTED)}`);
}

export function nextSteps(
  { kubectl, kubeconfig, contexts, longshore, apiToken, tokenFile }: DevAccess,
  definitions: Definition[],
  { url, triggersUrl }: Pick<RunningService, 'url' | 'triggersUrl'>,
): string {
  const kinds = [
    ...definitions.filter(isController).flatMap((each) => each.for ?? each.watches?.[0]?.kind ?? []),
    ...admissionsOf(definitions).map((each) => each.for),
  ];
  const resources = new Set(kinds.map(resourceName));
  const get = [
    'get',
    [...resources].join(',') || 'crds',
    ...(kinds.some((kind) => kind.namespaced) ? ['-A'] : []),
  ];
  const commands = [
    [kubectl, '--kubeconfig', kubeconfig, ...get],
    [...longshore, 'status', '--server', url, '--token-file', tokenFile],
  ];
  return [
    '',
    'Try this in another terminal:',
    ...commands.map((words) => `  ${words.map(shellWord).join(' ')}`),
    ...(contexts.length > 0 ? [`That kubeconfig has the contexts ${contexts.join(', ')}.`] : []),
    '',
    `The console is at ${url}/#token=${apiToken}`,
    ...(triggersUrl ? [`The triggers are at ${triggersUrl}/triggers/CONTROLLER/NAME`] : []),
    'Ctrl-C stops everything and removes the sandbox.',
  ].join('\n');
}
