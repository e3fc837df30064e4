// Where one CVE or failed check occurs.

import type { VNode } from 'preact';
import type { FindingsSummary, OccurrencePage } from '../../../api/schemas/findings.ts';
import { usePoll } from '../api.ts';
import { plural } from '../format.ts';
import { Empty, Heading, Loaded, Notice, Panel } from '../parts/basics.tsx';
import {
  BackLink,
  BuiltInChip,
  Container,
  Detail,
  filtersOf,
  IdLookUp,
  Incomplete,
  originKey,
  scopeOf,
  ScopePickers,
  SeverityBadge,
  Workload,
} from '../parts/findings.tsx';
import { ClusterLink } from '../parts/links.tsx';
import { Pager, Table } from '../parts/table.tsx';
import { href, type Params, type View } from '../route.ts';

export const occurrences: View = {
  path: 'occurrences',
  title: 'Where it occurs',
  under: 'findings',
  exists: (identity) => identity.findings,
  Page,
};

function Page({ params }: { params: Params }): VNode {
  return (
    <>
      <BackLink filters={filtersOf(params)} />
      <Heading title={params.id || 'Where does it occur?'} about="Every object whose findings have this ID.">
        <ScopePickers params={params} />
        <IdLookUp params={params} />
      </Heading>
      {params.id && <Places id={params.id} params={params} />}
    </>
  );
}

function Places({ id, params }: { id: string; params: Params }): VNode {
  const scope = scopeOf(params);
  const summary = usePoll<FindingsSummary>('findings', { ...scope, limit: '0' }).data;
  const reading = usePoll<OccurrencePage>('findings/occurrences', {
    ...scope,
    id,
    cursor: params.cursor,
    limit: '50',
  });
  return (
    <>
      {summary && <Incomplete gaps={summary.gaps} />}
      {summary && <Unknowns summary={summary} scope={filtersOf(params)} />}
      {summary && (
        <div class="row chips">
          <BuiltInChip summary={summary} params={params} />
        </div>
      )}
      <Loaded from={reading}>
        {(page) =>
          page.total === 0 ? (
            <div class="panel">
              <Empty
                title={
                  page.complete ? 'It occurs nowhere here' : 'It is in none of the findings that are known'
                }
              >
                An ID must match whole, in either case. The filters above apply.
              </Empty>
            </div>
          ) : (
            <Panel
              title={`${page.exact ? 'In' : 'In at least'} ${plural(page.total, 'place')}, in ${plural(page.clusters, 'cluster')}`}
            >
              <Occurrences items={page.items} params={params} />
              <Pager page={page} />
            </Panel>
          )
        }
      </Loaded>
    </>
  );
}

function Unknowns({ summary, scope }: { summary: FindingsSummary; scope: Params }): VNode | null {
  const { failed, pending, uncovered, cut } = summary;
  if (failed + pending + uncovered + cut === 0) return null;
  const reasons = [
    failed > 0 && (
      <a key="failed" href={href('findings', { ...scope, failed: 'true', uncovered: undefined })}>
        {plural(failed, 'failed scan')}
      </a>
    ),
    pending > 0 && `${plural(pending, 'object')} not scanned yet`,
    uncovered > 0 && (
      <a key="uncovered" href={href('findings', { ...scope, failed: undefined, uncovered: 'true' })}>
        {plural(uncovered, 'object')} not covered
      </a>
    ),
    cut > 0 && plural(cut, 'cut list'),
  ].filter(Boolean);
  return (
    <Notice tone="off" title="It may be in more places.">
      Not all is known, because of {reasons.flatMap((reason, place) => [place > 0 && ', ', reason])}.
    </Notice>
  );
}

function Occurrences({ items, params }: { items: OccurrencePage['items']; params: Params }): VNode {
  return (
    <Table
      rows={items}
      keyOf={(it) => `${originKey(it)} ${JSON.stringify(it.parts)}`}
      columns={[
        {
          title: 'Object',
          class: 'name',
          cell: (it) => <Workload of={it} params={params} chosen={{ search: params.id }} />,
        },
        { title: 'Cluster', class: 'place', cell: (it) => <ClusterLink {...it} /> },
        { title: 'Severity', class: 'tight', cell: (it) => <SeverityBadge {...it.findings[0]!} /> },
        items.some(({ parts }) => parts.some(({ name, image }) => name ?? image)) && {
          title: 'Container',
          class: 'name container',
          cell: ({ parts }) =>
            parts.map(({ name, image }, place) => (
              <div key={place}>
                <Container name={name} />
                <small class="message">{image}</small>
              </div>
            )),
        },
        {
          title: 'Finding',
          class: 'rest half',
          cell: ({ findings }) => findings.map((finding, place) => <Detail key={place} {...finding} />),
        },
      ]}
    />
  );
}
