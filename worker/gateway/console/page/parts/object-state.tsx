// The words and colours for an object's state.

import type { VNode } from 'preact';
import type { ObjectReport } from '../../../api/schemas/objects.ts';
import { Badge, type Tone } from './basics.tsx';

export const OBJECT_STATES: Record<NonNullable<ObjectReport['state']>, { label: string; tone: Tone }> = {
  failing: { label: 'Failing', tone: 'bad' },
  'not-ready': { label: 'Not ready', tone: 'warn' },
  progressing: { label: 'In progress', tone: 'busy' },
  waiting: { label: 'Waiting', tone: 'calm' },
  ready: { label: 'Ready', tone: 'good' },
};

export function ObjectBadge({ state }: Pick<ObjectReport, 'state'>): VNode | null {
  return state && <Badge tone={OBJECT_STATES[state].tone}>{OBJECT_STATES[state].label}</Badge>;
}

/** A reason and its message, as a condition or an Event has them. */
export function Reason({ reason, message }: Record<'reason' | 'message', string | null>): VNode {
  return (
    <span class="message">
      {reason && <b>{message ? `${reason}: ` : reason}</b>}
      <bdi>{message}</bdi>
    </span>
  );
}
