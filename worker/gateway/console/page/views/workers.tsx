// The live workers and the queues that they serve.

import type { VNode } from 'preact';
import type { BoardSession, ControllerList, Summary, WorkerList } from '../../../api/schemas/overview.ts';
import { call, usePoll } from '../api.ts';
import { count, span } from '../format.ts';
import { Action } from '../parts/action.tsx';
import { Count, Empty, Figures, Heading, Loaded, Name, Panel } from '../parts/basics.tsx';
import { waitingOf } from '../parts/cluster-state.tsx';
import { keyHref, ObjectLink } from '../parts/links.tsx';
import { Table } from '../parts/table.tsx';
import type { View } from '../route.ts';
import { useIdentity } from '../session.ts';

type Worker = WorkerList['items'][number];

const PREVIEWED = 4;

export const workers: View = { path: 'workers', title: 'Workers', Page };

const ageOf = ({ startedAt }: { startedAt: string }): string =>
  span(Math.max(0, Date.now() - Date.parse(startedAt)));

function NoWorkers(): VNode {
  return (
    <Empty title="No worker is running">
      Changes wait until one starts, with <code>longshore work</code>.
    </Empty>
  );
}

function Page(): VNode {
  const summary = usePoll<Summary>('summary').data;
  return (
    <>
      <Heading title="Workers" about="All are active at once. None is the leader.">
        <Figures
          of={{ Watchers: <Count value={summary?.watchers} />, Workers: <Count value={summary?.workers} /> }}
        />
      </Heading>
      <section class="panel">
        <Loaded from={usePoll<WorkerList>('workers')}>
          {({ items }) =>
            items.length === 0 ? (
              <NoWorkers />
            ) : (
              <Table
                rows={items}
                keyOf={({ id }) => id}
                columns={[
                  {
                    title: 'Worker',
                    class: 'name',
                    cell: ({ id }) => (
                      <span class="dot good">
                        <Name>{id}</Name>
                      </span>
                    ),
                  },
                  { title: 'Controllers', cell: ({ controllers }) => controllers.join(', ') },
                  {
                    title: 'Longest runs in progress',
                    class: 'rest wide-only',
                    cell: (worker) => <Runs {...worker} />,
                  },
                  { title: 'Version', class: 'number wide-only', cell: ({ version }) => version },
                  { title: 'Up for', class: 'number', cell: ageOf },
                  { title: 'Concurrency', class: 'number wide-only', cell: (it) => count(it.concurrency) },
                  items.some(({ running }) => running !== null) && {
                    title: 'Running',
                    class: 'number',
                    cell: ({ running }) => <Count value={running} />,
                  },
                ]}
              />
            )
          }
        </Loaded>
      </section>
      <Queues />
    </>
  );
}

function Queues(): VNode {
  return (
    <Panel title="Queues">
      <Loaded from={usePoll<ControllerList>('controllers')}>
        {({ items }) => (
          <Table
            rows={items}
            keyOf={({ name }) => name}
            columns={[
              {
                title: 'Controller',
                class: 'name',
                cell: ({ name }) => (
                  <b>
                    <Name>{name}</Name>
                  </b>
                ),
              },
              { title: 'Kind', class: 'wide-only', cell: ({ kind }) => kind },
              { title: 'Clusters', class: 'number wide-only', cell: ({ clusters }) => count(clusters) },
              {
                title: 'Waiting',
                class: 'number',
                cell: ({ counts }) => <Count value={waitingOf(counts)} />,
              },
              { title: 'Running', class: 'number', cell: ({ counts }) => <Count value={counts?.running} /> },
              { title: 'Delayed', class: 'number', cell: ({ counts }) => <Count value={counts?.delayed} /> },
              {
                title: 'Failing',
                class: 'number',
                cell: ({ counts }) => <Count value={counts?.failing} tone="bad" />,
              },
            ]}
          />
        )}
      </Loaded>
      {useIdentity().administrator && (
        <footer class="row spread">
          <p class="muted">
            BullMQ only carries work to the workers. Its jobs complete even when a run fails, so it lists no
            failure.
          </p>
          <Action doing="open BullMQ's jobs" run={openBoard}>
            Open BullMQ's jobs in a new tab
          </Action>
        </footer>
      )}
    </Panel>
  );
}

/** A navigation carries no token, so the API first gives the browser a cookie for Bull Board. */
async function openBoard(): Promise<undefined> {
  const { url } = await call<BoardSession>('POST', 'board-session');
  if (!open(url)) throw new Error('The browser blocked the new tab.');
}

function Runs({ runs }: Worker): VNode {
  if (runs.length === 0) return <span class="muted">None</span>;
  return (
    <ul>
      {runs.slice(0, PREVIEWED).map((run) => (
        <li key={keyHref(run)} class="one-line">
          <ObjectLink of={run} />{' '}
          <span class="muted">
            in {run.cluster}, for {ageOf(run)}
          </span>
        </li>
      ))}
    </ul>
  );
}
