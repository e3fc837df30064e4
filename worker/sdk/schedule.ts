// Cron expressions and intervals, for a controller's own schedules and for those that its users write in a spec.
import { createRequire } from 'node:module';
import type { CronExpression, CronExpressionParser } from 'cron-parser';
import { messageOf } from '../../infra/telemetry/message.ts';
import { TerminalError } from './errors.ts';
import { parseDuration, quote } from './parsers.ts';

const SHORTEST_INTERVAL_MS = 1000;

/** The times that a cron expression or an interval names. */
export interface Schedule {
  /** The first time after `after`. */
  next(after: Date): Date;
  /** The last time after `after` and no later than `until`, if there is one. It does not visit those in between. */
  latest(after: Date, until: Date): Date | undefined;
}

/**
 * Reads five cron fields, six with seconds first, a name such as `@daily`, or an interval such as `@every 1h30m`.
 * Throws a `TerminalError` with the reason `InvalidSchedule`, so that a wrong schedule in a spec shows in its status.
 */
export function parseSchedule(text: string, timeZone = 'UTC'): Schedule {
  try {
    const zone = new Intl.DateTimeFormat('en', { timeZone }).resolvedOptions().timeZone;
    // The library loses its way in the one zone whose clocks change by half an hour.
    if (zone === 'Australia/Lord_Howe') throw new Error(`the time zone ${zone} is not supported`);
    const [, interval] = /^@every\s(.*)/s.exec(text.trim()) ?? [];
    return interval === undefined ? cronSchedule(text.trim(), timeZone) : intervalSchedule(interval);
  } catch (error) {
    throw new TerminalError(`The schedule ${quote(String(text))} is invalid: ${messageOf(error)}`, {
      reason: 'InvalidSchedule',
    });
  }
}

/** An interval counts from 1970, so that every process finds the same times. */
function intervalSchedule(text: string): Schedule {
  const ms = parseDuration(text) ?? 0;
  if (ms < SHORTEST_INTERVAL_MS) throw new Error('@every takes a duration of at least 1s, such as 1h30m');
  const floor = (time: Date): number => Math.floor(time.getTime() / ms) * ms;
  return {
    next: (after) => new Date(floor(after) + ms),
    latest: (after, until) => (floor(until) > after.getTime() ? new Date(floor(until)) : undefined),
  };
}

function cronSchedule(text: string, tz: string): Schedule {
  // The library would fill in missing fields with `*`.
  if (!/^@\w+$/.test(text) && ![5, 6].includes(text.split(/\s+/).length)) {
    throw new Error('it needs five fields: minute, hour, day of the month, month and day of the week');
  }
  // It is loaded here, so that it adds nothing to the start of a process that has no schedule.
  const library = createRequire(import.meta.url)('cron-parser') as {
    CronExpressionParser: typeof CronExpressionParser;
  };
  // Without a seed, `H` would be another time in each process.
  const from = (currentDate: Date): CronExpression =>
    library.CronExpressionParser.parse(text, { currentDate, tz, hashSeed: text });
  const next = (after: Date): Date => from(after).next().toDate();
  // This throws for a day that never comes.
  next(new Date());
  return {
    next,
    latest(after, until) {
      let found = next(after);
      if (!(found <= until)) return undefined;
      // Around a change of the clocks the two directions can disagree, so the last steps are taken forwards.
      const earlier = from(until).take(-2).at(-1)?.toDate();
      for (let time = next(earlier && earlier > found ? earlier : found); time <= until; time = next(time)) {
        found = time;
      }
      return found;
    },
  };
}
