import { expect, vi } from 'vitest';
import { RBACDefinition } from '../../../functions/rbac/index.ts';
import { BacklogReader } from '../../../worker/gateway/backlog.ts';
import { ClusterRoleBinding, RoleBinding, ServiceAccount } from '../../../worker/sdk/index.ts';
import type { Admin } from '../../support/admin.ts';
import type { Installation } from '../../support/harness.ts';
import { keyOf, subjectNames } from '../../support/rbac.ts';

/** Looks at definitions and their children as the administrator. */
export class RbacCluster {
  private readonly admin: Admin;

  constructor(admin: Admin) {
    this.admin = admin;
  }

  /** Applies a definition and waits until it has been rolled out, with this reason on `Ready`. */
  async apply(definition: any, reason = 'Granted'): Promise<any> {
    await this.admin.apply(definition);
    return this.reaches(definition.metadata.name, reason);
  }

  async reaches(name: string, reason: string): Promise<any> {
    let stored: any;
    const state = async () => {
      stored = await this.admin.get(RBACDefinition, name);
      const condition = (type: string) => stored.status?.conditions?.find((one: any) => one.type === type);
      return {
        current: stored.status?.observedGeneration === stored.metadata.generation,
        reason: condition('Ready')?.reason,
        ready: condition('Ready')?.status,
        reconciling: condition('Reconciling')?.status,
      };
    };
    const wanted = {
      current: true,
      reason,
      ready: reason === 'Granted' ? 'True' : 'False',
      reconciling: reason === 'Progressing' ? 'True' : 'False',
    };
    await vi.waitFor(async () => expect(await state()).toEqual(wanted), 120_000);
    return stored;
  }

  /** The key is `namespace/name` for a RoleBinding, and `name` for a ClusterRoleBinding. */
  binding(key: string): Promise<any> {
    return this.admin.get(key.includes('/') ? RoleBinding : ClusterRoleBinding, key);
  }

  /** Undefined if the binding does not exist. */
  async subjects(key: string): Promise<string[] | undefined> {
    return subjectNames(await this.binding(key));
  }

  account(key: string): Promise<any> {
    return this.admin.get(ServiceAccount, key);
  }

  async children(name: string): Promise<any[]> {
    const kinds = [ClusterRoleBinding, RoleBinding, ServiceAccount];
    const all = (await Promise.all(kinds.map((kind) => this.admin.list(kind)))).flat();
    return all.filter(({ metadata }) => metadata.ownerReferences?.some((owner: any) => owner.name === name));
  }

  async childKeys(name: string): Promise<string[]> {
    return (await this.children(name)).map(keyOf).sort();
  }

  /** The definition's Warning Events, each as `Reason: message`. */
  async warnings(name: string): Promise<string[]> {
    const events = await this.admin.list({ apiVersion: 'v1', kind: 'Event' });
    return events
      .filter(({ involvedObject, type }) => involvedObject.name === name && type === 'Warning')
      .map(({ reason, message }) => `${reason}: ${message}`);
  }
}

export async function unfinishedKeys(
  { runtime }: Installation,
  controller?: string,
  states = ['due', 'running', 'delayed'],
) {
  const report = new BacklogReader(runtime);
  const { controllers } = await report.read().finally(() => report.close());
  return controllers
    .filter((lane) => controller === undefined || lane.controller === controller)
    .flatMap((lane: any) => states.map((state) => lane[state]))
    .reduce((sum, count) => sum + count, 0);
}
