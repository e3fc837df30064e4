// One cluster: its problems, its controllers, and the writes that observe-only mode holds back.

import type { VNode } from 'preact';
import type { Cluster } from '../../../api/schemas/clusters.ts';
import type { ObservedPage } from '../../../api/schemas/keys.ts';
import { clusterPath, type InCluster, usePoll } from '../api.ts';
import { count, plural } from '../format.ts';
import { ModeButtons, RequeueButton } from '../parts/actions.tsx';
import { Badge, Count, Empty, Facts, Heading, Loaded, Notice, Panel, Time } from '../parts/basics.tsx';
import { Activity } from '../parts/chart.tsx';
import { CLUSTER_STATES, labelsOf, StateBadges, waitingOf } from '../parts/cluster-state.tsx';
import { keyHref, ObjectLink } from '../parts/links.tsx';
import { Pager, Table } from '../parts/table.tsx';
import { href, type Params, type View } from '../route.ts';
import { may, useIdentity } from '../session.ts';
import { FailingPreview } from './failing.tsx';
import { Writes } from './object.tsx';

/** The writes that observe-only mode holds back. */
function Observed({ of, cursor }: { of: InCluster; cursor: string | undefined }): VNode {
  const page = usePoll<ObservedPage>(`${clusterPath(of)}/observed`, { cursor, limit: '25' });
  return (
    <Panel
      title="What would change"
      tools={page.data && <span class="muted">for {plural(page.data.total, 'object')}</span>}
    >
      <Loaded from={page}>
        {(data) => (
          <div class="cards">
            {data.items.length === 0 ? (
              <Empty title="Nothing, so far">A write that a run would have sent is listed here.</Empty>
            ) : (
              <Table
                rows={data.items.map((item) => ({ ...of, ...item }))}
                keyOf={(key) => `${keyHref(key)} ${key.remote && key.at}`}
                columns={[
                  {
                    title: 'Object',
                    class: 'name',
                    cell: (key) => (
                      <>
                        {key.remote ? (
                          [key.namespace, key.name].filter(Boolean).join('/')
                        ) : (
                          <ObjectLink of={key} />
                        )}
                        <small>{key.remote ? `${key.controller}, in another cluster` : key.controller}</small>
                      </>
                    ),
                  },
                  { title: 'Writes held back', cell: (key) => <Writes {...key} /> },
                  { title: 'Ran', class: 'number', cell: ({ at }) => <Time at={at} /> },
                ]}
              />
            )}
            <Pager page={data} />
          </div>
        )}
      </Loaded>
    </Panel>
  );
}

const SOURCES: Record<Cluster['source'], string> = {
  kubeconfig: 'The kubeconfig',
  longshore: 'A Longshore Secret',
  capi: 'Cluster API',
  argocd: 'Argo CD',
};

const BREAKERS = { closed: 'Closed', open: 'Open', 'half-open': 'Half open: trying a few runs' };

export const cluster: View = {
  path: 'cluster',
  title: 'Cluster',
  Page: ({ params: { tenant, cluster, cursor } }) =>
    tenant && cluster ? (
      <Page of={{ tenant, cluster }} cursor={cursor} />
    ) : (
      <Empty title="No cluster is named">
        Choose one from <a href={href('')}>the fleet</a>.
      </Empty>
    ),
};

function Page({ of, cursor }: { of: InCluster; cursor: Params['cursor'] }): VNode {
  return (
    <Loaded from={usePoll<Cluster>(clusterPath(of))}>
      {(it) => (
        <>
          <Heading
            title={
              <>
                <span class="muted">{it.tenant}/</span>
                {it.name} <StateBadges of={it} />
              </>
            }
          >
            <ModeButtons of={it} />
          </Heading>
          <Notices {...it} />
          {it.health === 'refused' ? (
            <Details {...it} />
          ) : (
            <>
              <Activity of={of} />
              <div class="split">
                <div class="stack">
                  <StreamProblems {...it} />
                  <StuckRuns of={of} stuck={it.stuck} />
                  <Controllers of={of} lanes={it.lanes} />
                  {it.mode === 'observe' && <Observed of={of} cursor={cursor} />}
                </div>
                <div class="stack">
                  <FailingPreview of={of} />
                  <Details {...it} />
                </div>
              </div>
            </>
          )}
        </>
      )}
    </Loaded>
  );
}

