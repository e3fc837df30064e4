// The first view: how the fleet stands, what is wrong in it, and its clusters, worst first.

import type { VNode } from 'preact';
import type { ClusterList } from '../../../api/schemas/clusters.ts';
import type { Summary } from '../../../api/schemas/overview.ts';
import { usePoll, useTypedPoll } from '../api.ts';
import { count, plural } from '../format.ts';
import { statementsOf } from '../headline.ts';
import { Count, Empty, Loaded, Panel } from '../parts/basics.tsx';
import { Activity } from '../parts/chart.tsx';
import {
  CLUSTER_STATES,
  clustersIn,
  isMode,
  problemsOf,
  StateBadges,
  statesOf,
  waitingOf,
  WORST_FIRST,
} from '../parts/cluster-state.tsx';
import { ClusterLink } from '../parts/links.tsx';
import { Pager, Table } from '../parts/table.tsx';
import { href, type Params, setParams, type View } from '../route.ts';
import { may, useIdentity } from '../session.ts';
import { ProblemPreview, StateFigures } from './problems.tsx';

/** With at most this many clusters, a cell has room for the cluster's name. */
const NAMED_CELLS = 30;

export const fleet: View = { path: '', title: 'Fleet', Page };

function Page({ params }: { params: Params }): VNode {
  return (
    <Loaded from={usePoll<Summary>('summary')}>
      {(summary) =>
        summary.clusters === 0 ? (
          <div class="panel">
            <Empty title="There is no cluster yet">
              <AddLink />
            </Empty>
          </div>
        ) : (
          <>
            <Overview summary={summary} params={params} />
            <div class="halves">
              <ProblemPreview />
              <Clusters params={params} />
            </div>
            <Activity />
          </>
        )
      }
    </Loaded>
  );
}

function AddLink(): VNode | null {
  if (!may(useIdentity(), 'create')) return null;
  return (
    <a class="button" href={href('add')}>
      Add a cluster
    </a>
  );
}

function Overview({ summary, params }: { summary: Summary; params: Params }): VNode {
  const [headline, ...others] = statementsOf(summary);
  return (
    <section class="panel padded stack" aria-label="Fleet health">
      <div class="row spread">
        <div class="verdict">
          <h1>{headline}</h1>
          {others.length > 0 && <p class="muted">{others.join('. ')}.</p>}
        </div>
        <StateFigures counts={summary.counts} />
      </div>
      <Cells {...summary} />
      <div class="row" role="group" aria-label="Filter by state">
        {WORST_FIRST.filter((state) => clustersIn(summary, state) > 0 || state === params.state).map(
          (state) => (
            <button
              key={state}
              class={`chip dot ${CLUSTER_STATES[state].tone}`}
              aria-pressed={state === params.state}
              onClick={() =>
                setParams({ state: state === params.state ? undefined : state, cursor: undefined })
              }
            >
              <b>{count(clustersIn(summary, state))}</b> {CLUSTER_STATES[state].label.toLowerCase()}
            </button>
          ),
        )}
        {summary.clusters > summary.cells.length && (
          <span class="muted">The map has the worst {plural(summary.cells.length, 'cluster')}.</span>
        )}
      </div>
    </section>
  );
}

/** The table has the same links, for the keyboard and for screen readers. */
function Cells({ cells }: Summary): VNode {
  const isFew = cells.length <= NAMED_CELLS;
  return (
    <div class={isFew ? 'cells named' : 'cells wide-only'} aria-hidden="true">
      {cells.map((cell) => {
        const { tenant, name } = cell;
        const { tone, sign, label } = CLUSTER_STATES[statesOf(cell)[0]];
        return (
          <a
            key={`${tenant}/${name}`}
            class={tone}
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
  );
}

function Clusters({ params: { q, state, cursor } }: { params: Params }): VNode {
  const query = { q, [isMode(state) ? 'mode' : 'health']: state, cursor, limit: '10' };
  const tools = (
    <>
      <input
        type="search"
        class="filter"
        aria-label="Filter clusters"
        placeholder="Filter by name, tenant or label"
        maxLength={200}
        value={q ?? ''}
        onInput={(event) => setParams({ q: event.currentTarget.value, cursor: undefined })}
      />
      <AddLink />
    </>
  );
  return (
    <Panel title="Clusters" tools={tools}>
      <Loaded from={useTypedPoll<ClusterList>('clusters', query)}>
        {(page) => (
          <>
            {page.items.length === 0 ? (
              <Empty title="No cluster matches">
                <button onClick={() => setParams({ q: undefined, state: undefined, cursor: undefined })}>
                  Clear the filter
                </button>
              </Empty>
            ) : (
              <Table
                rows={page.items}
                keyOf={({ tenant, name }) => `${tenant}/${name}`}
                columns={[
                  {
                    title: 'Cluster',
                    class: 'name',
                    cell: ({ tenant, name, problem }) => (
                      <>
                        <ClusterLink tenant={tenant} cluster={name} />
                        {problem && <small class="message">{problem}</small>}
                      </>
                    ),
                  },
                  { title: 'State', class: 'tight', cell: (cluster) => <StateBadges of={cluster} /> },
                  {
                    title: 'Problems',
                    class: 'number',
                    cell: ({ counts }) => <Count value={problemsOf(counts)} tone="bad" />,
                  },
                  {
                    title: 'Waiting',
                    class: 'number',
                    cell: ({ counts }) => <Count value={waitingOf(counts)} />,
                  },
                ]}
              />
            )}
            <Pager page={page} />
          </>
        )}
      </Loaded>
    </Panel>
  );
}
