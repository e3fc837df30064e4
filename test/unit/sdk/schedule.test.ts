import { parseSchedule } from 'longshore';
import { expect, test } from 'vitest';

const BERLIN = 'Europe/Berlin';

test.each([
  ['0 3 * * *', undefined, '2026-01-01T03:00Z', ['2026-01-02T03:00Z', '2026-01-03T03:00Z']],
  ['@monthly', 'Asia/Kolkata', '2026-01-15T00:00Z', ['2026-01-31T18:30Z', '2026-02-28T18:30Z']],
  ['0 0 13 * FRI', undefined, '2026-01-08T00:00Z', ['2026-01-09T00:00Z', '2026-01-13T00:00Z']],
  ['*/20 * * * * *', undefined, '2026-01-01T00:00:00.5Z', ['2026-01-01T00:00:20Z', '2026-01-01T00:00:40Z']],
  [' @every 1h30m\r\n', BERLIN, '2026-01-01T00:10Z', ['2026-01-01T01:30Z', '2026-01-01T03:00Z']],
  // 02:30 is skipped in March, and comes twice in October.
  [
    '30 2 * * *',
    BERLIN,
    '2026-03-28T00:00Z',
    ['2026-03-28T01:30Z', '2026-03-29T01:30Z', '2026-03-30T00:30Z'],
  ],
  [
    '30 2 * * *',
    BERLIN,
    '2026-10-24T00:00Z',
    ['2026-10-24T00:30Z', '2026-10-25T00:30Z', '2026-10-26T01:30Z'],
  ],
  [
    '30 * * * *',
    BERLIN,
    '2026-10-25T00:00Z',
    ['2026-10-25T00:30Z', '2026-10-25T01:30Z', '2026-10-25T02:30Z'],
  ],
])('%j in %s after %s', (text, zone, start, texts) => {
  const schedule = parseSchedule(text, zone);
  const times = [start, ...texts].map((time) => new Date(time));
  const longAgo = new Date('2020-01-01');
  for (let i = 1; i < times.length; i++) {
    const [before, time] = [times[i - 1], times[i]];
    const justBefore = new Date(time.getTime() - 1);
    expect(schedule.next(before)).toEqual(time);
    expect(schedule.latest(before, justBefore)).toBeUndefined();
    expect(schedule.latest(longAgo, time)).toEqual(time);
    if (i > 1) expect(schedule.latest(longAgo, justBefore)).toEqual(before);
  }
});

test('H is the same time in every process', () => {
  const times = Array.from({ length: 5 }, () => parseSchedule('H H * * *').next(new Date(0)).getTime());
  expect(new Set(times).size).toBe(1);
});

test.each([
  ['', undefined, 'five fields'],
  ['3 * * *', undefined, 'five fields'],
  ['61 * * * *', undefined, '61'],
  ['0 0 30 2 *', undefined, 'is invalid'],
  ['0 0 31 2,4 *', undefined, 'is invalid'],
  ['@nightly', undefined, 'is invalid'],
  ['@every 5', undefined, 'at least 1s'],
  ['@every 10ms', undefined, 'at least 1s'],
  ['@daily', 'Europe/Atlantis', 'Europe/Atlantis'],
  ['@daily', 'Australia/LHI', 'Australia/Lord_Howe is not supported'],
])('refuses %j in %s', (text, zone, message) => {
  expect(() => parseSchedule(text, zone)).toThrow(message);
});
