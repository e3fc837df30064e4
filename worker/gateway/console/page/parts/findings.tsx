// What the three views of findings share.

import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { SEVERITIES, type Severity, type Totals } from '../../../../sdk/severity.ts';
import type { FindingsSummary, Publication } from '../../../api/schemas/findings.ts';
import { usePoll } from '../api.ts';
import { count, objectName } from '../format.ts';
import { href, type Params, setParams } from '../route.ts';
import { Badge, Count, Notice, type Tone } from './basics.tsx';
import { ClusterLink, keyHref } from './links.tsx';
import { Picker, splitCluster, useClusterChoices } from './pickers.tsx';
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

type FindingOrigin = Pick<Publication, 'tenant' | 'cluster' | 'key' | 'subject'>;

const titleOf = (severity: Severity): string => severity[0]!.toUpperCase() + severity.slice(1);

export const scopeOf = ({ tenant, cluster, controller }: Params): Params => ({ tenant, cluster, controller });

export const originKey = ({ tenant, cluster, key }: FindingOrigin): string =>
  keyHref({ tenant, cluster, ...key });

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
    class: 'number',
    cell: ({ totals, parts }) => (
      <Count
        value={
          totals[severity] ||
          (parts.some(({ error, uncovered, pending }) => error ?? uncovered ?? pending) ? null : 0)
        }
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

export function SubjectLink({ of, search }: { of: FindingOrigin; search?: string }): VNode {
  const { tenant, cluster, subject } = of;
  const named = { ...subject, namespace: subject.namespace ?? undefined };
  return <a href={href('subject', { tenant, cluster, ...named, search })}>{objectName(subject)}</a>;
}

export function WhyLink({ of }: { of: FindingOrigin }): VNode {
  return (
    <a href={originKey(of)} title="Why did this run?">
      Runs
    </a>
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

/** What a finding says, and what to do about it. */
export function Detail({ detail, remedy }: Record<'detail' | 'remedy', string>): VNode {
  return (
    <>
      <span class="message">{detail}</span>
      {remedy && <small class="message">{remedy}</small>}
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
  const controllers = usePoll<FindingsSummary>('findings', {}, CHOICES_EVERY_MS).data?.controllers ?? [];
  return (
    <>
      <Picker
        label="Cluster"
        all="All clusters"
        value={[params.tenant, params.cluster].filter(Boolean).join('/')}
        choices={useClusterChoices()}
        onPick={(choice) => setParams({ ...splitCluster(choice), cursor: undefined })}
      />
      <Picker
        label="Controller"
        all="All controllers"
        value={params.controller ?? ''}
        choices={controllers.map(({ name }) => name)}
        onPick={(controller) => setParams({ controller, cursor: undefined })}
      />
    </>
  );
}

/** Leads to where an id occurs, in the clusters that are chosen. */
export function IdLookUp({ params }: { params: Params }): VNode {
  const [id, setId] = useState(params.id ?? '');
  function submit(event: Event): void {
    event.preventDefault();
    location.hash = href('occurrences', { tenant: params.tenant, cluster: params.cluster, id: id.trim() });
  }
  return (
    <form class="row" role="search" onSubmit={submit}>
      <input
        aria-label="CVE or check"
        aria-keyshortcuts="/"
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
