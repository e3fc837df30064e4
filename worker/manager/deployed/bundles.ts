// The bundles that a process has asked for, each on its way through these steps:
//
//   read from the hub ──> checked against its digest ──> tried in a child (trial.ts) ──> evaluated here (evaluate.ts)
//
// A failure is tried again with backoff, since its cause may be a ConfigMap that comes late, or a busy machine.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { isApiError } from '../../../infra/kube/errors.ts';
import { getObject } from '../../../infra/kube/reads.ts';
import type { KubeClient } from '../../../infra/kube/types.ts';
import { Semaphore } from '../../../infra/primitives/limiters.ts';
import { backoff, settlesWithin } from '../../../infra/primitives/waiting.ts';
import type { Logger } from '../../../infra/telemetry/log.ts';
import { abridged, messageOf } from '../../../infra/telemetry/message.ts';
import { type Definition, isController, resourcesOf } from '../../manifests/crds.ts';
import { hasHooks } from '../../manifests/member-webhooks.ts';
import { bundleName, readBundle } from '../../model/bundle.ts';
import { LONGEST_MESSAGE, shortDigest } from '../../model/deployed.ts';
import type { FunctionVersion } from '../../model/functions.ts';
import { observerOf } from '../../model/observers.ts';
import { fileOf } from '../../model/release.ts';
import { ConfigMap } from '../../sdk/builtin.ts';
import type { Setup } from '../../sdk/controller.ts';
import { withIndexScope } from '../../sdk/declarations.ts';
import { versionOf } from '../loader.ts';
import { type BundleScript, evaluate, importsOf, ScriptTimers } from './evaluate.ts';
import type { Verdict } from './trial.ts';

/** Each is a Node process, for which the pod must have room. */
const TRIALS_AT_ONCE = 2;
/** A trial keeps to its own deadline, unless it cannot even start. */
const TIMEOUT_MS = 30_000;
const READ_RETRY_MS = [500, 30_000] as const;
const TRIAL_RETRY_MS = [30_000, 600_000] as const;
/** Runs and requests that are under way may need their timers for this long after their version was replaced. */
const LINGER_MS = 30_000;

/** Where bundles are read, and who hears when one has been loaded or has failed. */
export interface BundleSource {
  client: KubeClient;
  namespace: string;
  signal: AbortSignal;
  onChange: () => void;
}

/** With neither versions nor an error, nothing is known of it yet. */
export class BundleState {
  versions: { active: FunctionVersion; observing: FunctionVersion } | undefined;
  error: string | undefined;
  /** Why the hub has not answered. That says nothing of the bundle. */
  outage: string | undefined;
  timers: ScriptTimers | undefined;
  failures = 0;
  /** By `performance.now()`. Infinite while it is loading or loaded. */
  loadsAt = 0;
  /** Who has asked while it loads. A handler's calls may overlap, and each has a source of its own. */
  readonly waiting = new Set<BundleSource>();
}

export class Bundles {
  private readonly states = new Map<string, BundleState>();
  private readonly turns = new Semaphore(TRIALS_AT_ONCE);

  constructor(
    private readonly setup: Setup | undefined,
    private readonly log: Logger,
  ) {}

  /** Starts to load it, if that is due. */
  get(name: string, digest: string, source: BundleSource): BundleState {
    const id = `${name} ${digest}`;
    if (!this.states.has(id)) this.states.set(id, new BundleState());
    const state = this.states.get(id)!;
    const isDue = state.loadsAt <= performance.now();
    if (isDue) state.loadsAt = Infinity;
    if (state.loadsAt === Infinity && !state.versions) state.waiting.add(source);
    if (!isDue) return state;
    void this.load(name, digest, state, source).then(() => {
      if (this.states.get(id) !== state) state.timers?.stop();
      const waiting = [...state.waiting];
      state.waiting.clear();
      for (const { onChange } of waiting) onChange();
    });
    return state;
  }

