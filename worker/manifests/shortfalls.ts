// Finds the CRDs and permissions that a cluster lacks for a version of a deployed function. It only reads, and keeps
// each answer: for long if nothing is lacking, and otherwise for a time that grows.
import { Semaphore } from '../../infra/primitives/limiters.ts';
import { backoff, unlessAborted } from '../../infra/primitives/waiting.ts';
import type { Fleet, Member } from '../model/cluster.ts';
import type { ProblemStatus } from '../model/deployed.ts';
import { controllersOfVersion, type FunctionVersion } from '../model/functions.ts';
import { mirroredKinds } from '../sdk/declarations.ts';
import { describePermissions, missingPermissions } from './missing-permissions.ts';
import { rbacOf } from './rbac.ts';

const AT_ONCE = 8;
const TIMEOUT_MS = 10_000;
const FRESH_MS = 600_000;
const RECHECK_MS = [1000, 60_000] as const;

export type Shortfall = Pick<ProblemStatus, 'reason' | 'message'>;

interface Answer {
  found: Shortfall[] | undefined;
  failures: number;
  /** By `performance.now()`. */
  asksAt: number;
}

export class Shortfalls {
  private readonly answers = new WeakMap<FunctionVersion, WeakMap<Member, Answer>>();
  private readonly turns = new Semaphore(AT_ONCE);

  constructor(
    private readonly fleet: Fleet,
    /** In the home cluster each role may have an account of its own, and can speak only for that. */
    private readonly role: 'watcher' | 'worker',
    private readonly signal?: AbortSignal,
  ) {}

  /** The last answer, and undefined before the first. It asks again in the background when that is due. */
  of(version: FunctionVersion, member: Member): Shortfall[] | undefined {
    if (member.mode === 'paused') return [];
    if (!this.answers.has(version)) this.answers.set(version, new WeakMap());
    const answers = this.answers.get(version)!;
    if (!answers.has(member)) answers.set(member, { found: undefined, failures: 0, asksAt: 0 });
    const answer = answers.get(member)!;
    if (answer.asksAt <= performance.now()) void this.refresh(answer, version, member);
    return answer.found;
  }

  /** A cluster that does not answer keeps its last answer. Its health shows the outage. */
  private async refresh(answer: Answer, version: FunctionVersion, member: Member): Promise<void> {
    answer.asksAt = Infinity;
    await this.turns.acquire();
    const found = await this.ask(version, member).catch(() => undefined);
    this.turns.release();
    answer.found = found ?? answer.found ?? [];
    answer.failures = found?.length === 0 ? 0 : answer.failures + 1;
    const waitMs =
      answer.failures > 0 ? backoff(answer.failures, ...RECHECK_MS) : backoff(1, FRESH_MS, FRESH_MS);
    answer.asksAt = performance.now() + waitMs;
  }

  private async ask(version: FunctionVersion, member: Member): Promise<Shortfall[]> {
    this.signal?.throwIfAborted();
    const { client, namespaces } = member;
    const isHome = client === this.fleet.home.client;
    const controllers = controllersOfVersion(this.fleet, version, member).map(({ controller }) => controller);
    const writes = !version.observes && member.mode === 'active' && (!isHome || this.role === 'worker');
    const pod = { roles: [writes ? 'worker' : 'watcher'] as const, servesWebhooks: false };
    const rbac = rbacOf(controllers, {
      namespaces,
      systemNamespace: member.ref.tenant,
      member: !isHome,
      webhooks: false,
      pod,
    });
    const kinds = controllers.flatMap(mirroredKinds);
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    const [missing, served] = await unlessAborted(
      Promise.all([
        missingPermissions(client, rbac, signal),
        Promise.all(kinds.map((kind) => client.serves(kind, ''))),
      ]),
      signal,
    );
    const unserved = kinds
      .filter((_, i) => !served[i])
      .map(({ kind, apiVersion }) => `${kind} (${apiVersion})`);
    return [
      ...[...new Set(unserved)].map((message) => ({ reason: 'MissingCrd' as const, message })),
      ...describePermissions(missing).map((message) => ({ reason: 'MissingPermission' as const, message })),
    ];
  }
}
