// The findings about one subject, or about the revisions of one workload.

import type { VNode } from 'preact';
import type { FindingsSummary, Publication, SubjectReport } from '../../../api/schemas/findings.ts';
import { clusterPath, usePoll, useTypedPoll } from '../api.ts';
import { objectName, plural } from '../format.ts';
import { Badge, Empty, Heading, Loaded, Name, Panel, Time } from '../parts/basics.tsx';
import {
  BackLink,
  Caveats,
  Container,
  Detail,
  filtersIn,
  Incomplete,
  isUnknown,
  objectParams,
  originKey,
  revisionName,
  SeverityBadge,
  SeverityChips,
  severityColumns,
  workloadOf,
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
  const query = { ...named, severity, search, cursor, limit: '50' };
  const reading = useTypedPoll<SubjectReport>(`${clusterPath(of)}/findings`, query);
  const gaps = usePoll<FindingsSummary>('findings', { tenant, cluster }).data?.gaps ?? [];
  const latest = reading.data?.publications[0];
  const workload = latest && workloadOf(latest);
  return (
    <>
      <BackLink filters={filtersIn(params)} />
      <Heading
        title={
          <>
            <span class="muted">{of.kind}</span> <Name>{objectName(of)}</Name>{' '}
            <span class="badges">{latest?.builtIn && <Badge tone="off">Built in</Badge>}</span>
          </>
        }
        about={
          <>
            In <ClusterLink {...of} />
            {workload && workload.kind !== of.kind && (
              <>
                , a revision of{' '}
                <a href={href('subject', { ...objectParams(of, workload), from: params.from })}>
                  {workload.kind} {workload.name}
                </a>
              </>
            )}
          </>
        }
      >
        <a class="button" href={href('object', { ...of })}>
          State and timeline
        </a>
      </Heading>
      <Incomplete gaps={gaps} />
      <Loaded from={reading}>
        {(report) => (
          <>
            <Examined publications={report.publications} />
            <Findings report={report} params={params} />
          </>
        )}
      </Loaded>
    </>
  );
}

/** Each part that a controller has looked at, in each revision. */
function Examined({ publications }: Pick<SubjectReport, 'publications'>): VNode {
  const revisions = new Set(publications.map(({ subject }) => subject.name)).size;
  const rows = publications.flatMap((of) => {
    const whole = { name: null, image: null, error: null, uncovered: null, pending: false, cut: false };
    const parts: Publication['parts'] = of.parts.length > 0 ? of.parts : [{ ...whole, totals: of.totals }];
    return parts.map((part, place) => ({ ...part, parts: [part], of, key: `${originKey(of)} ${place}` }));
  });
  const changedAt = Math.max(...publications.map(({ changedAt: at }) => Date.parse(at)));
  const tools = (
    <span class="muted">
      {revisions > 1 && `${revisions} revisions are in use. `}Changed <Time at={changedAt} />
    </span>
  );
  return (
    <Panel title="Examined" tools={tools}>
      <Table
        rows={rows}
        keyOf={({ key }) => key}
        columns={[
          {
            title: 'Container',
            class: 'name',
            cell: (part) => (
              <>
                <Container name={part.name} /> <Caveats parts={part.parts} />
                <small class="message">{part.image}</small>
                {part.error && <code class="message">{part.error}</code>}
                {part.uncovered && <span class="message">{part.uncovered}</span>}
              </>
            ),
          },
          publications.some(({ revisionOf }) => revisionOf) && {
            title: 'Revision',
            class: 'tight',
            cell: ({ of }) => (
              <a
                href={href('object', objectParams(of, of.subject))}
                title={`${of.subject.kind} ${of.subject.name}`}
              >
                {revisionName(of)}
              </a>
            ),
          },
          {
            title: 'Found by',
            class: 'tight',
            cell: ({ of }) => <span class="muted">{of.key.controller}</span>,
          },
          ...severityColumns(rows),
        ]}
      />
    </Panel>
  );
}

/** Says which revisions have a finding, if another is known not to. */
function OnlyIn({ item, all }: { item: SubjectReport['items'][number]; all: Publication[] }): VNode | null {
  const revisions = all.filter(({ key }) => key.controller === item.controller);
  const having = revisions.filter(({ subject }) => item.subjects.includes(subject.name));
  const isMended = revisions.some((each) => !having.includes(each) && !each.parts.some(isUnknown));
  return isMended ? <Badge tone="busy">Only in {having.map(revisionName).join(', ')}</Badge> : null;
}

function Findings({ report, params }: { report: SubjectReport; params: Params }): VNode {
  const { items, publications, total } = report;
  const builtIn = publications[0]?.builtIn && { builtIn: 'true' };
  const tools = (
    <>
      <SeverityChips totals={report.totals} params={params} />
      <input
        type="search"
        class="filter"
        aria-label="Filter findings"
        placeholder="Filter by ID, detail or container"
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
        <Table
          rows={items.map((item, place) => ({ ...item, place }))}
          keyOf={({ place }) => String(place)}
          columns={[
            { title: 'Severity', class: 'tight', cell: (item) => <SeverityBadge {...item} /> },
            {
              title: 'ID',
              class: 'name id',
              cell: (item) => (
                <>
                  <a
                    href={href('occurrences', { ...filtersIn(params), id: item.id, ...builtIn })}
                    title="Where else does it occur?"
                  >
                    {item.id}
                  </a>{' '}
                  <OnlyIn item={item} all={publications} />
                </>
              ),
            },
            { title: 'Container', class: 'place container', cell: ({ part }) => <Container name={part} /> },
            { title: 'Finding', class: 'rest finding', cell: (item) => <Detail {...item} /> },
            {
              title: 'Found by',
              class: 'tight',
              cell: ({ controller }) => <span class="muted">{controller}</span>,
            },
          ]}
        />
      )}
      <Pager page={report} />
    </Panel>
  );
}
