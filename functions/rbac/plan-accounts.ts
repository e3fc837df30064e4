import { ServiceAccount, type Stored } from 'longshore';
import { desiredIn, type Owner } from './desired.ts';
import {
  MANAGED_ANNOTATIONS,
  MANAGED_LABEL,
  MANAGED_LABELS,
  MANAGED_PULL_SECRETS,
  isOrphan,
  metadataPatch,
  ORIGIN_ANNOTATION,
  originAnnotation,
  withOrigin,
  ownersOf,
  withOwner,
  withoutOwner,
} from './ownership.ts';
import { type Problem, scopeProblem } from './problems.ts';
import type { Change, Plan, Situation } from './situation.ts';
import { type AccountSettings, mergeSettings, overriddenSettings, setsAnything } from './subjects.ts';

export function planAccounts(situation: Situation): Plan {
  const { name, owner, scope, desired, accounts } = situation;
  const changes: Change[] = [];
  const problems: Problem[] = [];
  const existing = new Map(accounts.map((account) => [account.metadata.name, account]));

  for (const [accountName, declared] of desired.accounts) {
    if (!owner) break;
    const current = existing.get(accountName);
    if (current && ownersOf(current).length === 0) {
      problems.push(foreignAccountProblem(current, declared));
      continue;
    }
    const settings = mergeSettings(current ? sharedSettings(current, declared, situation) : declared);
    const lost = new Set(declared.flatMap((wanted) => overriddenSettings(wanted, settings)));
    if (lost.size > 0) {
      const message = `ServiceAccount ${accountName} is declared elsewhere with another ${[...lost].join(', ')}`;
      problems.push(scopeProblem('Conflict', scope.namespace, message));
    }
    changes.push(
      ...(current ? mend(current, settings, owner) : [create(accountName, scope.namespace, settings, owner)]),
    );
  }

  for (const current of accounts) {
    const accountName = current.metadata.name;
    const stays = desired.accounts.has(accountName) || desired.heldAccounts.has(accountName);
    if (stays || !ownersOf(current).includes(name) || current.metadata.deletionTimestamp) continue;
    if (owner || !isOrphan(current)) changes.push(release(current, situation));
  }
  return { changes, problems };
}

function foreignAccountProblem({ metadata }: ServiceAccount, declared: AccountSettings[]): Problem {
  const fact = `ServiceAccount ${metadata.name} exists and belongs to no RBACDefinition`;
  return declared.some(setsAnything)
    ? scopeProblem('Conflict', metadata.namespace, `${fact}, so its settings are not applied`)
    : scopeProblem('ExistingAccount', metadata.namespace, `${fact}; it is bound as it is`);
}

/** In the order of the owner references, so that every owner's key works out the same account. */
function sharedSettings(
  current: ServiceAccount,
  declared: AccountSettings[],
  { name, scope, sharers }: Situation,
): AccountSettings[] {
  return [...new Set([...ownersOf(current), name])].flatMap((owner) =>
    owner === name
      ? declared
      : (desiredIn(scope, sharers.get(owner)?.intent).accounts.get(current.metadata.name) ?? []),
  );
}

function create(
  name: string,
  namespace: string | undefined,
  settings: AccountSettings,
  owner: Owner,
): Change {
  const { pullSecrets, automount, labels } = settings;
  const object = ServiceAccount.of({
    metadata: {
      name,
      namespace,
      labels: { ...labels, ...MANAGED_LABEL },
      annotations: { ...annotationsFor(settings), ...originAnnotation({ namespace, name }, [owner.name]) },
      ownerReferences: withOwner([], owner),
    },
    ...(pullSecrets.length > 0 && { imagePullSecrets: pullSecrets.map((secret) => ({ name: secret })) }),
    ...(automount !== undefined && { automountServiceAccountToken: automount }),
  });
  return { action: 'create', object };
}

function annotationsFor({ pullSecrets, labels, annotations }: AccountSettings): Record<string, string> {
  const keyList = (annotation: string, map: object): object => {
    const keys = Object.keys(map).sort();
    return keys.length > 0 ? { [annotation]: keys.join(',') } : {};
  };
  return {
    ...annotations,
    [MANAGED_PULL_SECRETS]: pullSecrets.join(','),
    ...keyList(MANAGED_LABELS, labels),
    ...keyList(MANAGED_ANNOTATIONS, annotations),
  };
}

function mend(current: Stored<ServiceAccount>, settings: AccountSettings, owner: Owner): Change[] {
  const formerly = (annotation: string): string[] =>
    (current.metadata.annotations?.[annotation] ?? '').split(',').filter(Boolean);
  const metadata = metadataPatch(current, {
    ownerReferences: withOwner(current.metadata.ownerReferences, owner),
    labels: { ...removing(formerly(MANAGED_LABELS)), ...settings.labels, ...MANAGED_LABEL },
    annotations: {
      ...removing([...formerly(MANAGED_ANNOTATIONS), MANAGED_LABELS, MANAGED_ANNOTATIONS]),
      ...annotationsFor(settings),
    },
  });

  const present = current.imagePullSecrets ?? [];
  const declared = new Set(settings.pullSecrets);
  const dropped = new Set(formerly(MANAGED_PULL_SECRETS).filter((secret) => !declared.has(secret)));
  const kept = present.filter(({ name = '' }) => !dropped.has(name));
  const keptNames = new Set(kept.map(({ name }) => name));
  const added = [...declared].filter((secret) => !keptNames.has(secret)).map((name) => ({ name }));

  const patch = {
    ...((added.length > 0 || kept.length < present.length) && { imagePullSecrets: [...kept, ...added] }),
    ...(current.automountServiceAccountToken !== settings.automount && {
      automountServiceAccountToken: settings.automount ?? null,
    }),
  };
  if (!metadata && Object.keys(patch).length === 0) return [];
  const owners = [...new Set([...ownersOf(current), owner.name])];
  return [
    {
      action: 'update',
      object: current,
      patch: { ...patch, metadata: withOrigin(current, metadata, owners) },
    },
  ];
}

/** A definition that wants the account, and whose own key may not have run yet. */
function heirOf({ metadata }: ServiceAccount, { scope, sharers }: Situation): Owner | undefined {
  return [...sharers.values()].find(
    ({ state, intent }) => state === 'active' && desiredIn(scope, intent).accounts.has(metadata.name),
  );
}

/** An account goes once no definition wants it. The owners that remain take out what this one declared. */
function release(current: Stored<ServiceAccount>, situation: Situation): Change {
  const others = withoutOwner(current.metadata.ownerReferences, situation.name);
  const remaining = ownersOf(current).filter((owner) => owner !== situation.name);
  const heir = remaining.length === 0 ? heirOf(current, situation) : undefined;
  const owners = heir ? [heir.name] : remaining;
  const ownerReferences = heir ? withOwner(others, heir) : others;
  if (
    owners.length + ownerReferences.length === 0 &&
    !situation.desired.references.has(current.metadata.name)
  ) {
    return { action: 'delete', object: current };
  }
  const marks =
    owners.length > 0
      ? { annotations: originAnnotation(current.metadata, owners) }
      : {
          labels: removing(Object.keys(MANAGED_LABEL)),
          annotations: removing([
            MANAGED_PULL_SECRETS,
            MANAGED_LABELS,
            MANAGED_ANNOTATIONS,
            ORIGIN_ANNOTATION,
          ]),
        };
  const metadata = metadataPatch(current, { ownerReferences, ...marks });
  return { action: 'update', object: current, patch: { metadata } };
}

function removing(keys: string[]): Record<string, null> {
  return Object.fromEntries(keys.map((key) => [key, null]));
}
