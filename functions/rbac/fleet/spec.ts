// Reads the spec of a FleetRBACDefinition, with its blank values marked.
import { type LabelSelector, selectorProblem } from 'longshore';
import { type Annotated, blankProblem, lastApplied, markedEntries, markedSelector } from '../blanks.ts';
import type { Entry, WrittenEntry, WrittenSelector } from '../schema.ts';
import { validTerms } from '../targets.ts';

/**
 * The fields are spelt out because the FleetRBACDefinition type is inferred from its `validate` hook, which calls this
 * file.
 */
interface DefinitionContent {
  metadata: Annotated;
  spec: { clusterSelector: WrittenSelector; rbacBindings: WrittenEntry[] };
}

export function entriesOf({ metadata, spec }: DefinitionContent): Entry[] {
  return markedEntries(spec.rbacBindings, lastApplied(metadata, 'spec', 'rbacBindings'));
}

/** The valid terms of the cluster selector, and what is wrong with the rest. */
export function clusterSelection({ metadata, spec }: DefinitionContent): {
  terms: LabelSelector;
  problem: string | undefined;
} {
  const selector = markedSelector(spec.clusterSelector, lastApplied(metadata, 'spec', 'clusterSelector'));
  return { terms: validTerms(selector), problem: blankProblem(selector) ?? selectorProblem(selector) };
}
