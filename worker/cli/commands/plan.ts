// `plan`: prints what the functions would change, as a diff or as JSON. No value of a Secret is printed.
import { isDeepStrictEqual, styleText } from 'node:util';
import { structuredPatch } from 'diff';
import type { KubeObject } from '../../../infra/kube/types.ts';
import { fieldOf, isMapping } from '../../../infra/primitives/json.ts';
import { type Given, readSettings } from '../../manager/settings/settings.ts';
import { toYaml } from '../../manifests/yaml.ts';
import { SERVER_FIELDS } from '../../model/projection.ts';
import type { Plan, PlannedChange, Remark } from '../../reconcile/plan.ts';
import { print, renderJson } from '../../tools/output.ts';
import { makePlan } from '../../tools/plan.ts';
import { PLAN } from '../settings.ts';

const PLAIN_FIELDS = new Set([
  'apiVersion',
  'kind',
  'type',
  'immutable',
  ...['name', 'namespace', 'labels', 'ownerReferences', 'finalizers'].map((name) => `metadata\n${name}`),
]);
const COLOURS = { '+': 'green', '-': 'red', '@': 'cyan' } as const;

export function renderPlanJson({ changes, warnings, failures }: Plan): string {
  return renderJson({ changes: changes.map(presentable), warnings, failures });
}

/** A unified diff of each object, then the warnings, the failures and a summary. */
export function renderDiff({ changes, warnings, failures }: Plan, inColour = false): string {
  const note = (label: string, entry: Remark): string =>
    `${label}: ${entry.controller} ${entry.key}: ${entry.message}`;
  const count = (action: PlannedChange['action']): string =>
    `${changes.filter((change) => change.action === action).length} to ${action}`;
  const calls = changes.some(({ action }) => action === 'call') ? `, ${count('call')}` : '';
  const summary = [
    changes.length > 0
      ? `Plan: ${count('create')}, ${count('update')}, ${count('delete')}${calls}.`
      : 'No changes.',
    ...(failures.length > 0 ? [`It is incomplete: ${failures.length} failed.`] : []),
  ];
  const lines = [
    ...changes.map(presentable).flatMap(diffLines),
    ...warnings.map((entry) => note('Warning', entry)),
    ...failures.map((entry) => note('Failed', entry)),
    summary.join(' '),
  ].map(withoutControls);
  return `${(inColour ? lines.map(coloured) : lines).join('\n')}\n`;
}

function diffLines({ action, controller, cluster, request, before, after }: PlannedChange): string[] {
  const { kind, metadata } = (after ?? before)!;
  const name = metadata.namespace ? `${metadata.namespace}/${metadata.name}` : metadata.name;
  const [old, next] = [before, after].map((object) =>
    object ? toYaml(object, { sortMapEntries: true }) : '',
  );
  const { hunks } = structuredPatch(name, name, old!, next!, undefined, undefined, { context: 3 });
  const body = hunks.flatMap(({ lines }, index) => (index > 0 ? ['@@', ...lines] : lines));
  return [
    `# ${action} ${kind} ${name}${cluster ? ` in ${cluster}` : ''} (${controller})`,
    ...(request ? [`+${request}`] : body),
    '',
  ];
}

function coloured(line: string): string {
  const style = line.startsWith('#') ? 'bold' : COLOURS[line[0] as keyof typeof COLOURS];
  return style ? styleText(style, line) : line;
}

/** Messages repeat text from the cluster, which must not move the cursor or pass for a line of the plan. */
function withoutControls(line: string): string {
  return line.replace(/\p{Cc}/gu, ' ');
}

/** The change without the server's bookkeeping, and without a Secret's values. */
function presentable(change: PlannedChange): PlannedChange {
  const [before, after] = [change.before, change.after].map((object) => {
    if (!object) return undefined;
    const kept = Object.entries(object.metadata).filter(([field]) => !SERVER_FIELDS.includes(field));
    return { ...object, metadata: Object.fromEntries(kept) } as unknown as KubeObject;
  });
  const { apiVersion, kind } = (after ?? before)!;
  if (apiVersion !== 'v1' || kind !== 'Secret') return { ...change, before, after };
  return {
    ...change,
    before: before && maskSecret(before, after, 'before'),
    after: after && maskSecret(after, before, 'after'),
  };
}

/**
 * Masks all but the fields that are known to hold no value, since a misspelt field may hold the data. Annotations are
 * masked too, because kubectl and other tools copy the data into them.
 */
function maskSecret(secret: KubeObject, other: KubeObject | undefined, side: string): KubeObject {
  function mask(value: unknown, others: unknown, path: string[]): unknown {
    if (PLAIN_FIELDS.has(path.join('\n'))) return value;
    if (!isMapping(value))
      return others === undefined || isDeepStrictEqual(value, others) ? '***' : `*** (${side})`;
    return Object.fromEntries(
      Object.entries(value).map(([name, inner]) => [
        name,
        mask(inner, fieldOf(others, name), [...path, name]),
      ]),
    );
  }
  return mask(secret, other, []) as KubeObject;
}

/** Exits like `kubectl diff`: 0 for no change, 1 for changes, 2 for an error. */
export async function plan(given: Given): Promise<number> {
  const settings = readSettings(PLAN, given, process.env);
  const result = await makePlan(settings);
  const inColour = process.stdout.isTTY && !process.env.NO_COLOR;
  await print(settings.output === 'json' ? renderPlanJson(result) : renderDiff(result, inColour));
  if (result.failures.length > 0) return 2;
  return result.changes.length > 0 ? 1 : 0;
}
