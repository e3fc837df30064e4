// What the three views of findings share.

import type { ComponentChildren, VNode } from 'preact';
import { useState } from 'preact/hooks';
import { SEVERITIES, type Severity, type Totals } from '../../../../sdk/severity.ts';
import type { FindingsSummary, Publication } from '../../../api/schemas/findings.ts';
import { type InCluster, usePoll } from '../api.ts';
import { count, objectName } from '../format.ts';
import { href, type Params, setParams, withQuery } from '../route.ts';
import { Badge, Count, Name, Notice, type Tone } from './basics.tsx';
import { ClusterLink } from './links.tsx';
import { ClusterPicker, Picker } from './pickers.tsx';
import type { Column } from './table.tsx';

const GAPS_SHOWN = 3;
const CHOICES_EVERY_MS = 30_000;
const TONES: Record<Severity, Tone> = {
  critical: 'bad',
  high: 'warn',
  medium: 'calm',
  low: 'busy',
  unknown: 'off',
};

type FindingOrigin = Pick<Publication, 'tenant' | 'cluster' | 'key' | 'subject' | 'revisionOf' | 'builtIn'>;

const titleOf = (severity: Severity): string => severity[0]!.toUpperCase() + severity.slice(1);

const FILTERS = [
  'tenant',
  'cluster',
  'controller',
  'namespace',
  'builtIn',
  'severity',
  'failed',
  'uncovered',
  'q',
];

/** What the user has chosen, which goes with them from one view to the next. */
export const filtersOf = (params: Params): Params =>
  Object.fromEntries(FILTERS.map((name) => [name, params[name]]));

/** A subject's address needs some of those names for itself, so it has the filters in `from`. */
export const filtersIn = ({ from }: Params): Params =>
  filtersOf(Object.fromEntries(new URLSearchParams(from)));

/** The filters that every route about findings takes. */
export function scopeOf({ tenant, cluster, controller, namespace, builtIn }: Params): Params {
  return { tenant, cluster, controller, namespace, builtIn: builtIn ?? 'false' };
}

export const originKey = ({ tenant, cluster, key }: FindingOrigin): string =>
  JSON.stringify([tenant, cluster, key]);

/** The object by which people know a subject. */
export function workloadOf({ subject, revisionOf }: FindingOrigin): Publication['subject'] {
  return revisionOf ? { ...subject, kind: revisionOf.kind, name: revisionOf.name } : subject;
}

export function revisionName({ subject, revisionOf }: FindingOrigin): string {
  return `revision ${revisionOf?.number ?? subject.name}`;
}

/** Names an object in an address. */
export function objectParams({ tenant, cluster }: InCluster, object: Publication['subject']): Params {
  return { tenant, cluster, ...object, namespace: object.namespace ?? undefined };
}

/** Whether a part may have findings that it does not show. */
export const isUnknown = ({ error, uncovered, pending }: Publication['parts'][number]): boolean =>
  Boolean(error ?? uncovered ?? pending);

export function SeverityBadge({ severity }: { severity: Severity }): VNode {
  return <Badge tone={TONES[severity]}>{titleOf(severity)}</Badge>;
}

/** A column for each severity. `unknown` has one only if a row needs it. What was not examined shows no zeros. */
export function severityColumns<Row extends Pick<Publication, 'totals' | 'parts'>>(
  rows: readonly Row[],
): Column<Row>[] {
  const isShown = (severity: Severity): boolean =>
    severity !== 'unknown' || rows.some(({ totals }) => totals.unknown > 0);
  return SEVERITIES.filter(isShown).map((severity, place) => ({
    title: titleOf(severity),
    class: 'number severity',
    cell: ({ totals, parts }) => (
      <Count
        value={totals[severity] || (parts.some(isUnknown) ? null : 0)}
        tone={place < 2 ? TONES[severity] : undefined}
      />
    ),
  }));
}

/** The totals. Each is a filter for that severity and worse. */
export function SeverityChips({ totals, params }: { totals: Totals; params: Params }): VNode {
  const chosen = SEVERITIES.findIndex((severity) => severity === params.severity);
  return (
    <>
      {SEVERITIES.map(
        (severity, place) =>
          (severity !== 'unknown' || totals.unknown > 0 || place === chosen) && (
            <button
              key={severity}
              class={`chip dot ${TONES[severity]}`}
              title={place === 0 ? 'Show only critical' : `Show only ${severity} and worse`}
              aria-pressed={place <= chosen}
              onClick={() =>
                setParams({ severity: place === chosen ? undefined : severity, cursor: undefined })
              }
            >
              <b>{count(totals[severity])}</b> {severity}
            </button>
          ),
      )}
    </>
  );
}

/** The shares of the severities. The numbers stand beside it, so a screen reader needs none of it. */
export function SeverityBar({ totals }: { totals: Totals }): VNode {
  return (
    <div class="shares" aria-hidden="true">
      {SEVERITIES.filter((severity) => totals[severity] > 0).map((severity) => (
        <span key={severity} class={TONES[severity]} style={{ flexGrow: totals[severity] }} />
      ))}
    </div>
  );
}

