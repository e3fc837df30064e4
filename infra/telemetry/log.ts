// The process's logger. It writes synchronously, so no line is lost at an exit.

import { type Logger, pino } from 'pino';

export type { Logger };

/** JSON lines on stderr, or readable lines when that is a terminal. */
export async function createLogger(level: string, readable = process.stderr.isTTY): Promise<Logger> {
  const destination = readable
    ? (await import('pino-pretty')).build({
        destination: 2,
        sync: true,
        singleLine: true,
        colorize: process.stderr.isTTY === true && !process.env.NO_COLOR,
        translateTime: 'SYS:HH:MM:ss.l',
      })
    : pino.destination({ dest: 2, sync: true });
  return pino(
    {
      level,
      base: undefined,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
      // ioredis hangs a failed command's arguments on the error, and those of the handshake hold the password.
      redact: { paths: ['err.command'], remove: true },
    },
    destination,
  );
}
