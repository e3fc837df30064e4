// The first view: every cluster that the user may see, worst first.

import type { VNode } from 'preact';
import type { Cluster, ClusterList } from '../../../api/schemas/clusters.ts';
import type { Summary } from '../../../api/schemas/overview.ts';
import { usePoll } from '../api.ts';
import { count, plural } from '../format.ts';
import { Count, Empty, Figures, Loaded, Panel } from '../parts/basics.tsx';
import { Activity } from '../parts/chart.tsx';
import {
  CLUSTER_STATES,
  labelsOf,
  matches,
  needsAttention,
  StateBadges,
  statesOf,
  waitingOf,
  WORST_FIRST,
  worstFirst,
} from '../parts/cluster-state.tsx';
import { ClusterLink } from '../parts/links.tsx';
import { Table } from '../parts/table.tsx';
import { href, type Params, setParams, type View } from '../route.ts';
import { useIdentity } from '../session.ts';
import { FailingPreview } from './failing.tsx';
import { WorkerPreview } from './workers.tsx';

const FIRST_ROWS = 25;

const isWanted = (cluster: Cluster, { q = '', state }: Params): boolean =>
  matches(cluster, q) && (!state || statesOf(cluster).some((each) => each === state));

function ClusterTable({ clusters, params }: { clusters: Cluster[]; params: Params }): VNode {
  const wanted = clusters.filter((cluster) => isWanted(cluster, params));
  const rows = params.all ? wanted : wanted.slice(0, FIRST_ROWS);
  const filter = (
    <input
      type="search"
      class="filter"
      aria-label="Filter clusters"
      aria-keyshortcuts="/"
      placeholder="Filter by name, tenant or label"
      value={params.q ?? ''}
      onInput={(event) => setParams({ q: event.currentTarget.value })}
    />
  );
  return (
    <Panel title="Clusters" tools={filter}>
      {rows.length === 0 ? (
        <Empty title="No cluster matches">
          <button onClick={() => setParams({ q: undefined, state: undefined })}>Clear the filter</button>
        </Empty>
      ) : (
        <Table
          rows={rows}
          keyOf={({ tenant, name }) => `${tenant}/${name}`}
          columns={[
            {
              title: 'Cluster',
              class: 'name',
              cell: ({ tenant, name }) => (
                <div class="name clamped">
                  <ClusterLink tenant={tenant} cluster={name} />
                </div>
              ),
            },
            { title: 'State', class: 'tight', cell: (cluster) => <StateBadges of={cluster} /> },
            { title: 'Detail', class: 'rest wide-only', cell: (cluster) => <Detail {...cluster} /> },
            {
              title: 'Waiting',
              class: 'number wide-only',
              cell: ({ counts }) => <Count value={waitingOf(counts)} />,
            },
            {
              title: 'Failing',
              class: 'number',
              cell: ({ counts }) => <Count value={counts?.failing} tone="bad" />,
            },
          ]}
        />
      )}
      {wanted.length > FIRST_ROWS && (
        <footer>
          <button onClick={() => setParams({ all: params.all ? undefined : 'yes' })}>
            {params.all ? `Show the first ${FIRST_ROWS}` : `Show all ${count(wanted.length)}`}
          </button>
        </footer>
      )}
    </Panel>
  );
}

function Detail(cluster: Cluster): VNode {
  const text = cluster.problem ?? labelsOf(cluster).join(' · ');
  return (
    <span class={cluster.problem ? 'one-line' : 'one-line muted'} title={text}>
      {text}
    </span>
  );
}

/** The number of clusters in each state. Each chip is a filter. */
function StateChips({ clusters, params }: { clusters: Cluster[]; params: Params }): VNode {
  const states = clusters.flatMap(statesOf);
  return (
    <div class="row" role="group" aria-label="Filter by state">
      {WORST_FIRST.filter((state) => states.includes(state) || state === params.state).map((state) => (
        <button
          key={state}
          class={`chip dot ${CLUSTER_STATES[state].tone}`}
          aria-pressed={state === params.state}
          onClick={() => setParams({ state: state === params.state ? undefined : state })}
        >
          <b>{count(states.filter((each) => each === state).length)}</b>{' '}
          {CLUSTER_STATES[state].label.toLowerCase()}
        </button>
      ))}
    </div>
  );
}