  /** The version that writes, if the bundle is loaded. */
  peek(name: string, digest: string): FunctionVersion | undefined {
    return this.states.get(`${name} ${digest}`)?.versions?.active;
  }

  /** Lets go of all others. */
  keepOnly(wanted: Set<BundleState>): void {
    for (const [id, state] of this.states) {
      if (wanted.has(state)) continue;
      this.states.delete(id);
      if (state.timers) setTimeout(state.timers.stop.bind(state.timers), LINGER_MS).unref();
    }
  }

  /** Never rejects. */
  private async load(name: string, digest: string, state: BundleState, source: BundleSource): Promise<void> {
    const { client, namespace, signal } = source;
    const log = this.log.child({ function: name, version: shortDigest(digest) });
    let step: 'read' | 'check' | 'load' = 'read';
    try {
      const configMap = await getObject(client, ConfigMap, { namespace, name: bundleName(digest) }, signal);
      step = 'check';
      const { script } = readBundle(digest, configMap);
      step = 'load';
      const bundle = { script, filename: `${name}@${shortDigest(digest)}`, setup: this.setup };
      await this.turns.acquire();
      await tryInChild(bundle, signal).finally(() => this.turns.release());
      state.timers = timersLoggingTo(log);
      const evaluating = evaluate(bundle, await importsOf(bundle), state.timers);
      if (!(await settlesWithin(evaluating, TIMEOUT_MS))) throw new Error('its checkSetup does not end');
      const definitions = await evaluating;
      state.versions = {
        active: versionFrom(name, digest, definitions, false),
        observing: versionFrom(name, digest, definitions, true),
      };
      state.error = state.outage = undefined;
    } catch (error) {
      state.timers?.stop();
      if (signal.aborted) return void (state.loadsAt = 0);
      const [first, most] = step === 'load' ? TRIAL_RETRY_MS : READ_RETRY_MS;
      state.loadsAt = performance.now() + backoff(++state.failures, first, most);
      const message = abridged(messageOf(error), LONGEST_MESSAGE);
      if (step !== 'read' || isApiError(error, 403)) return void (state.error = message);
      if (!state.outage) log.warn({ problem: message }, 'Cannot read a bundle; the function stays as it is');
      state.outage = `cannot read a bundle of ${name}: ${message}`;
    }
  }
}

/** It is made apart from `load`, whose variables would stay alive with the callback. */
function timersLoggingTo(log: Logger): ScriptTimers {
  return new ScriptTimers((error) => log.error({ error: messageOf(error) }, "A function's timer has thrown"));
}

async function tryInChild(bundle: BundleScript, signal: AbortSignal): Promise<void> {
  const child = spawn(process.execPath, [fileOf('worker/manager/deployed/trial.js')], {
    stdio: ['pipe', 'ignore', 'ignore', 'pipe'],
    timeout: TIMEOUT_MS,
    killSignal: 'SIGKILL',
    signal,
  });
  child.stdin!.on('error', () => {}).end(JSON.stringify(bundle));
  const [written] = await Promise.all([text(child.stdio[3] as Readable), once(child, 'exit')]);
  if (!written) throw new Error(`it ends the process that loads it (${child.signalCode ?? child.exitCode})`);
  const { error } = JSON.parse(written) as Verdict;
  if (error) throw new Error(error);
}

/** A function's indexes are in mirrors of its own, so that a change of its code rebuilds no other function's. */
function versionFrom(
  name: string,
  digest: string,
  definitions: Definition[],
  observes: boolean,
): FunctionVersion {
  const controllers = definitions.filter(isController).map((defined) => {
    const controller = withIndexScope(defined, `${name} ${observes}`);
    const version = versionOf(controller, [digest]);
    return { controller: observes ? observerOf(controller) : controller, version, deployedAs: name };
  });
  const [webhooks, resources] = observes
    ? [[], []]
    : [definitions.filter(hasHooks), resourcesOf(definitions)];
  return { digest, observes, controllers, webhooks, resources };
}
