// The totals of findings, and the worst subjects.

import type { ComponentChildren, VNode } from 'preact';
import { SEVERITIES } from '../../../../sdk/severity.ts';
import type {
  FindingsSummary,
  FindingsTally,
  Publication,
  SubjectPage,
} from '../../../api/schemas/findings.ts';
import { usePoll, useTypedPoll } from '../api.ts';
import { count, plural } from '../format.ts';
import { Badge, Count, Empty, Figures, Heading, Loaded, Panel } from '../parts/basics.tsx';
import {
  BuiltInChip,
  Caveats,
  IdLookUp,
  Incomplete,
  isUnknown,
  originKey,
  scopeOf,
  ScopePickers,
  SeverityBar,
  SeverityChips,
  severityColumns,
  Workload,
} from '../parts/findings.tsx';
import { ClusterLink } from '../parts/links.tsx';
import { Pager, Table } from '../parts/table.tsx';
import { href, type Params, setParams, type View } from '../route.ts';
import { useIdentity } from '../session.ts';

const CLUSTERS_SHOWN = 10;
const SEARCH_EVERY_MS = 10_000;
const ONLY = [
  { name: 'failed', title: 'Only failed scans', tone: 'bad' },
  { name: 'uncovered', title: 'Only not covered', tone: 'warn' },
] as const;

export const findings: View = {
  path: 'findings',
  title: 'Findings',
  exists: (identity) => identity.findings,
  Page,
};

function Page({ params }: { params: Params }): VNode {
  const summary = usePoll<FindingsSummary>('findings', { ...scopeOf(params), limit: String(CLUSTERS_SHOWN) });
  return (
    <>
      <Heading title="Findings" about="What the functions have found in workloads and other objects.">
        <ScopePickers params={params} />
        <IdLookUp params={params} />
      </Heading>
      <Loaded from={summary}>
        {(data) => (
          <>
            <Incomplete gaps={data.gaps} />
            <Overview summary={data} params={params} />
            <div class="split narrow-side">
              <Ranking params={params} />
              <Breakdown summary={data} params={params} />
            </div>
          </>
        )}
      </Loaded>
    </>
  );
}

function headlineOf(summary: FindingsSummary): string {
  const { totals, complete, controllers, subjects, failed, pending, uncovered } = summary;
  const worst = SEVERITIES.find((severity) => totals[severity] > 0);
  const isWhole = complete && failed + pending === 0;
  if (worst)
    return `${isWhole && uncovered === 0 ? '' : 'At least '}${plural(totals[worst], `${worst} finding`)}`;
  if (controllers.length === 0) return 'No function looks for findings here';
  if (!isWhole) return 'The findings are not known yet';
  if (uncovered > 0) return `${plural(uncovered, 'object')} could not be fully examined`;
  if (SEVERITIES.some((severity) => summary.builtIn.totals[severity] > 0))
    return 'Only built-in objects have findings';
  return subjects > 0 ? 'Nothing was found' : 'There is nothing to look at here';
}

function Overview({ summary, params }: { summary: FindingsSummary; params: Params }): VNode {
  const { totals, subjects, failed, pending, uncovered } = summary;
  const figures = {
    Examined: <Count value={subjects - pending} />,
    'Not scanned yet': <Count value={pending} />,
    'Not covered': <Count value={uncovered} tone="warn" />,
    'Failed scans': <Count value={failed} tone="bad" />,
  };
  return (
    <section class="panel padded stack" aria-label="Totals">
      <div class="row spread">
        <div class="verdict">
          <h2 class="headline">{headlineOf(summary)}</h2>
          <div class="row" role="group" aria-label="Filter">
            {SEVERITIES.some((severity) => totals[severity] > 0 || severity === params.severity) && (
              <SeverityChips totals={totals} params={params} />
            )}
            {ONLY.filter(({ name }) => summary[name] > 0 || params[name]).map(({ name, title, tone }) => (
              <button
                key={name}
                class={`chip ${tone}`}
                aria-pressed={Boolean(params[name])}
                onClick={() =>
                  setParams({
                    failed: undefined,
                    uncovered: undefined,
                    cursor: undefined,
                    [name]: params[name] ? undefined : 'true',
                  })
                }
              >
                {title}
              </button>
            ))}
            <BuiltInChip summary={summary} params={params} />
          </div>
        </div>
        <Figures of={figures} />
      </div>
      <SeverityBar totals={totals} />
    </section>
  );
}

