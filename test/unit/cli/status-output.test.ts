import { describe, expect, it } from 'vitest';
import { renderObserved, whyIncomplete } from '../../../worker/cli/commands/status.ts';

const lane = ({ resyncing = false, ...counts }: Record<string, number | boolean> = {}) => ({
  controller: 'note',
  counts: { due: 0, pending: 0, queued: 0, running: 0, delayed: 0, failing: 0, ...counts },
  resyncing,
});
const observed = (fields: object = {}): any => ({
  mode: 'observe',
  health: 'healthy',
  problem: null,
  lanes: [lane()],
  ...fields,
});

describe('the output of status --observed', () => {
  it('gives the all-clear once every key has run, though some will run again later', () => {
    expect(renderObserved(observed({ lanes: [lane({ delayed: 3 })] }), [])).toBe('Nothing would change.\n');
  });

  it.each<[object, string]>([
    [{ lanes: [lane(), lane({ due: 4 })] }, 'Some keys have yet to run'],
    [{ lanes: [lane({ running: 1 })] }, 'Some keys have yet to run'],
    [{ lanes: [lane({ resyncing: true })] }, 'Some keys have yet to run'],
    [{ health: 'syncing' }, "The cluster's health is syncing"],
    [{ health: 'unknown', lanes: null }, "The cluster's health is unknown"],
    [{ health: 'degraded', problem: '1 key is failing' }, '1 key is failing'],
    [{ health: 'unreachable', problem: 'a\u009b2J' }, 'a\\u009b2J'],
    [{ mode: 'paused' }, 'The cluster is paused, so nothing runs'],
  ])('gives none for %j', (fields, reason) => {
    expect(renderObserved(observed(fields), [])).toBe(
      `Nothing so far.\n\nThe list is incomplete: ${reason}\n`,
    );
  });

  it('misses nothing in an active cluster, where no write is withheld', () => {
    expect(whyIncomplete(observed({ mode: 'active', lanes: [lane({ due: 4 })] }))).toBeNull();
  });
});
