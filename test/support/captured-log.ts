import { pino } from 'pino';
import type { Logger } from '../../infra/telemetry/log.ts';
import type { LogLine } from './cli-process.ts';

/** A logger that adds every line to `lines`. TEST_LOG=1 also prints them. */
export function capturedLog(lines: LogLine[]): Logger {
  const write = (line: string) => {
    lines.push(JSON.parse(line));
    if (process.env.TEST_LOG) process.stderr.write(line);
  };
  return pino({ level: 'debug', base: undefined, formatters: { level: (level) => ({ level }) } }, { write });
}
