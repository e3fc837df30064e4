// The findings about one subject.

import type { VNode } from 'preact';
import { useRef } from 'preact/hooks';
import { sumTotals } from '../../../../sdk/severity.ts';
import type { FindingsSummary, Publication, SubjectReport } from '../../../api/schemas/findings.ts';
import { clusterPath, usePoll } from '../api.ts';
import { objectName, plural } from '../format.ts';
import { Empty, Heading, Loaded, Panel, Time } from '../parts/basics.tsx';
import {
  Caveats,
  Detail,
  Incomplete,
  originKey,
  SeverityBadge,
  SeverityChips,
  severityColumns,
} from '../parts/findings.tsx';
import { ClusterLink } from '../parts/links.tsx';
import { Pager, Table } from '../parts/table.tsx';
import { href, type Params, setParams, type View } from '../route.ts';

type SubjectRef = Record<'tenant' | 'cluster' | 'kind' | 'name', string> & { namespace: string | undefined };

export const subject: View = {
  path: 'subject',
  title: 'Findings',
  under: 'findings',
  exists: (identity) => identity.findings,
  Page,
};

function Page({ params }: { params: Params }): VNode {
  const { tenant, cluster, kind, namespace, name } = params;
  if (tenant && cluster && kind && name)
    return <Report of={{ tenant, cluster, kind, namespace, name }} params={params} />;
  return (
    <Empty title="The address names no object">
      Choose one of <a href={href('findings')}>the findings</a>.
    </Empty>
  );
}

function Report({ of, params }: { of: SubjectRef; params: Params }): VNode {
  const { tenant, cluster, ...named } = of;
  const { severity, search, cursor } = params;
  const reading = usePoll<SubjectReport>(`${clusterPath(of)}/findings`, {
    ...named,
    severity,
    search,
    cursor,
    limit: '50',
  });
  // The last answer stays while a changed filter is read, or the search field would vanish as the user types.
  const shown = useRef(reading);
  if (reading.data ?? reading.error) shown.current = reading;
  const gaps = usePoll<FindingsSummary>('findings', { tenant, cluster }).data?.gaps ?? [];
  return (
    <>
      <Heading
        title={
          <>
            <span class="muted">{of.kind}</span> {objectName(of)}
          </>
        }
        about={
          <>
            In <ClusterLink {...of} />
          </>
        }
      />
      <Incomplete gaps={gaps} />
      <Loaded from={shown.current}>
        {(report) => (
          <>
            {report.publications.map((publication) => (
              <Parts key={originKey(publication)} of={publication} />
            ))}
            <Findings report={report} params={params} />
          </>
        )}
      </Loaded>
    </>
  );
}

function Parts({ of }: { of: Publication }): VNode {
  const parts = of.parts.map((part, place) => ({ ...part, parts: [part], place }));
  const tools = (
    <span class="row spread">
      <span class="muted">
        Changed <Time at={of.changedAt} />
      </span>
      <a href={originKey(of)}>Why did this run?</a>
    </span>
  );
  return (
    <Panel title={of.key.controller} tools={tools}>
      {parts.length === 0 ? (
        <Empty>It found nothing.</Empty>
      ) : (
        <Table
          rows={parts}
          keyOf={({ place }) => String(place)}
          columns={[
            {
              title: 'Part',
              class: 'name',
              cell: (part) => (
                <>
                  <b>{part.name ?? 'The whole object'}</b> <Caveats parts={part.parts} />
                  <small class="message">{part.image}</small>
                  {part.error && <code class="message">{part.error}</code>}
                  {part.uncovered && <span class="message">{part.uncovered}</span>}
                </>
              ),
            },
            ...severityColumns(parts),
          ]}
        />
      )}
    </Panel>
  );
}

function Findings({ report, params }: { report: SubjectReport; params: Params }): VNode {
  const { items, publications, total } = report;
  const tools = (
    <>
      <SeverityChips totals={sumTotals(publications.map(({ totals }) => totals))} params={params} />
      <input
        type="search"
        class="filter"
        aria-label="Filter findings"
        aria-keyshortcuts="/"
        placeholder="Filter by ID, detail or part"
        maxLength={200}
        value={params.search ?? ''}
        onInput={(event) => setParams({ search: event.currentTarget.value, cursor: undefined })}
      />
    </>
  );
  return (
    <Panel title={`${plural(total, 'finding')} listed`} tools={tools}>
      {items.length === 0 ? (
        <Empty title={params.search || params.severity ? 'No finding matches' : 'No finding is listed'} />
      ) : (
        <div class="cards">
          <Table
            rows={items.map((item, place) => ({ ...item, place }))}
            keyOf={({ place }) => String(place)}
            columns={[
              { title: 'Severity', class: 'tight', cell: (item) => <SeverityBadge {...item} /> },
              {
                title: 'ID',
                class: 'name id',
                cell: ({ id }) => (
                  <a href={href('occurrences', { id })} title="Where else does it occur?">
                    {id}
                  </a>
                ),
              },
              { title: 'Detail', class: 'rest', cell: (item) => <Detail {...item} /> },
              { title: 'Part', class: 'place', cell: ({ part }) => part },
              {
                title: 'Found by',
                class: 'tight',
                cell: ({ controller }) => <span class="muted">{controller}</span>,
              },
            ]}
          />
        </div>
      )}
      <Pager page={report} />
    </Panel>
  );
}
