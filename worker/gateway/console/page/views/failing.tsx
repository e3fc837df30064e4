// The objects whose last run failed, as a view and as a preview in other views.

import type { VNode } from 'preact';
import type { FailingKey, FailingPage } from '../../../api/schemas/keys.ts';
import { type InCluster, usePoll } from '../api.ts';
import { count, plural } from '../format.ts';
import { RequeueButton } from '../parts/actions.tsx';
import { Badge, Empty, Heading, Loaded, Panel, Time } from '../parts/basics.tsx';
import { ClusterLink, keyHref, keyParams, ObjectLink } from '../parts/links.tsx';
import { Picker, splitCluster, useClusterChoices, useControllers } from '../parts/pickers.tsx';
import { Pager, Table } from '../parts/table.tsx';
import { href, type Params, setParams, type View } from '../route.ts';
import { may, useIdentity } from '../session.ts';

/** The first few failing objects, and the way to the rest. */
export function FailingPreview({ of }: { of?: InCluster }): VNode {
  const page = usePoll<FailingPage>('failing', { ...of, limit: '4' });
  const total = page.data?.total ?? 0;
  return (
    <Panel
      title="Failing objects"
      tools={total > 0 && <a href={href('failing', { ...of })}>See all {count(total)}</a>}
    >
      <Loaded from={page}>
        {({ items }) =>
          items.length === 0 ? (
            <Empty>Nothing is failing.</Empty>
          ) : (
            <ul class="items">
              {items.map((key) => (
                <li key={keyHref(key)}>
                  <div class="name one-line">
                    <ObjectLink of={key} />{' '}
                    <span class="muted">{of ? key.controller : `in ${key.tenant}/${key.cluster}`}</span>
                  </div>
                  <small class="message clamped">{key.error}</small>
                </li>
              ))}
            </ul>
          )
        }
      </Loaded>
    </Panel>
  );
}

export const failing: View = {
  path: 'failing',
  title: 'Failing',
  alerts: ({ counts }) => counts?.failing,
  Page,
};

function Page({ params }: { params: Params }): VNode {
  const scope = {
    tenant: params.tenant || undefined,
    cluster: params.cluster || undefined,
    controller: params.controller || undefined,
  };
  const page = usePoll<FailingPage>('failing', { ...scope, cursor: params.cursor, limit: '50' });
  const total = page.data?.total ?? 0;
  return (
    <>
      <Heading
        title="Failing objects"
        about="Their last run threw. Open one to see why it ran, and what it wrote."
      >
        <Picker
          label="Cluster"
          all="All clusters"
          value={[scope.tenant, scope.cluster].filter(Boolean).join('/')}
          choices={useClusterChoices()}
          onPick={(choice) => setParams({ ...splitCluster(choice), cursor: undefined })}
        />
        <Picker
          label="Controller"
          all="All controllers"
          value={scope.controller ?? ''}
          choices={useControllers().map(({ name }) => name)}
          onPick={(controller) => setParams({ controller, cursor: undefined })}
        />
        {total > 0 && (
          <RequeueButton
            what={{ ...scope, failing: true }}
            question={`Run ${plural(total, 'failing object')} again?`}
          >
            {`Requeue all ${count(total)}`}
          </RequeueButton>
        )}
      </Heading>
      <section class="panel">
        <Loaded from={page}>
          {(data) => (
            <>
              {data.items.length > 0 ? (
                <Keys keys={data.items} />
              ) : (
                <Empty title={total > 0 ? 'No more on this page' : 'Nothing is failing'}>
                  An object is listed here from a failed run until one succeeds.
                </Empty>
              )}
              <Pager page={data} />
            </>
          )}
        </Loaded>
      </section>
    </>
  );
}

function Keys({ keys }: { keys: FailingKey[] }): VNode {
  return (
    <div class="cards">
      <Table
        rows={keys}
        keyOf={keyHref}
        columns={[
          {
            title: 'Object',
            class: 'name',
            cell: (key) => (
              <>
                <ObjectLink of={key} />
                <small>{key.controller}</small>
              </>
            ),
          },
          { title: 'Cluster', class: 'name', cell: (key) => <ClusterLink {...key} /> },
          {
            title: 'Last error',
            class: 'rest',
            cell: ({ error }) => (
              <code class="message clamped" title={error}>
                {error}
              </code>
            ),
          },
          {
            title: 'State',
            class: 'tight',
            cell: ({ retrying, failures, nextRunAt }) => (
              <>
                <Badge tone={retrying ? 'warn' : 'bad'}>{retrying ? 'Retrying' : 'Stalled'}</Badge>{' '}
                <span class="muted">{plural(failures, 'failure')}</span>
                {nextRunAt && (
                  <small>
                    Next run <Time at={nextRunAt} />
                  </small>
                )}
              </>
            ),
          },
          may(useIdentity(), 'requeue') && {
            title: 'Actions',
            untitled: true,
            class: 'number',
            cell: (key) => <RequeueButton what={keyParams(key)} />,
          },
        ]}
      />
    </div>
  );
}