/** A row's workload, which leads to its findings with `chosen` as their filter. */
export function Workload(props: {
  of: FindingOrigin;
  params: Params;
  chosen: Params;
  children?: ComponentChildren;
}): VNode {
  const { of, params, chosen } = props;
  const workload = workloadOf(of);
  const from = withQuery('', filtersOf(params)).slice(1);
  const facts = [workload.kind, of.revisionOf && revisionName(of), of.key.controller];
  return (
    <>
      <a href={href('subject', { ...objectParams(of, workload), ...chosen, from })}>
        <Name>{objectName(workload)}</Name>
      </a>{' '}
      {of.builtIn && <Badge tone="off">Built in</Badge>} {props.children}
      <small>{facts.filter(Boolean).join(' · ')}</small>
    </>
  );
}

export function BackLink({ filters }: { filters: Params }): VNode {
  return (
    <a class="back" href={href('findings', filters)}>
      <span aria-hidden="true">← </span>All findings
    </a>
  );
}

/** Kubernetes' own roles fail many checks that nobody can mend, so they are left out until this is pressed. */
export function BuiltInChip({ summary, params }: { summary: FindingsSummary; params: Params }): VNode | null {
  const isShown = params.builtIn === 'true';
  if (summary.builtIn.subjects === 0 && !isShown) return null;
  return (
    <button
      class="chip off"
      title="The roles and bindings that come with Kubernetes, unless someone has changed them"
      aria-pressed={isShown}
      onClick={() => setParams({ builtIn: isShown ? undefined : 'true', cursor: undefined })}
    >
      Include built-in objects
    </button>
  );
}

/** Badges for the parts whose scan failed, is pending, covered nothing or was cut, so that their totals may be too low. */
export function Caveats({ parts }: Pick<Publication, 'parts'>): VNode {
  return (
    <span class="badges">
      {parts.some(({ error }) => error) && <Badge tone="bad">Scan failed</Badge>}
      {parts.some(({ pending }) => pending) && <Badge tone="busy">Not scanned yet</Badge>}
      {parts.some(({ uncovered }) => uncovered) && <Badge tone="warn">Not covered</Badge>}
      {parts.some(({ cut }) => cut) && <Badge tone="off">List cut</Badge>}
    </span>
  );
}

/** Its column's title is hidden on a narrow screen, so it then says what it is. */
export function Container({ name }: { name: string | null }): VNode {
  return name === null ? (
    <span class="muted">The whole object</span>
  ) : (
    <span class="container-name">{name}</span>
  );
}

/** What a finding says, and what to do about it. */
export function Detail({ detail, remedy }: Record<'detail' | 'remedy', string>): VNode {
  return (
    <>
      <span class="message">{detail}</span>
      {remedy && (
        <span class="message remedy">
          <b>Remedy</b> {remedy}
        </span>
      )}
    </>
  );
}

export function Incomplete({ gaps }: Pick<FindingsSummary, 'gaps'>): VNode | null {
  if (gaps.length === 0) return null;
  return (
    <Notice tone="warn" title="This view is incomplete.">
      Findings may be missing or old.
      <ul>
        {gaps.slice(0, GAPS_SHOWN).map((gap) => (
          <li key={`${gap.tenant}/${gap.cluster}/${gap.controller}`} class="clamped" title={gap.reason}>
            <ClusterLink {...gap} /> <span class="muted">{gap.controller}</span> {gap.reason}
          </li>
        ))}
        {gaps.length > GAPS_SHOWN && <li class="muted">There are more.</li>}
      </ul>
    </Notice>
  );
}

export function ScopePickers({ params }: { params: Params }): VNode {
  const controllers =
    usePoll<FindingsSummary>('findings', { limit: '0' }, CHOICES_EVERY_MS).data?.controllers ?? [];
  return (
    <>
      <ClusterPicker params={params} />
      <Picker
        label="Controller"
        all="All controllers"
        value={params.controller ?? ''}
        choices={controllers.map(({ name }) => name)}
        onPick={(controller) => setParams({ controller, cursor: undefined })}
      />
      <input
        type="search"
        class="short"
        aria-label="Namespace"
        placeholder="All namespaces"
        spellcheck={false}
        autocapitalize="off"
        defaultValue={params.namespace ?? ''}
        onChange={(event) => setParams({ namespace: event.currentTarget.value.trim(), cursor: undefined })}
        onInput={(event) =>
          event.currentTarget.value || setParams({ namespace: undefined, cursor: undefined })
        }
      />
    </>
  );
}

/** Leads to where an id occurs, within the filters that are chosen. */
export function IdLookUp({ params }: { params: Params }): VNode {
  const [id, setId] = useState(params.id ?? '');
  function submit(event: Event): void {
    event.preventDefault();
    location.hash = href('occurrences', { ...filtersOf(params), id: id.trim() });
  }
  return (
    <form class="row id-look-up" role="search" onSubmit={submit}>
      <input
        aria-label="CVE or check"
        placeholder="CVE or check ID"
        required
        maxLength={128}
        spellcheck={false}
        autocapitalize="off"
        value={id}
        onInput={(event) => setId(event.currentTarget.value)}
      />
      <button class="primary">Find where</button>
    </form>
  );
}
