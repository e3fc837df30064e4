// `--enable`: parses its label selectors, and decides from them which controllers run in a cluster.

import type { Member } from '../model/cluster.ts';
import type { Controller } from '../sdk/controller.ts';
import {
  type LabelRequirement,
  type LabelSelector,
  matchesSelector,
  selectorProblem,
} from '../sdk/selector.ts';
import type { Decision } from './records.ts';

/** A controller, or by its name alone a definition that has only webhooks. */
type Enabled = Pick<Controller, 'name'> & Partial<Pick<Controller, 'hubOnly' | 'for'>>;

/** The names of the controllers that run in a cluster. */
export type Enablement = (
  cluster: Pick<Decision, 'ref' | 'source' | 'labels' | 'isHub' | 'isFirst'>,
) => string[];

/**
 * `rules` are by controller or by function, and `origins` gives each controller's function. A controller's own rule
 * wins, and one with no rule runs everywhere.
 */
export function enablementOf(
  controllers: readonly Enabled[],
  origins: ReadonlyMap<string, string>,
  rules: ReadonlyMap<string, LabelSelector>,
): Enablement {
  return (cluster) => {
    const { isHub, isFirst } = cluster;
    const labels = ruleLabels(cluster);
    const runs = (controller: Enabled): boolean => {
      if (controller.hubOnly && !isHub) return false;
      // Registrations that share a cluster would each reconcile its cluster-scoped objects, so only the first does.
      if (controller.for?.namespaced === false && !isFirst) return false;
      const selector = rules.get(controller.name) ?? rules.get(origins.get(controller.name) ?? '');
      return matchesSelector(selector ?? {}, labels);
    };
    return controllers.filter(runs).map(({ name }) => name);
  };
}

/** What selectors see. A tenant can set any label but the three added here, so a rule that must bind it uses those. */
export function ruleLabels({
  ref,
  labels,
  source = 'kubeconfig',
}: Pick<Member, 'ref' | 'labels' | 'source'>): Record<string, string> {
  return {
    ...labels,
    'longshore.dev/tenant': ref.tenant,
    'longshore.dev/name': ref.name,
    'longshore.dev/source': source,
  };
}

/** The name of a deployed function's rule. It need not be deployed yet. */
export const DEPLOYED_RULE = /^function\/(\*|[a-z\d][-.a-z\d]*)$/;

/** A deployed function's own rule wins over the one for all of them. */
export function deployedRule(
  rules: ReadonlyMap<string, LabelSelector> | undefined,
  name: string,
): LabelSelector {
  return rules?.get(`function/${name}`) ?? rules?.get('function/*') ?? {};
}

const WORD = '[^ !=(),]';
/** One term and the comma after it, in text that has no two spaces in a row. That keeps the match linear. */
const TERM = new RegExp(
  ` ?(?:! ?(?<absent>${WORD}+)|(?<key>${WORD}+)(?: ?(?<sign>==|!=|=) ?(?<value>${WORD}*)| (?<word>in|notin) ?\\((?<list>[^()]*)\\))?) ?(?:,(?!$)|$)`,
  'gy',
);

/** Reads a selector as kubectl takes it, such as `env in (a,b),!legacy,tier!=free`. Empty text matches all. */
export function parseSelector(given: string): LabelSelector {
  const text = trimmed(given.replace(/[ \t\r\n]+/g, ' '));
  const terms = [...text.matchAll(TERM)];
  const rest = text.slice(terms.reduce((length, [term]) => length + term.length, 0));
  if (rest) {
    throw new Error(
      `expected KEY, !KEY, KEY=VALUE, KEY!=VALUE, KEY in (…) or KEY notin (…) at ${JSON.stringify(rest.slice(0, 80))}`,
    );
  }
  const selector = { matchExpressions: terms.map(({ groups }) => requirementOf(groups!)) };
  const problem = selectorProblem(selector);
  if (problem) throw new Error(problem.replace(/^matchExpressions\[\d+\]: /, ''));
  return selector;
}

/** Unlike `trim`, it leaves the characters that Kubernetes does not take for a space. */
function trimmed(text: string): string {
  return text.replace(/^ | $/g, '');
}

function requirementOf({
  absent,
  key = '',
  sign,
  value = '',
  word,
  list,
}: Record<string, string | undefined>): LabelRequirement {
  if (absent) return { key: absent, operator: 'DoesNotExist' };
  if (!sign && !word) return { key, operator: 'Exists' };
  const operator = sign === '!=' || word === 'notin' ? 'NotIn' : 'In';
  return { key, operator, values: list?.split(',').map(trimmed) ?? [value] };
}
