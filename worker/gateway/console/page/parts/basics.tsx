// The small components from which every view is built.

import type { ComponentChildren, VNode } from 'preact';
import type { Polled } from '../api.ts';
import { count, relative } from '../format.ts';

/** Shows what was read, or why there is nothing. Data that outlasts an error is marked as old. */
export function Loaded<T>(props: { from: Polled<T>; children: (data: T) => ComponentChildren }): VNode {
  const { data, error, readAt } = props.from;
  if (data === undefined) {
    const title =
      error?.status === 403 ? 'Not allowed' : error?.status === 404 ? 'Not found' : 'Not available';
    return error ? <Empty title={title}>{error.message}</Empty> : <Empty>Loading…</Empty>;
  }
  return (
    <>
      {error?.status && (
        <p class="old">
          Last read <Time at={readAt!} />. {error.message}
        </p>
      )}
      {props.children(data)}
    </>
  );
}

export type Tone = 'good' | 'warn' | 'bad' | 'calm' | 'busy' | 'off';

interface WithChildren {
  children?: ComponentChildren;
}

export function Heading(
  props: WithChildren & { title: ComponentChildren; about?: ComponentChildren },
): VNode {
  return (
    <div class="row spread">
      <div class="heading">
        <h1>{props.title}</h1>
        {props.about && <p>{props.about}</p>}
      </div>
      <div class="row">{props.children}</div>
    </div>
  );
}

export function Panel(props: WithChildren & { title: string; tools?: ComponentChildren }): VNode {
  return (
    <section class="panel" aria-label={props.title}>
      <header class="row spread">
        <h2>{props.title}</h2>
        <div class="row">{props.tools}</div>
      </header>
      {props.children}
    </section>
  );
}

export function Empty({ title, children }: WithChildren & { title?: string }): VNode {
  return (
    <p class="empty">
      <strong>{title}</strong>
      {children}
    </p>
  );
}

export function Notice({ tone, title, children }: WithChildren & { tone: Tone; title?: string }): VNode {
  return (
    <div class={`notice ${tone}`}>
      {title && <strong>{title} </strong>}
      {children}
    </div>
  );
}

export function Badge({ tone, children }: WithChildren & { tone: Tone }): VNode {
  return <span class={`badge ${tone}`}>{children}</span>;
}

/** A count that recedes at zero, and otherwise takes its tone. */
export function Count({ value, tone }: { value: number | null | undefined; tone?: Tone }): VNode {
  if (!value) return <span class="muted">{value === 0 ? '0' : '–'}</span>;
  return <span class={tone && `toned ${tone}`}>{count(value)}</span>;
}

/** A longer part would not fit a phone's line. */
const LONGEST_UNBROKEN = 28;

/** A name that wraps after its slashes, and not within a part. */
export function Name({ children }: { children: string }): VNode {
  return (
    <>
      {children.split(/(?<=\/)/).flatMap((part, place) => [
        <span key={place} class={part.length > LONGEST_UNBROKEN ? undefined : 'unbroken'}>
          {part}
        </span>,
        <wbr key={`after ${place}`} />,
      ])}
    </>
  );
}

export function Time({ at }: { at: string | number }): VNode {
  const time = new Date(at);
  return (
    <time dateTime={time.toISOString()} title={time.toLocaleString()}>
      {relative(time)}
    </time>
  );
}

/** Terms and their values. Those without a value are left out. */
export function Facts(props: { of: Record<string, ComponentChildren> }): VNode {
  const known = Object.entries(props.of).filter(([, value]) => value || value === 0);
  return (
    <dl class="facts">
      {known.flatMap(([term, value]) => [<dt key={term}>{term}</dt>, <dd key={`${term} value`}>{value}</dd>])}
    </dl>
  );
}

/** The headline numbers of a view, each under its term. */
export function Figures(props: { of: Record<string, VNode> }): VNode {
  return (
    <dl class="figures">
      {Object.entries(props.of).map(([term, figure]) => (
        <div key={term}>
          <dt>{term}</dt>
          <dd>{figure}</dd>
        </div>
      ))}
    </dl>
  );
}
