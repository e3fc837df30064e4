// The functions: which version runs where, what clusters lack for it, and what a candidate would write.

import type { VNode } from 'preact';
import type { CandidatePage, FunctionList } from '../../../api/schemas/functions.ts';
import { usePoll } from '../api.ts';
import { count, plural } from '../format.ts';
import { Badge, Empty, Heading, Loaded, Notice, Panel, Time, type Tone } from '../parts/basics.tsx';
import { ClusterLink, ObjectLink } from '../parts/links.tsx';
import { ClusterPicker, splitCluster } from '../parts/pickers.tsx';
import { Pager, Table } from '../parts/table.tsx';
import { Writes } from '../parts/timeline.tsx';
import { href, type Params, type View } from '../route.ts';

type Deployed = FunctionList['items'][number];
type Version = Deployed['versions'][number];
type SomeClusters = Pick<Version, 'count' | 'clusters'>;

const CLUSTERS_UNFOLDED = 3;
const TONES: Record<Version['state'], Tone> = { Running: 'good', Observing: 'calm', Failed: 'bad' };
const ROLES: Record<Version['role'], string> = {
  current: 'Current',
  previous: 'Previous',
  candidate: 'Candidate',
};

/** As `longshore functions` prints it. */
const short = (digest: string): string => digest.replace('sha256:', '').slice(0, 12);

export const functions: View = { path: 'functions', title: 'Functions', Page };
export const candidate: View = { path: 'candidate', title: 'Candidate', under: 'functions', Page: Candidate };

function Page({ params }: { params: Params }): VNode {
  const scope = { tenant: params.tenant, cluster: params.cluster };
  return (
    <>
      <Heading title="Functions" about="The code that runs in the clusters, by version.">
        <ClusterPicker params={params} />
      </Heading>
      <Loaded from={usePoll<FunctionList>('functions', scope)}>
        {({ items, bundled, redisProblem }) => (
          <>
            {items.map((each) => (
              <DeployedFunction key={each.name} of={each} scope={scope} />
            ))}
            {bundled.length > 0 && <Bundled of={bundled} isUnknown={redisProblem !== null} />}
            {items.length === 0 && (
              <div class="panel">
                <Empty title="No function is deployed">
                  <code>longshore deploy</code> adds one without a new image, and can try it as a candidate
                  first.
                </Empty>
              </div>
            )}
          </>
        )}
      </Loaded>
    </>
  );
}

function Where({ count: total, clusters }: SomeClusters): VNode {
  if (total === 0) return <span class="muted">No cluster</span>;
  const links = clusters.flatMap((ref, place) => [
    place > 0 && ', ',
    <ClusterLink key={ref} {...splitCluster(ref)} />,
  ]);
  if (total <= CLUSTERS_UNFOLDED && total === clusters.length) return <>{links}</>;
  return (
    <details class="where">
      <summary>{plural(total, 'cluster')}</summary>
      {links}
      {total > clusters.length && <span class="muted"> and {count(total - clusters.length)} more</span>}
    </details>
  );
}

function Lack({ title, ...problem }: SomeClusters & Record<'title' | 'message', string>): VNode {
  return (
    <Notice tone="warn" title={title}>
      <span class="message">{problem.message}</span>
      <Where {...problem} />
    </Notice>
  );
}

function DeployedFunction({
  of: { name, versions, problems },
  scope,
}: {
  of: Deployed;
  scope: Params;
}): VNode {
  const isObserving = versions.some(({ state }) => state === 'Observing');
  return (
    <div class="function">
      <Panel title={name} tools={isObserving && <CandidateLink query={{ ...scope, function: name }} />}>
        {versions
          .filter(({ state }) => state === 'Failed')
          .map(({ role, digest, error }) => (
            <Notice key={role} tone="bad" title={`${short(digest)} cannot be loaded.`}>
              <span class="message">{error ?? 'An administrator can see why.'}</span>
            </Notice>
          ))}
        {problems.map(({ digest, reason, ...problem }) => (
          <Lack
            key={`${digest} ${problem.message}`}
            title={`${short(digest)} lacks ${reason === 'MissingCrd' ? 'a kind' : 'a permission'}.`}
            {...problem}
          />
        ))}
        <Table
          rows={versions}
          keyOf={({ role }) => role}
          columns={[
            {
              title: 'Version',
              class: 'name version',
              cell: ({ role, digest, state }) => (
                <>
                  <b>{ROLES[role]}</b> <code title={digest}>{short(digest)}</code>{' '}
                  <Badge tone={TONES[state]}>{state}</Badge>
                </>
              ),
            },
            { title: 'Controllers', cell: ({ controllers }) => controllers.join(', ') },
            { title: 'Where', class: 'rest', cell: (version) => <Where {...version} /> },
          ]}
        />
      </Panel>
    </div>
  );
}

