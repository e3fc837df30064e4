import { pause } from '../../../infra/primitives/waiting.ts';
import { readMode } from '../../fleet/cluster-secret.ts';
import { refText } from '../../fleet/entry.ts';
import type { ClusterRef, Mode } from '../../model/cluster.ts';
import { describeObject } from '../dev/summary.ts';
import { toYaml } from '../yaml.ts';
import { revokeCommand } from './account.ts';
import type { Added, Preview } from './add.ts';
import { describeExpiry } from './expiry.ts';
import { describePermissions, grantsOf, rulesOf } from './permissions.ts';
import { ACCOUNT_ANNOTATION, type AddRequest, type Proposal } from './proposal.ts';
import { type Hub, readRecords, recordFor, type Registered } from './registrations.ts';

const UPTAKE_LIMIT_MS = 5000;
const REVISION_MS = 1500;
const UPTAKE_POLL_MS = 250;
const READS = ['get', 'list', 'watch'];

export const MODE_WORDS: Record<Mode, string> = {
  active: 'active',
  paused: 'paused',
  observe: 'observe-only',
};

export function formatPreview({ proposal, inMember, inHub, warnings }: Preview): string {
  const { account, rbac, terms, endpoint, registration } = proposal;
  const documents = (objects: object[]): string[] =>
    objects.map((object) => `---\n${toYaml(object).trimEnd()}`);
  const lifetime =
    terms.tokenLifetime === 'never' ? 'never expires' : describeExpiry(Date.now() + terms.tokenLifetime);
  const login = registration.profile ? 'no credential' : `a new token that ${lifetime}`;
  return lines([
    '# A dry run: nothing was changed. In the member:',
    ...documents(inMember),
    ...account
      .surplus(rbac)
      .map(({ type, metadata }) => `# Deleted: ${describeObject({ kind: type.kind, metadata })}`),
    `# In the hub, with a kubeconfig that has ${endpoint.server} and ${login}:`,
    ...documents([inHub]),
    ...[...warnings, ...reachWarnings(proposal)].map((warning) => `# Warning: ${warning}`),
  ]);
}

export function formatAdded({ ref, pool, mode: wanted }: AddRequest, added: Added): string {
  const { proposal, secret, token, previousAnchor, changes, warnings } = added;
  const { account, terms, endpoint, previous, isMoving, registration } = proposal;
  const { mode } = readMode(secret.metadata);
  const scope = terms.namespaces ? `in ${terms.namespaces.join(', ')}` : 'in all namespaces';
  const verb = isMoving ? 'Moved' : previous ? 'Updated' : 'Registered';
  const lifetime = token?.expiresAt
    ? `${describeExpiry(token.expiresAt)}. Nothing renews it: run this command again before then`
    : 'never expires. Run this command again to rotate it';
  const oldAccount = previous?.metadata.annotations?.[ACCOUNT_ANNOTATION];
  const isAbandoned =
    oldAccount && (isMoving || oldAccount !== secret.metadata.annotations?.[ACCOUNT_ANNOTATION]);
  const resume = `\`longshore cluster resume ${refText(ref)}\``;
  return lines([
    ...(changes.length > 0 ? ['In the member:', ...changes.map((change) => `  ${change}`), ''] : []),
    pool
      ? `${verb} the credentials of the pool ${pool} for ${refText(ref)}, ${scope}.`
      : `${verb} ${refText(ref)} at ${endpoint.server}: ${MODE_WORDS[mode]}, ${scope}.`,
    wanted &&
      wanted !== mode &&
      '--mode is for a new cluster. Use `longshore cluster pause`, `observe` or `resume`.',
    !pool && mode !== 'active' && `Nothing is written to it until ${resume}.`,
    token ? `The token works, and ${lifetime}.` : `It logs in with the profile ${registration.profile}.`,
    previousAnchor &&
      'The previous token stays valid until the next run. To revoke it now:\n' +
        `  kubectl --context MEMBER -n ${account.ref.namespace} delete secret ${previousAnchor}`,
    isAbandoned &&
      `The earlier account is left as it was. To revoke it:\n  ${revokeCommand([oldAccount.split('/').at(-1)!])}`,
    ...[...warnings, ...reachWarnings(proposal)].map((warning) => `Warning: ${warning}.`),
  ]);
}

/** What a running installation makes of a new registration. Only it knows its allow-list, tenants and profiles. */
export async function awaitUptake(
  hub: Hub,
  ref: ClusterRef,
  { secret }: Added,
): Promise<{ text: string; isRefused: boolean }> {
  const startedAt = performance.now();
  for (;;) {
    const records = await readRecords(hub).catch(() => []);
    const record = recordFor(records, ref);
    const isNew = record?.secretVersion === secret.metadata.resourceVersion;
    // A record is written again only if the verdict changes, which a rotation seldom makes it do.
    const isStanding = record?.key === secret.metadata.uid && performance.now() - startedAt > REVISION_MS;
    if (record && (isNew || isStanding)) {
      const { id, problem } = record.listing;
      if (!problem) return { text: isNew ? 'Longshore has taken it up.\n' : '', isRefused: false };
      const advice = id ? '' : ` Correct that, or run \`longshore cluster remove ${refText(ref)}\`.`;
      return { text: `Longshore ${id ? 'reports' : 'refuses it'}: ${problem}.${advice}\n`, isRefused: !id };
    }
    if (records.length === 0 || performance.now() - startedAt > UPTAKE_LIMIT_MS) {
      return {
        text: 'No running Longshore has confirmed it. `longshore doctor --hub` checks it.\n',
        isRefused: false,
      };
    }
    await pause(UPTAKE_POLL_MS);
  }
}

export function formatRemoved(
  { ref, secret }: Registered,
  pools: { secret: string; account: string | undefined }[],
): string {
  const accounts = [
    secret?.metadata.annotations?.[ACCOUNT_ANNOTATION],
    ...pools.map(({ account }) => account),
  ].flatMap((account) => account ?? []);
  const names = accounts.map((account) => account.split('/').at(-1)!);
  return lines([
    `Removed ${refText(ref)}. Nothing was deleted in the cluster.`,
    'What the functions made stays there, with its CRDs and finalizers, and is no longer kept up.',
    accounts.length > 0
      ? `Its credentials still work: ServiceAccount ${accounts.join(', ')}. To revoke them:\n  ${revokeCommand(names)}`
      : 'Its credentials still work. They were not made by `cluster add`, so revoke them where they were issued.',
    ...pools.map((pool) => `A pool's credentials for it are still in the hub: Secret ${pool.secret}.`),
  ]);
}

/** A confined account that can still change something outside its namespaces should not come as a surprise. */
function reachWarnings({ terms, rbac }: Proposal): string[] {
  const clusterWide = rbac.filter(({ metadata }) => terms.namespaces && !metadata.namespace).flatMap(rulesOf);
  const writes = grantsOf(clusterWide).filter(
    ({ verb, resource }) => !READS.includes(verb) && !resource.includes('/'),
  );
  const described = describePermissions(writes.map((grant) => ({ ...grant, namespace: undefined })));
  return described.length > 0
    ? [`The functions need more than those namespaces: ${described.join('; ')}`]
    : [];
}

function lines(parts: (string | false | undefined)[]): string {
  return parts.flatMap((part) => (typeof part === 'string' ? `${part}\n` : [])).join('');
}
