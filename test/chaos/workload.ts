import { setTimeout as delay } from 'node:timers/promises';
import { createSequence } from '../../infra/sandbox/process.ts';
import { type Api, idOf } from './checker/api.ts';
import { type GrantInput, Model, ROLE, STEADY, type TallyInput } from './checker/model.ts';
import type { Random } from './random.ts';

export const NAMESPACES = ['east', 'west', 'north', 'south'];
const TALLIES = 24;
const DEFINITIONS = 5;
const CHANGE_MS = 70;

/** Changes the cluster and the model in step. Only objects named `churn-` are changed at random. */
export class Workload {
  readonly model: Model;
  changes = 0;
  /** Runs a step while no other change is under way. */
  readonly exclusively = createSequence();
  private readonly api: Api;
  private readonly random: Random;
  private readonly among: number;
  private serial = 0;

  /** `among` clusters share the objects, and change them more slowly to leave CPU for the rest. All use the same names. */
  constructor(api: Api, random: Random, cluster: string, among: number) {
    this.model = new Model(cluster);
    this.among = among;
    this.api = api;
    this.random = random;
  }

  async populate(): Promise<void> {
    for (const namespace of NAMESPACES) await this.sendNamespace(namespace);
    for (const namespace of NAMESPACES) await this.putTally(`${STEADY}-${namespace}`, { namespace });
    const steady = (reach: GrantInput['reach'], namespaces: string[]) => ({
      users: ['ada'],
      reach,
      namespaces,
    });
    await this.putDefinition(STEADY, {
      everywhere: steady('cluster', []),
      named: steady('named', NAMESPACES),
      labelled: steady('selector', NAMESPACES),
    });
    for (const namespace of NAMESPACES) await this.sendNamespace(namespace);
    for (let i = 0; i < TALLIES / this.among; i++) await this.putTally(this.newName('churn'));
    for (let i = 0; i < DEFINITIONS / this.among; i++)
      await this.putDefinition(this.newName('churn'), this.newGrants(3));
  }

  async churn(signal: AbortSignal): Promise<void> {
    const changes = [
      ...Array(6).fill(this.editTally),
      this.replaceTally,
      this.editGrant,
      this.replaceGrant,
      this.relabel,
      this.relabel,
      this.replaceDefinition,
      this.tamper,
      this.tamper,
    ];
    while (!signal.aborted) {
      await this.exclusively(() => this.random.pick(changes).call(this));
      this.changes++;
      await delay(CHANGE_MS * this.among ** 2);
    }
  }

  newName(prefix: string): string {
    return `${prefix}-${++this.serial}`;
  }

  /** Creates a Tally or gives it a new text. A mishap lasts until the next call. */
  async putTally(name: string, given: Partial<TallyInput> = {}): Promise<void> {
    const tally: TallyInput = {
      namespace: this.model.inputs.tallies[name]?.namespace ?? this.random.pick(NAMESPACES),
      text: this.newName('text'),
      steps: this.random.between(2, 7),
      ...given,
    };
    this.model.change(({ tallies }) => (tallies[name] = tally));
    const { namespace, ...spec } = { ...tally, home: this.model.cluster };
    const metadata = { namespace, name };
    await this.api.apply({ apiVersion: 'chaos.longshore.dev/v1', kind: 'Tally', metadata, spec });
  }

  async deleteTally(name: string): Promise<void> {
    const tally = this.model.inputs.tallies[name];
    if (!tally) return;
    this.model.change(({ tallies }) => delete tallies[name]);
    await this.api.delete(idOf('tallies', { namespace: tally.namespace, name }));
  }

  private anyOf(objects: object): string {
    return this.random.pick(Object.keys(objects).filter((name) => name.startsWith('churn')));
  }

  private editTally(): Promise<void> {
    return this.putTally(this.anyOf(this.model.inputs.tallies));
  }

  private async replaceTally(): Promise<void> {
    await this.deleteTally(this.anyOf(this.model.inputs.tallies));
    await this.putTally(this.newName('churn'));
  }

