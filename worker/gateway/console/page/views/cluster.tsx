// One cluster: its problems, its controllers, and the writes that observe-only mode holds back.

import type { VNode } from 'preact';
import type { Cluster } from '../../../api/schemas/clusters.ts';
import type { ObservedPage } from '../../../api/schemas/keys.ts';
import { clusterPath, type InCluster, usePoll } from '../api.ts';
import { count, objectName } from '../format.ts';
import { ModeButtons, RemoveButton, RequeueButton } from '../parts/actions.tsx';
import { Badge, Count, Empty, Facts, Heading, Loaded, Name, Notice, Panel, Time } from '../parts/basics.tsx';
import { Activity } from '../parts/chart.tsx';
import { CLUSTER_STATES, problemsOf, StateBadges, waitingOf } from '../parts/cluster-state.tsx';
import { keyHref, ObjectLink } from '../parts/links.tsx';
import { ControllerPicker } from '../parts/pickers.tsx';
import { Pager, Table } from '../parts/table.tsx';
import { Writes } from '../parts/timeline.tsx';
import { href, type Params, type View } from '../route.ts';
import { may, useIdentity } from '../session.ts';
import { ProblemPreview, StateFigures } from './problems.tsx';

/** The writes that observe-only mode holds back. */
function Observed({ of, params }: { of: InCluster; params: Params }): VNode {
  const { controller, cursor } = params;
  const page = usePoll<ObservedPage>(`${clusterPath(of)}/observed`, { controller, cursor, limit: '25' });
  return (
    <Panel title="What would change" tools={<ControllerPicker params={params} />}>
      <Loaded from={page}>
        {(data) => (
          <>
            {data.incomplete && (
              <Notice tone="warn" title="This list is incomplete.">
                {data.incomplete}
              </Notice>
            )}
            {data.items.length === 0 ? (
              <Empty title={data.incomplete ? 'Not known yet' : 'Nothing'}>
                A write that a run would have sent is listed here.
              </Empty>
            ) : (
              <Table
                rows={data.items.map((item) => ({ ...of, ...item }))}
                keyOf={(key) => `${keyHref(key)} ${key.remote && key.at}`}
                columns={[
                  {
                    title: 'For',
                    class: 'name',
                    cell: (key) => (
                      <>
                        {key.remote ? <Name>{objectName(key)}</Name> : <ObjectLink of={key} />}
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
          </>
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
  Page: ({ params }) =>
    params.tenant && params.cluster ? (
      <Page of={{ tenant: params.tenant, cluster: params.cluster }} params={params} />
    ) : (
      <Empty title="No cluster is named">
        Choose one from <a href={href('')}>the fleet</a>.
      </Empty>
    ),
};

function Page({ of, params }: { of: InCluster; params: Params }): VNode {
  return (
    <Loaded from={usePoll<Cluster>(clusterPath(of))}>
      {(it) => (
        <>
          <Heading
            title={
              <>
                <span class="muted">
                  <Name>{`${it.tenant}/`}</Name>
                </span>
                <Name>{it.name}</Name> <StateBadges of={it} />
              </>
            }
          >
            <ModeButtons of={it} />
            <RemoveButton of={it} />
          </Heading>
          <Notices {...it} />
          {it.health === 'refused' ? (
            <Details {...it} />
          ) : (
            <>
              <div class="split">
                <div class="stack">
                  {it.mode !== 'active' && (it.mode === 'observe' || it.withheld) && (
                    <Observed of={of} params={params} />
                  )}
                  <StreamProblems {...it} />
                  <StuckRuns of={of} stuck={it.stuck} />
                  <ProblemPreview of={of} />
                  <Controllers of={of} lanes={it.lanes} />
                </div>
                <div class="stack">
                  <section class="panel padded" aria-label="Objects">
                    <StateFigures counts={it.counts} of={of} />
                  </section>
                  <Details {...it} />
                </div>
              </div>
              <Activity of={of} />
            </>
          )}
        </>
      )}
    </Loaded>
  );
}

function Notices({ tenant, name, health, problem, mode, breaker, counts }: Cluster): VNode {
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
          Nothing runs. Changes are noted, and run when it is resumed.{' '}
          {waitingOf(counts) ? (
            <a href={href('problems', { tenant, cluster: name, state: 'waiting' })}>See what is waiting</a>
          ) : null}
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
    <Panel title="Controllers">
      {lanes?.length ? (
        <Table
          rows={lanes}
          keyOf={({ controller }) => controller}
          columns={[
            {
              title: 'Controller',
              class: 'name',
              cell: ({ controller, resyncing }) => (
                <>
                  <b>
                    <Name>{controller}</Name>
                  </b>{' '}
                  {resyncing && <Badge tone="busy">Resyncing</Badge>}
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
              title: 'Problems',
              class: 'number',
              cell: ({ counts }) => <Count value={problemsOf(counts)} tone="bad" />,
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
  const labels = Object.entries(it.labels).map(([name, value]) => `${name}=${value}`);
  return (
    <Panel title="Details">
      <Facts
        of={{
          Server: it.server,
          Agent:
            it.agent &&
            (it.agent.joined ? `Joined, ${it.agent.connected ?? 'none'} connected` : 'Has not joined yet'),
          Webhooks:
            it.webhooks &&
            (it.webhooks.problem ?? (it.webhooks.registered ? 'Registered' : 'Not registered yet')),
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
