// Plays a scenario once, with at most one disturbance, and then puts the sandbox back as it was.
//
// A step has ended when the controllers have settled, and firing their timers changes nothing more. So a controller
// that answers a failure with `requeueAfter` is judged by where that leads, and no backoff is waited out.
import { pause } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { describeObject } from '../model/key.ts';
import type { KeyRun } from '../pool/cluster-worker.ts';
import { SecretValues } from '../reconcile/secrets.ts';
import { type EndState, noteSecrets } from './end-state.ts';
import type { Etcd, Snapshot } from './etcd.ts';
import { describeFailure, type LaneKey, type Settler, titledList } from './settler.ts';
import type { Script, Supervisor, Write, WriteFault } from './supervisor.ts';

const POLL_MS = 250;
/**
 * Nothing tells when Kubernetes' own controllers are done, so a state must outlast this many polls to count. Unlike a
 * fixed time, polls stretch on a busy machine.
 */
const QUIET_POLLS = 2;
/** The expected state counts at once, and any other after this many. */
const PATIENT_POLLS = 6;
const MAX_REWINDS = 10;

/** One change to the clusters. The controllers settle after it. */
export type Step = () => unknown;

/** The parts of a sandbox that a replay drives. */
export interface Stage {
  supervisor: Supervisor;
  settler: Settler;
  /** The first is the hub, and has an empty name. */
  clusters: { name: string; etcd: Etcd }[];
  signal: AbortSignal;
  /** Set while a step runs whose predecessor the controllers have not been allowed to see. */
  isCoalescing: boolean;
}

export interface ReplaySettings {
  timeout: number;
  allowRetries: boolean;
  maxRuns: number;
  outside: (() => unknown) | undefined;
  restoreOutside: ((start: unknown) => unknown) | undefined;
}

/** Steps count from 0. */
export type StepWrite = Write & { step: number };

export type Disturbance =
  /** It hits the `nth` of the writes that match and land. */
  | { fault: WriteFault; matches(write: StepWrite): boolean; nth: number }
  | { fault: 'coalesced'; from: number; to: number }
  | { fault: 'rerun' };

export interface Outcome {
  /** The writes that landed. */
  writes: StepWrite[];
  /** After each step that has ended. */
  states: EndState[];
  isInjected: boolean;
  /** Where it stopped early. Without `problem`, that step's state was not the expected one. */
  stopped?: { step: number; problem?: string };
}

/** The script of one replay. */
class Recording implements Script, Outcome {
  readonly writes: StepWrite[] = [];
  readonly states: EndState[] = [];
  /** Each key that has run. */
  readonly keys = new Map<string, LaneKey>();
  isInjected = false;
  step = 0;
  /** The latest write of a key that has written in too many runs. From then on nothing runs. */
  runaway: Write | undefined;
  private readonly writingRuns = new Map<string, Set<KeyRun>>();

  constructor(
    private readonly disturbance: Disturbance | undefined,
    private readonly maxRuns: number,
    readonly secrets: SecretValues,
    readonly mirrored: () => Promise<void>,
  ) {}

  begin(run: KeyRun): boolean {
    const { controller, key } = run.lock.held;
    this.keys.set(idOf(run), { cluster: run.cluster.id, controller, key });
    return !this.runaway;
  }

  faultOf(sent: Write, hasLanded: boolean): WriteFault | undefined {
    const { disturbance, writes } = this;
    const write = { ...sent, step: this.step };
    const isHit =
      !this.isInjected &&
      disturbance !== undefined &&
      'nth' in disturbance &&
      hasLanded === (disturbance.fault !== 'refused') &&
      disturbance.matches(write) &&
      writes.filter((each) => disturbance.matches(each)).length + 1 >= disturbance.nth;
    if (hasLanded) this.note(write);
    this.isInjected ||= isHit;
    return isHit ? disturbance.fault : undefined;
  }

  private note(write: StepWrite): void {
    const id = `${write.step} ${idOf(write.run)}`;
    const runs = (this.writingRuns.get(id) ?? new Set()).add(write.run);
    this.writingRuns.set(id, runs);
    this.writes.push(write);
    if (runs.size > this.maxRuns) this.runaway ??= write;
  }
}

function idOf({ cluster, lock: { held } }: KeyRun): string {
  return `${cluster.id} ${held.controller} ${held.key}`;
}