  private newGrants(count: number): Record<string, GrantInput> {
    const grants: Record<string, GrantInput> = {};
    while (count-- > 0) {
      const reach = this.random.pick(['cluster', 'named', 'selector'] as const);
      const namespaces = reach === 'named' ? this.random.shuffled(NAMESPACES).slice(2) : [];
      grants[this.newName('grant')] = { users: [this.newName('user')], reach, namespaces };
    }
    return grants;
  }

  /** A copy of one definition's grants to edit, and the name of one of them. */
  private anyGrant() {
    const definition = this.anyOf(this.model.inputs.definitions);
    const grants = structuredClone(this.model.inputs.definitions[definition]!);
    return { definition, grants, name: this.random.pick(Object.keys(grants)) };
  }

  private editGrant(): Promise<void> {
    const { definition, grants, name } = this.anyGrant();
    grants[name]!.users = [grants[name]!.users.at(-1)!, this.newName('user')];
    return this.putDefinition(definition, grants);
  }

  private replaceGrant(): Promise<void> {
    const { definition, grants, name } = this.anyGrant();
    delete grants[name];
    return this.putDefinition(definition, { ...grants, ...this.newGrants(1) });
  }

  /** A selector moves through the namespaces in order, so it never returns to one that it has left. */
  private async relabel(): Promise<void> {
    const { definition, grants, name } = this.anyGrant();
    const { reach, namespaces: before } = grants[name]!;
    const next = NAMESPACES[NAMESPACES.indexOf(before.at(-1)!) + 1];
    if (reach !== 'selector' || !next) return this.editGrant();
    const after = [...before.slice(-1), next];
    this.model.change(({ definitions }) => (definitions[definition]![name]!.namespaces = after));
    for (const namespace of new Set([...before, next])) await this.sendNamespace(namespace);
  }

  private async replaceDefinition(): Promise<void> {
    const name = this.anyOf(this.model.inputs.definitions);
    this.model.change(({ definitions }) => delete definitions[name]);
    await this.api.delete(idOf('rbacdefinitions', { name }));
    await this.putDefinition(this.newName('churn'), this.newGrants(3));
  }

  /** Deletes or spoils a child behind Longshore's back. */
  private tamper(): Promise<void> {
    const id = this.random.pick([...this.model.children('').keys()].filter((one) => one.includes('churn')));
    if (this.random.between(0, 1)) return this.api.delete(id);
    const intruder = { subjects: [{ kind: 'User', name: 'intruder' }] };
    return this.api.patch(id, id.startsWith('configmaps') ? { data: { text: 'spoilt' } } : intruder);
  }

  private async putDefinition(name: string, grants: Record<string, GrantInput>): Promise<void> {
    this.model.change(({ definitions }) => (definitions[name] = grants));
    const rbacBindings = Object.entries(grants).map(([grant, { users, reach, namespaces }]) => ({
      name: grant,
      subjects: users.map((user) => ({ kind: 'User', name: user })),
      ...{
        cluster: { clusterRoleBindings: [{ clusterRole: ROLE }] },
        named: { roleBindings: namespaces.map((namespace) => ({ clusterRole: ROLE, namespace })) },
        selector: {
          roleBindings: [{ clusterRole: ROLE, namespaceSelector: { matchLabels: { [grant]: 'yes' } } }],
        },
      }[reach],
    }));
    const apiVersion = 'rbacmanager.reactiveops.io/v1beta1';
    await this.api.apply({ apiVersion, kind: 'RBACDefinition', metadata: { name }, rbacBindings });
  }

  private async sendNamespace(name: string): Promise<void> {
    const labels = Object.values(this.model.inputs.definitions)
      .flatMap((grants) => Object.entries(grants))
      .filter(([, { reach, namespaces }]) => reach === 'selector' && namespaces.includes(name))
      .map(([grant]) => [grant, 'yes']);
    const metadata = { name, labels: Object.fromEntries(labels) };
    await this.api.apply({ apiVersion: 'v1', kind: 'Namespace', metadata });
  }
}
