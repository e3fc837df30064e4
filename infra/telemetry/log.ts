import { type Logger, pino } from 'pino';

export type { Logger };

/** JSON lines on stderr, or readable lines when that is a terminal. */
export async function createLogger(level: string, readable = process.stderr.isTTY): Promise<Logger> {
  const destination = readable
    ? (await import('pino-pretty')).build({ destination: 2, sync: true, singleLine: true })
    : pino.destination({ dest: 2, sync: true });
  return pino(
    {
      level,
      base: undefined,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
    },
    destination,
  );
}

/** The text of anything thrown. */
export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
