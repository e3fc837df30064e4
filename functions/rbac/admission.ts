import type { FieldProblem } from 'longshore';
import { definitionProblems } from './intent.ts';
import { describeProblem, type Problem } from './problems.ts';
import type { Entry } from './resource.ts';

/** Spelt out, since the type of an RBACDefinition cannot depend on itself. */
interface DefinitionText {
  metadata: { name: string };
  rbacBindings: Entry[];
}

interface Admission {
  old: DefinitionText | undefined;
  warn(message: string): void;
}

/**
 * Refuses the problems that a write adds. Those that the stored definition already has are only warned of, so that
 * access can be revoked from a flawed definition without mending it first.
 */
export function validateDefinition(definition: DefinitionText, ctx: Admission): FieldProblem[] {
  for (const field of emptySelectors(definition)) {
    ctx.warn(`${field} selects every namespace; Kubernetes drops a label that has no value`);
  }
  const tolerated = new Map<string, number>();
  for (const key of ctx.old ? definitionProblems(ctx.old).map(keyOf) : []) {
    tolerated.set(key, (tolerated.get(key) ?? 0) + 1);
  }
  return definitionProblems(definition).filter((problem) => {
    const left = tolerated.get(keyOf(problem)) ?? 0;
    if (left === 0) return true;
    tolerated.set(keyOf(problem), left - 1);
    ctx.warn(describeProblem(problem));
    return false;
  });
}

/** A template that leaves a label's value blank ends up as one of these. */
function emptySelectors({ rbacBindings }: DefinitionText): string[] {
  return rbacBindings.flatMap(({ roleBindings = [] }, entry) =>
    roleBindings.flatMap(
      ({ namespaceSelector: { matchLabels, matchExpressions, matchNames } = {} }, position) => {
        const isEmpty =
          matchLabels && Object.keys(matchLabels).length === 0 && !matchExpressions?.length && !matchNames;
        return isEmpty ? [`rbacBindings[${entry}].roleBindings[${position}].namespaceSelector`] : [];
      },
    ),
  );
}

/** Removing an entry moves the later ones, and can change which side of a collision wins. */
function keyOf(problem: Problem): string {
  return problem.reason === 'Conflict' ? problem.reason : describeProblem(problem).replace(/\[\d+\]/g, '[]');
}
