// Writes RBACDefinitions without a pause, each of which passes the webhook, and notes what goes wrong.
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { type IncomingMessage, request } from 'node:http';
import { text } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';
import { expect } from 'vitest';
import { API_VERSION, definition, user } from '../../support/rbac.ts';
import type { Host } from './host.ts';

const INTERVAL_MS = 500;
/** Each definition is changed once more, this many writes after it was made. */
const LAG = 5;

export const granting = (name: string, subject: string) =>
  definition(name, {
    name: 'all',
    subjects: [user(subject)],
    clusterRoleBindings: [{ clusterRole: 'view' }],
  });

/** Only the webhook can tell that it is invalid. */
export const INVALID = definition('invalid', {
  name: 'all',
  subjects: [user('ann')],
  roleBindings: [{ clusterRole: 'view' }],
});
export const REFUSAL = 'needs a namespace or';

/** The returned function stops the writes. It gives the failures, and the subject that each binding must come to have. */
export async function startSteadyWrites(host: Host) {
  const socketPath = host.path('api.sock');
  host.startDaemon('kubectl', 'proxy', `--unix-socket=${socketPath}`);
  await expect.poll(() => existsSync(socketPath)).toBe(true);
  async function apply(object: any, query = ''): Promise<string> {
    const path = `/apis/${API_VERSION}/rbacdefinitions/${object.metadata.name}?fieldManager=test${query}`;
    const headers = { 'content-type': 'application/apply-patch+yaml' };
    const sending = request({ socketPath, method: 'PATCH', path, headers }).end(JSON.stringify(object));
    return text(((await once(sending, 'response')) as [IncomingMessage])[0]);
  }

  const [failures, wanted] = [[] as string[], {} as Record<string, string>];
  async function grant(number: number, subject: string): Promise<void> {
    const answer = await apply(granting(`steady-${number}`, subject));
    if (JSON.parse(answer).kind === 'Status') failures.push(answer);
    else wanted[`steady-${number}-all-view`] = subject;
  }
  const stop = new AbortController();
  const writing = (async () => {
    for (let number = 0; !stop.signal.aborted; number++) {
      const [refusal] = await Promise.all([
        // A webhook that fails open would let it pass.
        apply(INVALID, '&dryRun=All'),
        grant(number, 'first'),
        number >= LAG && grant(number - LAG, 'second'),
        delay(INTERVAL_MS),
      ]);
      if (!refusal.includes(REFUSAL)) failures.push(refusal);
    }
  })();
  await expect.poll(() => Object.keys(wanted).length).toBeGreaterThan(LAG);
  return async () => {
    stop.abort();
    await writing;
    return { failures, wanted };
  };
}