function Ranking({ params }: { params: Params }): VNode {
  const { severity, failed, uncovered, cursor } = params;
  const q = params.q?.trim();
  // Whoever types the name of a built-in role wants to see it.
  const scope = { ...scopeOf(params), ...(q && { builtIn: 'true' }) };
  const query = { ...scope, severity, failed, uncovered, q, cursor, limit: '25' };
  const page = useTypedPoll<SubjectPage>('findings/subjects', query, q ? SEARCH_EVERY_MS : undefined);
  const tools = (
    <>
      {page.data && (
        <span class="muted">
          {!page.data.exact && 'At least '}
          {plural(page.data.total, 'result')}
        </span>
      )}
      <input
        type="search"
        class="filter"
        aria-label="Find by name"
        placeholder="Find by part of a name"
        maxLength={200}
        spellcheck={false}
        autocapitalize="off"
        value={params.q ?? ''}
        onInput={(event) => setParams({ q: event.currentTarget.value, cursor: undefined })}
      />
    </>
  );
  return (
    <Panel title="Worst first" tools={tools}>
      <Loaded from={page}>{(subjects) => <Subjects page={subjects} params={params} />}</Loaded>
    </Panel>
  );
}

/** Only a search lists such a subject. */
const isClean = ({ totals, parts }: Publication): boolean =>
  SEVERITIES.every((severity) => totals[severity] === 0) && !parts.some(isUnknown);

function Subjects({ page, params }: { page: SubjectPage; params: Params }): VNode {
  const isFiltered = params.severity || params.failed || params.uncovered || params.q || params.cursor;
  const nothing = page.complete ? 'Nothing to list' : 'Nothing to list so far';
  return (
    <>
      {!page.exact && <p class="old">More may match. Type more of the name, or choose a cluster.</p>}
      {page.items.length === 0 ? (
        <Empty title={isFiltered ? 'Nothing matches' : nothing}>
          {params.q
            ? 'Each word must be part of a kind, a namespace or a name.'
            : 'An object is listed while it has a finding, or its scan has failed, has not ended or could not cover it.'}
        </Empty>
      ) : (
        <Table<Publication>
          rows={page.items}
          keyOf={originKey}
          columns={[
            {
              title: 'Object',
              class: 'name',
              cell: (it) => (
                <Workload of={it} params={params} chosen={{ severity: params.severity }}>
                  <Caveats parts={it.parts} />
                  {isClean(it) && <Badge tone="good">Clean</Badge>}
                </Workload>
              ),
            },
            { title: 'Cluster', class: 'place', cell: (it) => <ClusterLink {...it} /> },
            ...severityColumns(page.items),
          ]}
        />
      )}
      <Pager page={page} />
    </>
  );
}

function Breakdown({ summary, params }: { summary: FindingsSummary; params: Params }): VNode {
  const { clusters, totalClusters, controllers } = summary;
  const hasTenants = useIdentity().tenants.length > 1;
  const narrowed = (to: Params): string => href('findings', { ...params, ...to, cursor: undefined });
  return (
    <div class="stack">
      <Panel title="By controller">
        <ul class="items">
          {controllers.map((it) => (
            <Share key={it.name} of={it}>
              <a href={narrowed({ controller: it.name })}>{it.name}</a>
            </Share>
          ))}
        </ul>
      </Panel>
      <Panel
        title="Worst clusters"
        tools={
          totalClusters > CLUSTERS_SHOWN && (
            <span class="muted">{`${CLUSTERS_SHOWN} of ${count(totalClusters)}`}</span>
          )
        }
      >
        <ul class="items">
          {clusters.map(({ tenant, cluster, complete, ...tally }) => (
            <Share key={`${tenant}/${cluster}`} of={tally}>
              <a href={narrowed({ tenant, cluster })}>
                {hasTenants && <span class="muted">{tenant}/</span>}
                {cluster}
              </a>{' '}
              {!complete && <Badge tone="warn">Incomplete</Badge>}
            </Share>
          ))}
        </ul>
      </Panel>
    </div>
  );
}

function Share({
  of: { totals, failed, uncovered },
  children,
}: {
  of: FindingsTally;
  children: ComponentChildren;
}): VNode {
  const present = SEVERITIES.filter((severity) => totals[severity] > 0).slice(0, 2);
  const words = present.map((severity) => `${count(totals[severity])} ${severity}`);
  if (words.length === 0 && failed > 0) words.push(plural(failed, 'failed scan'));
  if (uncovered > 0) words.push(`${count(uncovered)} not covered`);
  return (
    <li>
      <div class="pair">
        <span class="name">{children}</span>
        <span class="muted">{words.join(', ')}</span>
      </div>
      <SeverityBar totals={totals} />
    </li>
  );
}