function Notices({ health, problem, mode, breaker }: Cluster): VNode {
  return (
    <>
      {problem && health !== 'unknown' && (
        <Notice tone={health === 'healthy' ? 'warn' : CLUSTER_STATES[health].tone}>
          <span class="message">{problem}</span>
        </Notice>
      )}
      {breaker === 'open' && (
        <Notice tone="bad" title="The circuit breaker is open.">
          Runs are held back until the API server answers again.
        </Notice>
      )}
      {mode === 'paused' && (
        <Notice tone="calm" title="Paused.">
          Nothing runs. Changes are noted, and run when it is resumed.
        </Notice>
      )}
      {mode === 'observe' && (
        <Notice tone="calm" title="Observe-only.">
          Controllers run, and their writes are shown and not sent.
        </Notice>
      )}
    </>
  );
}

function StreamProblems({ streams }: Cluster): VNode | null {
  if (!streams?.problems.length) return null;
  return (
    <Panel title="Streams with problems">
      <ul class="items">
        {streams.problems.map(({ stream, problem }) => (
          <li key={stream}>
            <b class="message">{stream}</b>
            <code class="message">{problem}</code>
          </li>
        ))}
      </ul>
    </Panel>
  );
}

function StuckRuns({ of, stuck }: { of: InCluster; stuck: Cluster['stuck'] }): VNode | null {
  if (!stuck?.total) return null;
  return (
    <Panel title={`Stuck runs: ${count(stuck.total)}`}>
      <ul class="items">
        {stuck.runs.map((run) => (
          <li key={`${run.controller} ${run.namespace}/${run.name}`}>
            <ObjectLink of={{ ...of, ...run }} />
            <span class="muted">
              {run.controller}, started <Time at={run.startedAt} />
            </span>
          </li>
        ))}
      </ul>
    </Panel>
  );
}

function Controllers({ of, lanes }: { of: InCluster; lanes: Cluster['lanes'] }): VNode {
  const mayRequeue = may(useIdentity(), 'requeue', of.tenant);
  return (
    <Panel title="Controllers" tools={<a href={href('object', { ...of })}>Look up an object</a>}>
      {lanes?.length ? (
        <Table
          rows={lanes}
          keyOf={({ controller }) => controller}
          columns={[
            {
              title: 'Controller',
              cell: ({ controller, resyncing }) => (
                <>
                  <b>{controller}</b> {resyncing && <Badge tone="busy">Resyncing</Badge>}
                </>
              ),
            },
            {
              title: 'Waiting',
              class: 'number',
              cell: ({ counts }) => <Count value={waitingOf(counts)} />,
            },
            {
              title: 'Running',
              class: 'number wide-only',
              cell: ({ counts }) => <Count value={counts.running} />,
            },
            {
              title: 'Delayed',
              class: 'number wide-only',
              cell: ({ counts }) => <Count value={counts.delayed} />,
            },
            {
              title: 'Failing',
              class: 'number',
              cell: ({ counts }) => <Count value={counts.failing} tone="bad" />,
            },
            mayRequeue && {
              title: 'Actions',
              untitled: true,
              class: 'number',
              cell: ({ controller }) => (
                <RequeueButton
                  what={{ ...of, controller }}
                  question={`Run every object of ${controller} in ${of.cluster} again?`}
                >
                  Requeue all
                </RequeueButton>
              ),
            },
          ]}
        />
      ) : (
        <Empty>{lanes ? 'No controller is enabled in this cluster.' : 'Unknown while Redis is away.'}</Empty>
      )}
    </Panel>
  );
}

function Details(it: Cluster): VNode {
  const labels = labelsOf(it);
  return (
    <Panel title="Details">
      <Facts
        of={{
          Server: it.server,
          Role: it.hub && 'The hub',
          Source: SOURCES[it.source],
          Namespaces: it.namespaces?.join(', ') ?? 'All',
          Streams: it.streams && `${count(it.streams.synced)} of ${count(it.streams.total)} synced`,
          Breaker: it.breaker && BREAKERS[it.breaker],
          Labels: labels.length > 0 && (
            <span class="row">
              {labels.map((label) => (
                <a key={label} class="tag" href={href('', { q: label })}>
                  {label}
                </a>
              ))}
            </span>
          ),
        }}
      />
    </Panel>
  );
}
