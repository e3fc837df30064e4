// One object: its state, its timeline, its conditions and the keys that work for it.

import type { ComponentChildren, VNode } from 'preact';
import { SEVERITIES } from '../../../../sdk/severity.ts';
import type { Cluster } from '../../../api/schemas/clusters.ts';
import type { SubjectPage, SubjectReport } from '../../../api/schemas/findings.ts';
import type { KeyReport } from '../../../api/schemas/keys.ts';
import type { ObjectReport, TimelineEntry } from '../../../api/schemas/objects.ts';
import { clusterPath, type Polled, usePoll } from '../api.ts';
import { count, objectName, plural } from '../format.ts';
import { RequeueButton } from '../parts/actions.tsx';
import { Badge, Empty, Heading, Loaded, Name, Notice, Panel, Time, type Tone } from '../parts/basics.tsx';
import { StateBadges, statesOf } from '../parts/cluster-state.tsx';
import { Caveats } from '../parts/findings.tsx';
import { ClusterLink, keyHref, type Named, namingParams, ObjectLink } from '../parts/links.tsx';
import { OBJECT_STATES, ObjectBadge, Reason } from '../parts/object-state.tsx';
import { Timeline, toneOf } from '../parts/timeline.tsx';
import { href, type Params, route, setParams, type View } from '../route.ts';
import { useIdentity } from '../session.ts';
import { search } from './search.tsx';

const FINDINGS_EVERY_MS = 10_000;

export const object: View = { path: 'object', title: 'Object', Page };

function Page({ params }: { params: Params }): VNode {
  const { tenant, cluster, kind, controller, namespace, name } = params;
  if (!tenant || !cluster || !name || !(kind ?? controller)) return <search.Page params={params} />;
  const of = { tenant, cluster, kind, controller, namespace, name };
  return kind ? <OfObject of={of} /> : <OfKey of={of} />;
}

function OfObject({ of }: { of: Named }): VNode {
  const { kind, namespace, name } = namingParams(of);
  return (
    <Found of={of} reading={usePoll<ObjectReport>(`${clusterPath(of)}/object`, { kind, namespace, name })}>
      {(report) => <Report of={of} report={report} />}
    </Found>
  );
}

/** Shows the object that the key works for. A key without one is shown as if it were its own. */
function OfKey({ of }: { of: Named }): VNode {
  const { controller, namespace, name } = namingParams(of);
  return (
    <Found of={of} reading={usePoll<KeyReport>(`${clusterPath(of)}/key`, { controller, namespace, name })}>
      {(key) =>
        key.object ? <OfObject of={{ ...of, ...key.object }} /> : <Report of={of} report={reportOf(key)} />
      }
    </Found>
  );
}

type Shown = Omit<ObjectReport, 'kind'>;

function reportOf(key: KeyReport): Shown {
  return {
    ...key,
    state: key.failure && 'failing',
    reason: null,
    message: key.failure?.error ?? null,
    unknown: null,
    conditions: [],
    owners: [],
    keys: [key],
    moreKeys: 0,
    timeline: key.runs.map((run) => ({ type: 'run', at: run.startedAt, key, run })),
    moreRuns: 0,
  };
}

function Found<T>({
  of,
  reading,
  children,
}: {
  of: Named;
  reading: Polled<T>;
  children: (data: T) => ComponentChildren;
}): VNode {
  if (reading.error?.status === 404) return <NoSuchObject of={of} why={reading.error.message} />;
  return <Loaded from={reading}>{children}</Loaded>;
}

function NoSuchObject({ of, why }: { of: Named; why: string }): VNode {
  return (
    <div class="panel">
      <Empty title="No such object">
        <span class="message">{why}</span>
        <a href={href('search', { q: of.name })}>Search for {of.name}</a>
      </Empty>
    </div>
  );
}

function Report({ of, report }: { of: Named; report: Shown }): VNode {
  const { exists, state, keys, timeline, owners } = report;
  const cluster = usePoll<Cluster>(clusterPath(of)).data;
  const hasFindings = useIdentity().findings;
  if (exists === false && timeline.length === 0 && !state)
    return <NoSuchObject of={of} why={`${of.cluster} has no ${of.kind ?? 'object'} ${objectName(of)}.`} />;
  return (
    <>
      <Heading
        title={
          <>
            <span class="muted">{of.kind ?? of.controller}</span> <Name>{objectName(of)}</Name>{' '}
            <span class="badges">
              <ObjectBadge state={state} />
              {exists === false && <Badge tone="off">Does not exist</Badge>}
            </span>
          </>
        }
        about={
          <>
            In <ClusterLink {...of} />{' '}
            {cluster && statesOf(cluster)[0] !== 'healthy' && <StateBadges of={cluster} />}
            {owners.map((owner) => (
              <span key={keyHref({ ...of, ...owner })}>
                {' '}
                · Owned by <ObjectLink of={{ ...of, ...owner }} />
              </span>
            ))}
          </>
        }
      >
        {keys.length > 0 && <RequeueButton what={namingParams(of)} class="primary" />}
      </Heading>
      {state && state !== 'ready' && (report.reason || report.message) && (
        <Notice tone={OBJECT_STATES[state].tone}>
          <Reason {...report} />
        </Notice>
      )}
      {report.unknown && (
        <Notice tone="off" title="Its state is not known.">
          {report.unknown}
        </Notice>
      )}
      <div class="split">
        <History of={of} report={report} />
        <div class="stack">
          <Conditions {...report} />
          {hasFindings && of.kind && <Findings of={of} />}
          <Keys {...report} />
        </div>
      </div>
    </>
  );
}

