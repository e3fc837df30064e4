// What happened to an object, newest first: its conditions' transitions, its Events, and runs with their writes.

import type { ComponentChildren, VNode } from 'preact';
import type { Run } from '../../../api/schemas/keys.ts';
import type { TimelineEntry } from '../../../api/schemas/objects.ts';
import type { InCluster } from '../api.ts';
import { clock, count, duration, objectName } from '../format.ts';
import { href } from '../route.ts';
import { Badge, Name, Time, type Tone } from './basics.tsx';
import { keyHref, type Named, ObjectLink } from './links.tsx';
import { Reason } from './object-state.tsx';

export function Writes({
  tenant,
  cluster,
  writes,
  moreWrites,
}: InCluster & Pick<Run, 'writes' | 'moreWrites'>): VNode {
  return (
    <ul class="writes">
      {writes.map((write, index) => (
        <li key={index}>
          <span class={write.action === 'delete' ? 'tag toned bad' : 'tag'}>{write.action}</span>{' '}
          {write.cluster ? (
            // A write names another cluster without its tenant, which a search can do without.
            <a href={href('search', { q: objectName(write), kind: write.kind, cluster: write.cluster })}>
              {write.kind} <Name>{objectName(write)}</Name> in <Name>{write.cluster}</Name>
            </a>
          ) : (
            <ObjectLink of={{ ...write, tenant, cluster }} />
          )}
          {write.fields.length > 0 && <small>{write.fields.join(', ')}</small>}
          {write.request && <small>{write.request}</small>}
        </li>
      ))}
      {moreWrites > 0 && <li class="muted">and {count(moreWrites)} more</li>}
    </ul>
  );
}

/** `Ready=True` is good and `Stalled=True` is bad. Of other types nothing is known. */
export function toneOf({ type, status }: Record<'type' | 'status', string>): Tone {
  if (/(^|\/)Ready$/.test(type)) return status === 'True' ? 'good' : 'warn';
  if (status !== 'True') return 'off';
  return type.endsWith('Stalled') ? 'bad' : 'busy';
}

export function Timeline({ of, entries }: { of: Named; entries: TimelineEntry[] }): VNode {
  return (
    <ol class="timeline">
      {entries.map((entry) => {
        const key = JSON.stringify(entry);
        if (entry.type === 'run') return <RunEntry key={key} of={of} entry={entry} />;
        if (entry.type === 'condition') {
          const { condition } = entry;
          return (
            <Entry key={key} at={entry.at} tone={toneOf(condition)}>
              <div>
                Condition <Badge tone={toneOf(condition)}>{`${condition.type}=${condition.status}`}</Badge>
              </div>
              <Reason {...condition} />
            </Entry>
          );
        }
        const { event } = entry;
        const tone = event.type === 'Warning' ? 'warn' : 'off';
        const regarding = { ...of, ...event.regarding };
        return (
          <Entry key={key} at={entry.at} tone={tone}>
            <div>
              Event <Badge tone={tone}>{event.type}</Badge>{' '}
              {event.observed && <Badge tone="calm">Not sent</Badge>}{' '}
              {keyHref(regarding) !== keyHref(of) && <ObjectLink of={regarding} />}
            </div>
            <Reason {...event} />
          </Entry>
        );
      })}
    </ol>
  );
}

function Entry({ at, tone, children }: { at: string; tone: Tone; children: ComponentChildren }): VNode {
  return (
    <li class={tone}>
      <div class="when">
        <Time at={at} />
        <small>{clock(Date.parse(at))}</small>
      </div>
      <div class="what">{children}</div>
    </li>
  );
}

function RunEntry({
  of,
  entry: { at, key, run },
}: {
  of: Named;
  entry: TimelineEntry & { type: 'run' };
}): VNode {
  const { tenant, cluster } = of;
  const named = run.cause.object ?? run.cause.key;
  const cause = named && keyHref({ tenant, cluster, ...named });
  // An Event has an entry of its own, with its text.
  const writes = run.writes.filter(({ action }) => action !== 'event');
  const tone = run.error !== null ? 'bad' : writes.length > 0 ? 'good' : 'off';
  return (
    <Entry at={at} tone={tone}>
      <div>
        <b>
          <Name>{key.controller}</Name>
        </b>{' '}
        ran
        {objectName(key) !== objectName(of) && (
          <>
            {' '}
            for <Name>{objectName(key)}</Name>
          </>
        )}
        {run.repeats > 0 && ` ${count(run.repeats + 1)} times`}:{' '}
        {cause && cause !== keyHref(of) ? <a href={cause}>{run.trigger}</a> : run.trigger}{' '}
        {run.result !== 'success' && <Badge tone={run.error === null ? 'off' : 'bad'}>{run.result}</Badge>}{' '}
        {run.observed && writes.length > 0 && <Badge tone="calm">Not sent</Badge>}
      </div>
      {run.error && <code class="message">{run.error}</code>}
      {writes.length > 0 && <Writes {...of} writes={writes} moreWrites={run.moreWrites} />}
      <small>
        {run.writes.length === 0 && 'Wrote nothing · '}
        {duration(run.durationMs)} on {run.worker} · waited {duration(run.waitedMs)}
      </small>
    </Entry>
  );
}
