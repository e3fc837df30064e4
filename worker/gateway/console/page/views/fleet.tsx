import type { VNode } from 'preact';
import type { Cluster, ClusterList, Summary } from '../../../api/schemas.ts';
import { count, plural } from '../format.ts';
import { useIdentity } from '../identity.ts';
import { Activity } from '../parts/activity.tsx';
import { Count, Empty, Figures } from '../parts/basics.tsx';
import { ClusterTable, isWanted, StateChips } from '../parts/cluster-table.tsx';
import { FailingPreview } from '../parts/failing-preview.tsx';
import { Loaded } from '../parts/loaded.tsx';
import { usePoll } from '../poll.ts';
import { href, type Params } from '../route.ts';
import { needsAttention, STANDINGS, standingsOf, waitingOf, worstFirst } from '../standing.ts';
import type { View } from '../view.ts';
import { WorkerPreview } from './workers.tsx';

/** Up to here, a cluster's cell has room for its name. */
const NAMED_CELLS = 30;

export const fleet: View = { path: '', title: 'Fleet', place: 10, Page };

function Page({ params }: { params: Params }): VNode {
  return (
    <Loaded from={usePoll<ClusterList>('clusters')}>
      {({ items }) => {
        if (items.length === 0) return <NoClusters />;
        const clusters = items.toSorted(worstFirst);
        return (
          <>
            <Glance clusters={clusters} params={params} />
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

function Glance({ clusters, params }: { clusters: Cluster[]; params: Params }): VNode {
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
          <h1>{verdictOn(clusters)}</h1>
          <StateChips clusters={clusters} params={params} />
        </div>
        <Figures of={figures} />
      </div>
      {/* The table has the same links, for the keyboard and for screen readers. */}
      <div class={isFew ? 'cells named' : 'cells'} aria-hidden="true">
        {clusters.map((cluster) => {
          const { tenant, name } = cluster;
          const { tone, sign, label } = STANDINGS[standingsOf(cluster)[0]];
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

function verdictOn(clusters: Cluster[]): string {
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