/** A copy. JSON would show a Map or a Set as empty, and so as equal to any other. */
function asJson(value: unknown): unknown {
  const text = JSON.stringify(value ?? null, (_, inner: unknown) => {
    if (inner instanceof Map) return Object.fromEntries(inner) as unknown;
    return inner instanceof Set ? [...(inner as Set<string>)].sort() : inner;
  });
  return JSON.parse(text);
}

export class Replayer {
  /** The values of every Secret that a replay has seen. */
  readonly secrets = new SecretValues();
  private start: Snapshot[] = [];
  private outsideAtStart: unknown;
  /** The keys that were failing or had a timer at the start. */
  private unfinished: LaneKey[] = [];

  private constructor(
    private readonly stage: Stage,
    private readonly steps: readonly Step[],
    private readonly settings: ReplaySettings,
  ) {}

  /** Takes the state in which the sandbox settles now as the start of every replay. */
  static async open(stage: Stage, steps: readonly Step[], settings: ReplaySettings): Promise<Replayer> {
    const replayer = new Replayer(stage, steps, settings);
    const recording = replayer.record(undefined);
    try {
      await replayer.endOfStep(recording, false);
    } catch (error) {
      throw new Error(`Before its first step, the scenario ${replayer.secrets.hide(messageOf(error))}`);
    } finally {
      stage.supervisor.play(undefined);
    }
    replayer.start = await replayer.snapshots();
    if (settings.restoreOutside) replayer.outsideAtStart = structuredClone(await settings.outside?.());
    replayer.unfinished = await stage.settler.unfinished();
    return replayer;
  }

  /** `isExpected` spares the wait for a quiet cluster. If a step's state never satisfies it, the replay stops there. */
  async replay(
    disturbance?: Disturbance,
    isExpected?: (state: EndState, step: number) => boolean,
  ): Promise<Outcome> {
    const { stage } = this;
    const recording = this.record(disturbance);
    const { from = -1, to = -1 } = disturbance?.fault === 'coalesced' ? disturbance : {};
    const isRerun = disturbance?.fault === 'rerun';
    const ended = (stopped?: Outcome['stopped']): Outcome => {
      const { writes, states, isInjected } = recording;
      return { writes, states, isInjected, stopped };
    };
    try {
      for (const [step, change] of this.steps.entries()) {
        recording.step = step;
        if (step === from) stage.supervisor.hold(true);
        stage.isCoalescing = step > from && step <= to;
        try {
          await change();
        } catch (error) {
          // The step needs the controllers to have acted, so these steps cannot be coalesced.
          if (step >= from && step <= to) return ended();
          throw new Error(`throws: ${messageOf(error)}`, { cause: error });
        } finally {
          stage.isCoalescing = false;
        }
        if (step >= from && step < to) continue;
        if (step === to) {
          await recording.mirrored();
          stage.supervisor.hold(false);
        }
        recording.isInjected ||= step === to || isRerun;
        const isDone = isExpected && ((state: EndState): boolean => isExpected(state, step));
        const state = (recording.states[step] = await this.endOfStep(recording, isRerun, isDone));
        if (isDone && !isDone(state)) return ended({ step });
        const retrying = isExpected || this.settings.allowRetries ? [] : await stage.settler.failures();
        const failure = retrying.find((each) => each.retrying);
        if (failure)
          throw new Error(`leaves a key failing, which needs allowRetries: ${describeFailure(failure)}`);
      }
      return ended();
    } catch (error) {
      stage.signal.throwIfAborted();
      return ended({ step: recording.step, problem: this.secrets.hide(messageOf(error)) });
    } finally {
      await this.reset([...recording.keys.values()]).finally(() => stage.supervisor.play(undefined));
    }
  }

  private record(disturbance: Disturbance | undefined): Recording {
    const { supervisor, settler, signal } = this.stage;
    const mirrored = (): Promise<void> => settler.mirrored(signal);
    const recording = new Recording(disturbance, this.settings.maxRuns, this.secrets, mirrored);
    supervisor.play(recording);
    return recording;
  }

