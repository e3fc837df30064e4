// The objects that are not in their declared state, as a view and as a preview in other views.

import type { VNode } from 'preact';
import type { Counts } from '../../../api/schemas/common.ts';
import type { ObjectProblem, ProblemPage, ProblemState } from '../../../api/schemas/problems.ts';
import { type InCluster, usePoll } from '../api.ts';
import { count, objectName } from '../format.ts';
import { RequeueButton } from '../parts/actions.tsx';
import { Count, Empty, Figures, Heading, Loaded, Name, Notice, Panel, Time } from '../parts/basics.tsx';
import { problemsOf, waitingOf } from '../parts/cluster-state.tsx';
import { ClusterLink, keyHref, namingParams, ObjectLink } from '../parts/links.tsx';
import { OBJECT_STATES, ObjectBadge, Reason } from '../parts/object-state.tsx';
import { ClusterPicker, ControllerPicker } from '../parts/pickers.tsx';
import { Pager, Table } from '../parts/table.tsx';
import { href, type Params, setParams, type View } from '../route.ts';
import { may, useIdentity } from '../session.ts';

const LISTS: { state: ProblemState | undefined; about: string; none: string }[] = [
  { state: undefined, about: 'Objects that fail or are not ready.', none: 'Nothing is failing or not ready' },
  { state: 'failing', about: 'Objects for which the last run threw.', none: 'Nothing is failing' },
  {
    state: 'not-ready',
    about: 'Objects whose conditions say that something is wrong.',
    none: 'No condition says that something is wrong',
  },
  {
    state: 'progressing',
    about: 'Objects that are on their way, with nothing wrong so far.',
    none: 'Nothing is in progress',
  },
  {
    state: 'waiting',
    about: 'Objects that are due and have not run yet, as in a paused cluster.',
    none: 'Nothing is waiting',
  },
];

export const problems: View = {
  path: 'problems',
  title: 'Problems',
  alerts: ({ counts }) => problemsOf(counts),
  Page,
};

/** The address that this view had when it listed only failing keys. */
export const failing: View = { ...problems, path: 'failing', under: problems.path };

const rowKey = (problem: ObjectProblem): string =>
  `${keyHref(problem)} ${problem.controller} ${JSON.stringify(problem.key)}`;

/** How many objects are in each state. Each number leads to its list. */
export function StateFigures({ counts, of }: { counts: Counts | null; of?: InCluster }): VNode {
  const values: [ProblemState, number | undefined][] = [
    ['failing', counts?.failing],
    ['not-ready', counts?.notReady],
    ['progressing', counts?.progressing],
    ['waiting', waitingOf(counts)],
  ];
  const figures = values.map(([state, value]): [string, VNode] => {
    const { label, tone } = OBJECT_STATES[state];
    return [
      label,
      <a key={state} href={href('problems', { ...of, state })} aria-label={`${label}: ${value ?? 'unknown'}`}>
        <Count value={value} tone={tone} />
      </a>,
    ];
  });
  return <Figures of={Object.fromEntries(figures)} />;
}

function Incomplete({ incomplete }: ProblemPage): VNode | null {
  if (!incomplete) return null;
  return (
    <Notice tone="warn" title="This list is incomplete.">
      {incomplete}
    </Notice>
  );
}

