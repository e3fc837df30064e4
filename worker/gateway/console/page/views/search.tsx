// The search for objects by name: the box in the bar, and the view of its results.

import type { VNode } from 'preact';
import type { SearchPage } from '../../../api/schemas/search.ts';
import { useTypedPoll } from '../api.ts';
import { useValue } from '../observable.ts';
import { Empty, Heading, Loaded, Notice } from '../parts/basics.tsx';
import { ClusterLink, keyHref, ObjectLink } from '../parts/links.tsx';
import { ObjectBadge } from '../parts/object-state.tsx';
import { ClusterPicker, Picker } from '../parts/pickers.tsx';
import { Pager, Table } from '../parts/table.tsx';
import { go, type Params, route, setParams, type View } from '../route.ts';

/** A search scans names, so it is repeated less often than other views. */
const EVERY_MS = 15_000;

export const search: View = { path: 'search', title: 'Search', Page };

const field = (): HTMLInputElement | null => document.querySelector('.search');

/** `/` leads to the box from anywhere, and the arrow keys from there through the results. */
addEventListener('keydown', (event) => {
  const focused = document.activeElement as HTMLElement;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === '/' && !focused.matches('input, select, textarea')) {
    event.preventDefault();
    field()?.focus();
    field()?.select();
  }
  const stops = [...document.querySelectorAll<HTMLElement>('.search, .results td:first-child a')];
  const step = { ArrowDown: 1, ArrowUp: -1, Enter: focused === field() ? 1 : undefined }[event.key];
  if (!step || !stops.includes(focused)) return;
  event.preventDefault();
  stops[stops.indexOf(focused) + step]?.focus();
});

export function SearchBox(): VNode {
  const { path, params } = useValue(route);
  const isShown = path === search.path;
  return (
    <input
      type="search"
      class="search"
      aria-label="Search objects"
      aria-keyshortcuts="/"
      placeholder="Search objects by name"
      maxLength={1024}
      spellcheck={false}
      autocapitalize="off"
      value={(isShown && params.q) || ''}
      onInput={({ currentTarget: { value: q } }) =>
        isShown ? setParams({ q, cursor: undefined }) : go(search.path, { q })
      }
    />
  );
}

function Page({ params }: { params: Params }): VNode {
  if (params.q?.trim()) return <Results params={params} />;
  return (
    <div class="panel">
      <Empty title="Search for an object">
        Press <kbd>/</kbd> and type a part of its name, or of NAMESPACE/NAME. It looks at every kind in every
        cluster.
      </Empty>
    </div>
  );
}

function Results({ params }: { params: Params }): VNode {
  const { q, tenant, cluster, kind, cursor } = params;
  const reading = useTypedPoll<SearchPage>(
    'search',
    { q, tenant, cluster, kind, cursor, limit: '25' },
    EVERY_MS,
  );
  return (
    <>
      <Heading title={`Objects that match “${q}”`}>
        <ClusterPicker params={params} />
        <Picker
          label="Kind"
          all="All kinds"
          value={kind ?? ''}
          choices={reading.data?.items.map((item) => item.kind).sort() ?? []}
          onPick={(choice) => setParams({ kind: choice, cursor: undefined })}
        />
      </Heading>
      {reading.data?.incomplete && (
        <Notice tone="warn" title="The search is incomplete.">
          {reading.data.incomplete}
        </Notice>
      )}
      <section class="panel results" aria-label="Results">
        <Loaded from={reading}>
          {(page) => (
            <>
              {page.items.length === 0 ? (
                <Empty title={page.complete ? 'No such object' : 'None so far'}>
                  Longshore knows the kinds that its functions watch.
                </Empty>
              ) : (
                <Table
                  rows={page.items}
                  keyOf={keyHref}
                  columns={[
                    { title: 'Object', class: 'name', cell: (it) => <ObjectLink of={it} /> },
                    { title: 'Cluster', cell: (it) => <ClusterLink {...it} /> },
                    { title: 'State', cell: (it) => <ObjectBadge {...it} /> },
                    {
                      title: 'Controllers',
                      class: 'wide-only',
                      cell: (it) => it.controllers.join(', '),
                    },
                  ]}
                />
              )}
              <Pager page={page} />
            </>
          )}
        </Loaded>
      </section>
    </>
  );
}
