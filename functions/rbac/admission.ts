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

/** Removing an entry moves the later ones, and can change which side of a collision wins. */
function keyOf(problem: Problem): string {
  return problem.reason === 'Conflict' ? problem.reason : describeProblem(problem).replace(/\[\d+\]/g, '[]');
}