  /** With `rerunsAll`, every key runs again and again as if it had a timer. What it throws continues "Step 1 …". */
  private async endOfStep(
    recording: Recording,
    rerunsAll: boolean,
    isDone?: (state: EndState) => boolean,
  ): Promise<EndState> {
    const { settler, signal } = this.stage;
    const { timeout, maxRuns } = this.settings;
    const deadline = performance.now() + timeout;
    const unsettled = (why: string): Error => {
      const last = recording.writes.at(-1);
      return new Error(`does not settle${last ? `. The last write was ${last.text}` : ''}. ${why}`);
    };
    /** It moves with every write, even one that changes nothing and so makes no revision. */
    const progress = async (): Promise<string> =>
      [...(await this.snapshots()).map(({ revision }) => revision), recording.writes.length].join();
    const settle = async (): Promise<string> => {
      await this.settled().catch((error: unknown) => Promise.reject(unsettled(messageOf(error))));
      if (!recording.runaway) return progress();
      throw new Error(`never stops writing, after ${maxRuns} runs of ${recording.runaway.text}`);
    };

    let before = await settle();
    for (let polls = 0; ;) {
      // A schedule waits for the first step, or what its job writes would be part of the start and never be disturbed.
      const timers = (await settler.timers()).filter(({ firing }) => !firing || this.start.length > 0);
      const due = [...timers, ...(rerunsAll ? recording.keys.values() : [])];
      await settler.run(due);
      const isLast = polls === (isDone ? PATIENT_POLLS : QUIET_POLLS);
      // A slow run may have begun since the last settling, and have written nothing yet.
      const isIdle = due.length === 0 && !isLast && (await progress()) === before;
      const after = isIdle ? before : await settle();
      if (after === before) {
        const state = await this.state();
        if (isLast || isDone?.(state)) return state;
        polls++;
        await pause(POLL_MS, signal);
      } else {
        if (performance.now() > deadline)
          throw unsettled(`The clusters still change after ${timeout / 1000} s`);
        [before, polls] = [after, 0];
      }
    }
  }

  private settled(): Promise<void> {
    return this.stage.settler.settled(this.stage.signal, {
      timeout: this.settings.timeout,
      allowRetries: true,
    });
  }

  private snapshots(): Promise<Snapshot[]> {
    return Promise.all(this.stage.clusters.map(({ etcd }) => etcd.read()));
  }

  private async state(): Promise<EndState> {
    const { clusters, settler } = this.stage;
    const snapshots = await this.snapshots();
    const objects = clusters.flatMap(({ name: cluster }, index) =>
      [...snapshots[index]!.entries].map(
        ([key, { object }]) => [`${cluster} ${key}`, { cluster, object }] as const,
      ),
    );
    const others: EndState['others'] = { outside: asJson(await this.settings.outside?.()) };
    const failures = await settler.failures();
    for (const { controller, key, cluster, retrying } of failures) {
      others[`A failure of ${controller} ${key}${cluster ? ` in ${cluster}` : ''}`] = { retrying };
    }
    const state = { objects: new Map(objects), others, failures: failures.map(describeFailure) };
    noteSecrets(this.secrets, state);
    return state;
  }

  /** No function is called while the clusters are rewound, so none can react to it. */
  private async reset(keys: LaneKey[]): Promise<void> {
    const { supervisor, settler, clusters, signal } = this.stage;
    signal.throwIfAborted();
    supervisor.play({
      secrets: this.secrets,
      begin: () => false,
      faultOf: () => undefined,
      mirrored: async () => {},
    });
    await settler.run(keys);
    for (let attempt = 1; ; attempt++) {
      const rewound = await Promise.all(clusters.map(({ etcd }, index) => etcd.rewind(this.start[index]!)));
      // A stand-in for a stateful service may react to the Pods that the rewind ends or brings back.
      await this.settings.restoreOutside?.(structuredClone(this.outsideAtStart));
      if (attempt > 1 && rewound.flat().length === 0) break;
      if (attempt === MAX_REWINDS) {
        const names = rewound.flat().map(describeObject);
        throw new Error(titledList('The sandbox cannot be reset, since these keep changing:', names, 10));
      }
      await this.settled();
    }
    const { store, controllers } = supervisor.deps;
    await store.leases.forgetResults(controllers.map(({ controller }) => controller.name));
    if (this.unfinished.length === 0) return;
    supervisor.play(undefined);
    await settler.run(this.unfinished);
    await this.settled();
  }
}