/** With at most this many clusters, a cell has room for the cluster's name. */
const NAMED_CELLS = 30;

export const fleet: View = { path: '', title: 'Fleet', Page };

function Page({ params }: { params: Params }): VNode {
  return (
    <Loaded from={usePoll<ClusterList>('clusters')}>
      {({ items }) => {
        if (items.length === 0) return <NoClusters />;
        const clusters = items.toSorted(worstFirst);
        return (
          <>
            <Overview clusters={clusters} params={params} />
            <Activity />
            <div class="split">
              <ClusterTable clusters={clusters} params={params} />
              <div class="stack">
                <FailingPreview />
                <WorkerPreview />
              </div>
            </div>
          </>
        );
      }}
    </Loaded>
  );
}

function NoClusters(): VNode {
  const { user, administrator } = useIdentity();
  return (
    <div class="panel">
      <Empty title="No clusters to show">
        {!administrator && `There is none in a tenant that ${user} may read. `}
        Register one with <code>longshore cluster add</code>.
      </Empty>
    </div>
  );
}

function Overview({ clusters, params }: { clusters: Cluster[]; params: Params }): VNode {
  const summary = usePoll<Summary>('summary').data;
  const isFew = clusters.length <= NAMED_CELLS;
  const figures = {
    Waiting: <Count value={waitingOf(summary?.counts)} />,
    Running: <Count value={summary?.counts?.running} />,
    Failing: <Count value={summary?.counts?.failing} tone="bad" />,
    Watchers: <Count value={summary?.watchers} />,
    Workers: <Count value={summary?.workers} />,
  };
  return (
    <section class="panel padded stack" aria-label="Fleet health">
      <div class="row spread">
        <div class="verdict">
          <h1>{headlineOf(clusters)}</h1>
          <StateChips clusters={clusters} params={params} />
        </div>
        <Figures of={figures} />
      </div>
      {/* The table has the same links, for the keyboard and for screen readers. */}
      <div class={isFew ? 'cells named' : 'cells'} aria-hidden="true">
        {clusters.map((cluster) => {
          const { tenant, name } = cluster;
          const { tone, sign, label } = CLUSTER_STATES[statesOf(cluster)[0]];
          return (
            <a
              key={`${tenant}/${name}`}
              class={isWanted(cluster, params) ? tone : `${tone} dimmed`}
              href={href('cluster', { tenant, cluster: name })}
              title={`${tenant}/${name}: ${label}`}
              tabIndex={-1}
            >
              {isFew ? (
                <>
                  <span class="sign">{sign}</span>
                  {name}
                  <small>{tenant}</small>
                </>
              ) : (
                sign
              )}
            </a>
          );
        })}
      </div>
    </section>
  );
}

function headlineOf(clusters: Cluster[]): string {
  const total = clusters.length;
  const share = (some: number, one: string, many: string): string =>
    total === 1
      ? `The cluster ${one}`
      : `${some === total ? 'All' : `${count(some)} of`} ${plural(total, 'cluster')} ${some === 1 ? one : many}`;
  const having = (wanted: Cluster['health']): number =>
    clusters.filter(({ health }) => health === wanted).length;
  const troubled = clusters.filter(needsAttention).length;
  if (having('unknown') > 0) return `The health of ${plural(having('unknown'), 'cluster')} is unknown`;
  if (troubled > 0) return share(troubled, 'needs attention', 'need attention');
  if (having('syncing') > 0) return share(having('syncing'), 'is syncing', 'are syncing');
  if (clusters.every(({ mode }) => mode === 'paused')) return share(total, 'is paused', 'are paused');
  return share(total, 'is healthy', 'are healthy');
}
