import type { Stored } from '../../infra/kube/types.ts';
import { versionId } from '../model/catalog.ts';
import { kindId } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';

/** The events for any further writes just run the key once more. */
const MAX_APPLIED = 50;

/** The writes of one run whose watch events would tell it nothing new, and so need not run it again. */
export class Echoes {
  private readonly own: string[] = [];
  private readonly applied: [kind: string, version: string][] = [];
  private readonly read = new Set<string>();

  /** An apply returns what it wrote. A function that also read the kind may have read it before that. */
  get versions(): string[] {
    return [...this.own, ...this.applied.flatMap(([kind, version]) => (this.read.has(kind) ? [] : version))];
  }

  /** The status or finalizer of the object being reconciled. */
  noteOwn(kind: Kind, result: Stored): void {
    this.own.push(versionId(kind, result));
  }

  noteApplied(kind: Kind, result: Stored): void {
    if (this.applied.length < MAX_APPLIED) this.applied.push([kindId(kind), versionId(kind, result)]);
  }

  noteRead(kind: Kind): void {
    this.read.add(kindId(kind));
  }
}