/** The first few problems, and the way to the rest. */
export function ProblemPreview({ of }: { of?: InCluster }): VNode {
  const page = usePoll<ProblemPage>('problems', { ...of, limit: '8' });
  const total = page.data?.total ?? 0;
  return (
    <Panel
      title="Problems"
      tools={total > 0 && <a href={href('problems', { ...of })}>See all {count(total)}</a>}
    >
      <Loaded from={page}>
        {(data) => (
          <>
            {data.items.length === 0 && <Empty>{data.incomplete ? 'None is known' : LISTS[0]!.none}.</Empty>}
            <ul class="items">
              {data.items.map((problem) => (
                <li key={rowKey(problem)}>
                  <div class="pair">
                    <div class="name">
                      <ObjectLink of={problem} />{' '}
                      {!of && (
                        <span class="muted">
                          in <ClusterLink {...problem} />
                        </span>
                      )}
                    </div>
                    <span>
                      <ObjectBadge {...problem} />
                    </span>
                  </div>
                  <Reason {...problem} />
                </li>
              ))}
            </ul>
            {data.incomplete && <footer class="muted">This list is incomplete. {data.incomplete}</footer>}
          </>
        )}
      </Loaded>
    </Panel>
  );
}

function Page({ params }: { params: Params }): VNode {
  const scope = {
    tenant: params.tenant || undefined,
    cluster: params.cluster || undefined,
    controller: params.controller || undefined,
  };
  const { state, about, none } = LISTS.find((list) => list.state === params.state) ?? LISTS[0]!;
  const page = usePoll<ProblemPage>('problems', { ...scope, state, cursor: params.cursor, limit: '25' });
  return (
    <>
      <Heading title="Problems" about={about}>
        <ClusterPicker params={params} />
        <ControllerPicker params={params} />
        {page.data?.items.some((problem) => problem.state === 'failing') && (
          <RequeueButton
            what={{ ...scope, failing: true }}
            question={`Run every failing object ${scope.controller ? `of ${scope.controller} ` : ''}in ${scope.cluster ?? scope.tenant ?? 'all clusters'} again?`}
          >
            Requeue all failing
          </RequeueButton>
        )}
      </Heading>
      <div class="row" role="group" aria-label="Filter by state">
        {LISTS.map((list) => (
          <button
            key={list.about}
            class={list.state ? `chip dot ${OBJECT_STATES[list.state].tone}` : 'chip busy'}
            aria-pressed={list.state === state}
            onClick={() => setParams({ state: list.state, cursor: undefined })}
          >
            {list.state ? OBJECT_STATES[list.state].label : 'Need attention'}
          </button>
        ))}
      </div>
      {page.data && <Incomplete {...page.data} />}
      <section class="panel" aria-label="Objects">
        <Loaded from={page}>
          {(data) => (
            <>
              {data.items.length > 0 ? (
                <Rows rows={data.items} />
              ) : (
                <Empty
                  title={params.cursor ? 'No more on this page' : data.incomplete ? 'None is known' : none}
                />
              )}
              <Pager page={data} />
            </>
          )}
        </Loaded>
      </section>
    </>
  );
}

function Rows({ rows }: { rows: ObjectProblem[] }): VNode {
  return (
    <Table
      rows={rows}
      keyOf={rowKey}
      columns={[
        {
          title: 'Object',
          class: 'name',
          cell: (problem) => (
            <>
              <ObjectLink of={problem} />
              <small>
                {problem.controller}
                {problem.key && objectName(problem.key) !== objectName(problem) && (
                  <>
                    {' '}
                    for <Name>{objectName(problem.key)}</Name>
                  </>
                )}{' '}
                in <ClusterLink {...problem} />
              </small>
            </>
          ),
        },
        { title: 'Reason', class: 'rest', cell: (problem) => <Reason {...problem} /> },
        {
          title: 'State',
          class: 'tight',
          cell: ({ state, since, retrying, nextRunAt }) => (
            <>
              <ObjectBadge state={state} /> <span class="muted">{since && <Time at={since} />}</span>
              {nextRunAt && (
                <small>
                  Next run <Time at={nextRunAt} />
                </small>
              )}
              {!retrying && <small>Rests until something changes</small>}
            </>
          ),
        },
        may(useIdentity(), 'requeue') && {
          title: 'Actions',
          untitled: true,
          class: 'number',
          cell: (problem) => problem.state !== 'waiting' && <RequeueButton what={namingParams(problem)} />,
        },
      ]}
    />
  );
}