/** A run that a person asked for is shown whatever it did, since they are waiting for it. */
const isQuiet = (entry: TimelineEntry): boolean =>
  entry.type === 'run' &&
  entry.run.error === null &&
  entry.run.writes.length === 0 &&
  !entry.run.trigger.startsWith('requeued by ');

function History({ of, report: { timeline, keys, moreRuns } }: { of: Named; report: Shown }): VNode {
  const telling = timeline.filter((entry) => !isQuiet(entry));
  const quiet = telling.length > 0 ? timeline.length - telling.length : 0;
  const showsAll = Boolean(route.value.params.all);
  const toggle = quiet > 0 && (
    <button
      class="chip busy"
      aria-pressed={showsAll}
      onClick={() => setParams({ all: showsAll ? undefined : 'yes' })}
    >
      Show {plural(quiet, 'run')} that wrote nothing
    </button>
  );
  return (
    <Panel title="Timeline" tools={toggle}>
      {timeline.length > 0 ? (
        <Timeline of={of} entries={showsAll || quiet === 0 ? timeline : telling} />
      ) : (
        <Empty title="Nothing is on record">
          {keys.length > 0
            ? 'It has not run yet, or newer runs have pushed its history out.'
            : 'No controller works for this object, and no run on record has written it.'}
        </Empty>
      )}
      {moreRuns > 0 && <footer class="muted">Left out: {plural(moreRuns, 'more run')}</footer>}
    </Panel>
  );
}

/** It searches first, since the route for one subject answers 404 for the many objects that have no findings. */
function Findings({ of }: { of: Named }): VNode | null {
  const { tenant, cluster, kind, namespace, name } = namingParams(of);
  const q = `${kind} ${namespace ?? ''}/${name}`.slice(0, 200);
  const page = usePoll<SubjectPage>(
    'findings/subjects',
    { tenant, cluster, namespace, q },
    FINDINGS_EVERY_MS,
  );
  const isPublished = page.data?.items.some(({ subject, revisionOf }) =>
    [subject, revisionOf].some((it) => it?.kind === kind && it?.name === name),
  );
  return isPublished ? <FindingTotals of={of} /> : null;
}

/** As on the page that it leads to, a finding counts once for all the revisions that have it. */
function FindingTotals({ of }: { of: Named }): VNode | null {
  const { kind, namespace, name } = namingParams(of);
  const query = { kind, namespace, name, limit: '1' };
  const report = usePoll<SubjectReport>(`${clusterPath(of)}/findings`, query, FINDINGS_EVERY_MS).data;
  if (!report) return null;
  const words = SEVERITIES.filter((severity) => report.totals[severity] > 0).map(
    (severity) => `${count(report.totals[severity])} ${severity}`,
  );
  const tools = (
    <>
      <Caveats parts={report.publications.flatMap(({ parts }) => parts)} />
      <a href={href('subject', namingParams(of))}>{words.join(', ') || 'See the scan'}</a>
    </>
  );
  return <Panel title="Findings" tools={tools} />;
}

function Conditions({ conditions }: Shown): VNode | null {
  if (conditions.length === 0) return null;
  return (
    <Panel title="Conditions">
      <ul class="items">
        {conditions.map((condition) => (
          <li key={condition.type}>
            <div class="row spread">
              <Badge tone={toneOf(condition)}>{`${condition.type}=${condition.status}`}</Badge>
              <small>{condition.since && <Time at={condition.since} />}</small>
            </div>
            <Reason {...condition} />
          </li>
        ))}
      </ul>
    </Panel>
  );
}

const KEY_STATES: Record<KeyReport['state'], [Tone, string]> = {
  idle: ['off', 'Idle'],
  pending: ['calm', 'Waiting'],
  queued: ['calm', 'Waiting'],
  running: ['busy', 'Running'],
  delayed: ['off', 'Scheduled'],
};

function Keys({ keys, moreKeys }: Shown): VNode | null {
  if (keys.length === 0) return null;
  return (
    <Panel title="Controllers">
      <ul class="items">
        {keys.map(({ controller, state, nextRunAt, failure, ...key }) => (
          <li key={`${controller} ${objectName(key)}`}>
            <div class="pair">
              <span>
                <b>
                  <Name>{controller}</Name>
                </b>{' '}
                <span class="muted">
                  <Name>{objectName(key)}</Name>
                </span>
              </span>
              <span>
                <Badge tone={KEY_STATES[state][0]}>{KEY_STATES[state][1]}</Badge>
              </span>
            </div>
            {nextRunAt && (
              <small>
                Next run <Time at={nextRunAt} />
              </small>
            )}
            {failure && (
              <>
                <code class="message">{failure.error}</code>
                <small>
                  {plural(failure.failures, 'failure')} in a row.{' '}
                  {state === 'idle' && 'It rests until it changes or is requeued.'}
                </small>
              </>
            )}
          </li>
        ))}
        {moreKeys > 0 && <li class="muted">and {count(moreKeys)} more</li>}
      </ul>
    </Panel>
  );
}
