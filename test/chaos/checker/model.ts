import { idOf, type ObjectId } from './api.ts';
import type { Rollout } from './rollout.ts';

export interface TallyInput {
  namespace: string;
  text: string;
  steps: number;
  mishap?: 'throw' | 'hang' | 'kill' | 'block';
}

export interface GrantInput {
  users: string[];
  /** `selector` reaches the namespaces that carry a label named after the grant. */
  reach: 'cluster' | 'named' | 'selector';
  namespaces: string[];
}

/** All that the workload has asked of the cluster. */
export interface Inputs {
  tallies: Record<string, TallyInput>;
  definitions: Record<string, Record<string, GrantInput>>;
  /** Only in the hub of a fleet. */
  rollout?: Rollout;
}

export const ROLE = 'view';

/** Objects with this in their name converge before the first fault, and their inputs never change. */
export const STEADY = 'steady';

/**
 * What the cluster should hold, worked out from the inputs. The workload never wants a child again once it has
 * dropped it, so no delay in the runtime can excuse a deletion that comes before the drop.
 */
export class Model {
  readonly cluster: string;
  inputs: Inputs = { tallies: {}, definitions: {} };
  private readonly droppedAt = new Map<ObjectId, number>();
  private readonly allowedAt = new Map<string, number>();

  constructor(cluster: string) {
    this.cluster = cluster;
  }

  /** Call it before a release is asked to write here. It may then write for good, since a process may hear late of the next. */
  allow(release: string): void {
    if (!this.allowedAt.has(release)) this.allowedAt.set(release, Date.now());
  }

  mayWrite(release: string, at: number): boolean {
    return at >= (this.allowedAt.get(release) ?? Infinity);
  }

  /** Call it before the change is sent. */
  change(edit: (inputs: Inputs) => void): void {
    const before = this.children('');
    edit(this.inputs);
    const after = this.children('');
    for (const id of before.keys())
      if (!after.has(id) && !this.droppedAt.has(id)) this.droppedAt.set(id, Date.now());
  }

  mayDelete(id: ObjectId, at: number): boolean {
    return at >= (this.droppedAt.get(id) ?? Infinity);
  }

  /** Each child that should exist, with the content that matters. */
  children(release: string): Map<ObjectId, object> {
    const children = new Map<ObjectId, object>();
    for (const [name, { namespace, text }] of Object.entries(this.inputs.tallies))
      children.set(idOf('configmaps', { namespace, name }), { text, release, left: '0' });
    for (const [definition, grants] of Object.entries(this.inputs.definitions)) {
      for (const [grant, { users, reach, namespaces }] of Object.entries(grants)) {
        const name = `${definition}-${grant}-${ROLE}`;
        const content = { role: ROLE, users: users.toSorted() };
        if (reach === 'cluster') children.set(idOf('clusterrolebindings', { name }), content);
        for (const namespace of namespaces) children.set(idOf('rolebindings', { namespace, name }), content);
      }
    }
    return children;
  }
}
