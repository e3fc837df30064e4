import { randomBytes } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { writeContexts } from '../../../infra/sandbox/kubeconfig.ts';
import type { Servers } from '../../testing/servers.ts';
import { DEV_MEMBERS, HUB_CONTEXT } from './members.ts';

/** The user's ways into a sandbox. They stay the same through every reload. */
export interface Entrance {
  apiToken: string;
  tokenFile: string;
  /** The administrator's, with a context for each cluster. */
  kubeconfig: string;
  kubectl: string;
  /** The contexts of a fleet. Empty for a single cluster. */
  contexts: string[];
  /** The words that start this program, which need not be on PATH. */
  longshore: string[];
}

/** The token is always a new one: it is printed, and the user's LONGSHORE_API_TOKEN may be that of a real fleet. */
export async function openEntrance({ plane, members }: Servers): Promise<Entrance> {
  const apiToken = randomBytes(24).toString('hex');
  const tokenFile = join(plane.directory, 'api.token');
  await writeFile(tokenFile, apiToken, { mode: 0o600 });
  const program = process.argv[1]!;
  const longshore = program.endsWith('.js') ? ['node', program] : [program];
  const entrance = {
    apiToken,
    tokenFile,
    kubeconfig: plane.kubeconfig,
    kubectl: plane.kubectl,
    contexts: [],
    longshore,
  };
  if (members.length === 0) return entrance;

  const contexts = [HUB_CONTEXT, ...DEV_MEMBERS.slice(0, members.length).map(({ ref }) => ref.name)];
  const accesses = [plane, ...members].map(
    (each, index) => [contexts[index]!, { ...each, token: each.adminToken }] as const,
  );
  const kubeconfig = join(plane.directory, 'fleet.kubeconfig');
  await writeContexts(kubeconfig, Object.fromEntries(accesses));
  return { ...entrance, kubeconfig, contexts };
}
