// Describes functions as values for the Helm chart, which cannot load their code.
import type { CustomResourceDefinition, PolicyRule } from '../sdk/builtin.ts';
import { requestTriggers } from '../sdk/declarations.ts';
import { admissionNeeds, type AdmissionVerb, admissionVerbsOf } from './admission.ts';
import { admissionsOf, type Definition, isAdmission, isController, resourcesOf } from './crds.ts';
import { covers, policyRules } from './policy-rules.ts';
import { type Need, needsByRole } from './needs.ts';
import { conversionPath, converts, crdName } from './webhooks.ts';

/** The chart puts a function's name into that of a CronJob, which may have at most 52 characters. */
const LONGEST_NAME = 20;

/** The chart turns a rule's `scope` into the release's namespaces. `namespace` narrows `watched` to one. */
type ScopedRule = PolicyRule & { scope: Need['scope']; namespace?: string | undefined };

/** All that the Helm chart knows of a function. Nothing in it depends on a release's name or namespaces. */
interface ChartFunction {
  /** As in `--functions`. */
  entry: string;
  /** Whether it was loaded with `--namespaces`, since a function may then declare less. */
  confined: boolean;
  dedicated: boolean;
  controllers: string[];
  crds: string[];
  admission: AdmissionVerb[];
  /** Present if a controller has an `onRequest` trigger. */
  requestTriggers?: true;
  /** The webhook's path, by CRD. */
  conversions: Record<string, string>;
  permissions: Record<'watcher' | 'worker', ScopedRule[]> & { gateway?: ScopedRule[] };
}

export interface ChartValues {
  functions: string[];
  definitions: Record<string, ChartFunction>;
  customResourceDefinitions: Record<string, CustomResourceDefinition>;
}

/** Values for the Helm chart. `entries` has the definitions of each entry of `--functions`. */
export function chartValuesOf(entries: ReadonlyMap<string, Definition[]>, confined: boolean): ChartValues {
  const functions = new Map<string, ChartFunction>();
  for (const [entry, definitions] of entries) {
    const name = nameOf(entry, definitions);
    const clash = functions.get(name);
    if (clash) throw new Error(`${clash.entry} and ${entry} would both be named "${name}" in the chart`);
    functions.set(name, describe(entry, definitions, confined));
  }
  const all = [...entries.values()].flat();
  // A gateway loads every function, and would refuse two admissions of one name.
  admissionsOf(all);
  const resources = resourcesOf(all);
  return {
    functions: [...functions.keys()],
    definitions: Object.fromEntries(functions),
    customResourceDefinitions: Object.fromEntries(resources.map((each) => [crdName(each), each.crd()])),
  };
}

/** A bundled function keeps its name. A module gets that of its first controller, else admission, else resource. */
function nameOf(entry: string, definitions: Definition[]): string {
  if (!/[./]/.test(entry)) return entry;
  const named = definitions.find(isController) ?? definitions.find(isAdmission);
  const name = named?.name ?? resourcesOf(definitions)[0]!.plural;
  return name.slice(0, LONGEST_NAME).replace(/-+$/, '');
}

function describe(entry: string, definitions: Definition[], confined: boolean): ChartFunction {
  const controllers = definitions.filter(isController);
  const resources = resourcesOf(definitions);
  const { watcher, worker } = needsByRole(controllers, confined);
  const gateway = scopedRules(admissionNeeds(definitions), confined);
  return {
    entry,
    confined,
    dedicated: controllers.some(({ dedicated }) => dedicated),
    controllers: controllers.map(({ name }) => name),
    crds: resources.map(crdName),
    admission: admissionVerbsOf(definitions),
    ...(controllers.some((each) => requestTriggers(each).length > 0) && { requestTriggers: true }),
    conversions: Object.fromEntries(
      resources.filter(converts).map((each) => [crdName(each), conversionPath(each)]),
    ),
    permissions: {
      watcher: scopedRules(watcher, confined),
      worker: scopedRules(worker, confined),
      ...(gateway.length > 0 && { gateway }),
    },
  };
}

function scopedRules(needs: Need[], confined: boolean): ScopedRule[] {
  const isWide = ({ scope, onlyIn }: Need): boolean =>
    !onlyIn && (scope === 'cluster' || (scope === 'watched' && !confined));
  const wide = needs.filter(isWide);
  const narrow = needs.filter((need) => !wide.some((wider) => covers(wider, need)));
  const inScope = (scope: Need['scope'], namespace?: string): ScopedRule[] =>
    policyRules(
      narrow.filter((need) => need.onlyIn === namespace && (namespace || need.scope === scope)),
    ).map((rule) => ({ scope, namespace, ...rule }));
  const namespaces = [...new Set(narrow.flatMap(({ onlyIn }) => onlyIn ?? []))].sort();
  return [
    ...policyRules(wide).map((rule): ScopedRule => ({ scope: 'cluster', ...rule })),
    ...inScope('watched'),
    ...inScope('system'),
    ...inScope('default'),
    ...namespaces.flatMap((namespace) => inScope('watched', namespace)),
  ];
}
