// The program of a `SessionProcess`: it answers calls on one `Session` until it gets SIGTERM.
import { messageOf } from '../../../infra/telemetry/message.ts';
import { superviseProcess, whenAborted } from '../../manager/lifetime.ts';
import { openLog } from '../../manager/open-runtime.ts';
import { type DevSettings, Session } from './session.ts';
import type { Call, Reply } from './session-process.ts';

let opening: Promise<Session> | undefined;

process.on('message', (call: Call) => {
  void answer(call).then((reply) => process.send?.(reply));
});

async function answer({ settings, step, args }: Call): Promise<Reply> {
  try {
    const session = await (opening ??= open(settings));
    return { result: await (session[step] as (...args: unknown[]) => Promise<unknown>)(...args) };
  } catch (error) {
    return { error: messageOf(error) };
  }
}

async function open(settings: DevSettings): Promise<Session> {
  const log = await openLog(settings);
  // `dev` has said why this process stops.
  const { signal } = superviseProcess(log.child({}, { level: 'warn' }), settings.shutdownGrace);
  const session = new Session(settings, log, signal);
  void whenAborted(signal)
    .then(() => session.stop())
    .finally(() => process.exit(0));
  return session;
}