function Bundled({ of, isUnknown }: { of: FunctionList['bundled']; isUnknown: boolean }): VNode {
  const rows = of.flatMap(({ name, controllers }) => controllers.map((each) => ({ ...each, origin: name })));
  return (
    <div class="function">
      <Panel
        title="In the image"
        tools={isUnknown && <span class="muted">What clusters lack is unknown</span>}
      >
        {of.flatMap(({ name, problems }) =>
          problems.map((problem) => (
            <Lack key={`${name} ${problem.message}`} title={`${name} cannot watch a kind.`} {...problem} />
          )),
        )}
        <Table
          rows={rows}
          keyOf={({ name }) => name}
          columns={[
            {
              title: 'Function',
              class: 'name version',
              cell: ({ origin, version }) => (
                <>
                  <b>{origin}</b> <code title={version}>{short(version)}</code>
                </>
              ),
            },
            { title: 'Controller', cell: ({ name }) => name },
            { title: 'Where', class: 'rest', cell: (controller) => <Where {...controller} /> },
          ]}
        />
      </Panel>
    </div>
  );
}

/** It asks every cluster that the candidate observes, so the list of functions does so less often. */
const CANDIDATE_EVERY_MS = 10_000;

function CandidateLink({ query }: { query: Params }): VNode {
  const page = usePoll<CandidatePage>(
    'functions/observed',
    { ...query, limit: '1' },
    CANDIDATE_EVERY_MS,
  ).data;
  return (
    <>
      {page && <span class="muted">{verdictOf(page)}</span>}
      <a class="button" href={href('candidate', query)}>
        See what would differ
      </a>
    </>
  );
}

function verdictOf({ total, incomplete }: CandidatePage): string {
  if (total === 0) return incomplete ? 'No difference is known yet' : 'It would write nothing differently';
  return `It would write for ${incomplete ? 'at least ' : ''}${plural(total, 'object')}`;
}

function Candidate({ params }: { params: Params }): VNode {
  const { tenant, cluster, cursor } = params;
  const query = { tenant, cluster, function: params.function, cursor, limit: '50' };
  return (
    <>
      <a class="back" href={href('functions', { tenant, cluster })}>
        <span aria-hidden="true">← </span>All functions
      </a>
      <Heading
        title={params.function ? `The candidate of ${params.function}` : 'The candidates'}
        about="It runs beside the current version, and none of these writes is sent."
      >
        <ClusterPicker params={params} />
      </Heading>
      <Loaded from={usePoll<CandidatePage>('functions/observed', query)}>
        {(page) => (
          <>
            {page.incomplete && (
              <Notice tone="warn" title="This list is incomplete.">
                {page.incomplete}.
              </Notice>
            )}
            <Panel title={verdictOf(page)}>
              {page.items.length > 0 && (
                <Table
                  rows={page.items}
                  keyOf={(it) =>
                    JSON.stringify([it.tenant, it.cluster, it.controller, it.namespace, it.name])
                  }
                  columns={[
                    {
                      title: 'Object',
                      class: 'name',
                      cell: (it) => (
                        <>
                          <ObjectLink of={it} />
                          <small>{it.controller}</small>
                        </>
                      ),
                    },
                    { title: 'Cluster', class: 'place', cell: (it) => <ClusterLink {...it} /> },
                    { title: 'Seen', class: 'tight', cell: ({ at }) => <Time at={at} /> },
                    { title: 'Writes', class: 'rest', cell: (it) => <Writes {...it} /> },
                  ]}
                />
              )}
              <Pager page={page} />
            </Panel>
          </>
        )}
      </Loaded>
    </>
  );
}
