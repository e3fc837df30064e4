// `sandbox.crashTest`. Two undisturbed replays of a scenario show which writes the controllers make and where each step
// ends. Each further replay has one fault, and must end every step in the same state.
import { checkValues, isListOf, isNonEmptyListOf, mustBe } from '../sdk/unknown-option.ts';
import { compareStates, type EndState } from './end-state.ts';
import { type Disturbance, type Outcome, Replayer, type Stage, type Step, type StepWrite } from './replay.ts';
import { DEFAULT_TIMEOUT_MS, type SettleOptions, titledList } from './settler.ts';
import type { WriteFault } from './supervisor.ts';

const FAULTS = ['cut-off', 'refused', 'lost-answer', 'coalesced', 'rerun'] as const;
const WRITE_FAULTS: Record<WriteFault, string> = {
  'cut-off': 'Cut off after',
  refused: 'Refused',
  'lost-answer': 'Answer lost to',
};
const DEFAULT_MAX_RUNS = 50;
/** Runs race each other, so a replay may not make the write that is to be hit. */
const ATTEMPTS = 3;
const MOST_DIFFERENCES = 10;

/** A way in which a crash test disturbs a scenario. */
export type Fault = (typeof FAULTS)[number];

/** Options of `crashTest`. `timeout` is for each step. */
export interface CrashTestOptions extends SettleOptions {
  /** Default: all. Each one that is named must be injected at least once. */
  faults?: readonly Fault[];
  /** What may depend on how a state was reached: a path such as `status.attempts`, a kind, or a kind and a path. */
  ignore?: readonly string[];
  /** Returns the state of what the controllers manage outside the clusters, as JSON. */
  outside?: () => unknown;
  /**
   * Puts that state back after each replay, while no function runs. It gets a copy of what `outside` returned before the
   * first, and may be called several times. Without it, the first step must reset the state.
   */
  restoreOutside?(this: void, start: unknown): unknown;
  /** A key that writes in more runs than this during one step never stops writing. Default: 50. */
  maxRuns?: number;
}

/** A replay that went wrong. */
export interface CrashFinding {
  /** Undefined if it went wrong undisturbed. */
  fault: Fault | undefined;
  /** The write or the steps at fault, and then what came of it. It holds no value of a Secret. */
  message: string;
}

/** What a crash test did. */
export interface CrashReport {
  /** How many replays had each fault. */
  replays: Record<Fault, number>;
  /** The faults that could not be injected. */
  skipped: string[];
  /** The fields that differ between undisturbed runs, whose values were therefore not compared. */
  varying: string[];
  findings: CrashFinding[];
}

/** A crash test has findings. The message lists them. */
export class CrashTestError extends Error {
  override readonly name = 'CrashTestError';

  constructor(readonly report: CrashReport) {
    super(
      ['The controllers failed a crash test.', ...report.findings.map(({ message }) => message)].join('\n\n'),
    );
  }
}

const isPositive = (value: unknown): boolean => typeof value === 'number' && value > 0;
const CHECKS = {
  faults: mustBe(
    `a list of ${FAULTS.join(', ')}`,
    isNonEmptyListOf((item) => FAULTS.includes(item as Fault)),
  ),
  ignore: mustBe(
    'a list of paths',
    isListOf((item) => typeof item === 'string'),
  ),
  outside: mustBe('a function', (value) => typeof value === 'function'),
  restoreOutside: mustBe('a function', (value) => typeof value === 'function'),
  maxRuns: mustBe('a positive number', isPositive),
  timeout: mustBe('milliseconds', isPositive),
  allowRetries: mustBe('true or false', (value) => typeof value === 'boolean'),
} satisfies Record<keyof CrashTestOptions, unknown>;

type Planned = Disturbance & { text: string };

/** Resolves only if faults were injected and no replay went wrong. */
export async function crashTest(
  stage: Stage,
  steps: readonly Step[],
  options: CrashTestOptions = {},
): Promise<CrashReport> {
  if (!isNonEmptyListOf((step) => typeof step === 'function')(steps)) {
    throw new TypeError('crashTest takes a list of steps, each a function that changes the cluster');
  }
  checkValues('crashTest', options, CHECKS);
  const { faults = FAULTS, ignore = [], outside, restoreOutside, allowRetries = false } = options;
  const { timeout = DEFAULT_TIMEOUT_MS, maxRuns = DEFAULT_MAX_RUNS } = options;

  const replayer = await Replayer.open(stage, steps, {
    timeout,
    allowRetries,
    maxRuns,
    outside,
    restoreOutside,
  });
  const test = new CrashTest(replayer, ignore);
  const { report, undisturbed } = test;
  await test.learn();
  await test.learn();
  if (undisturbed.some(({ writes }) => writes.length === 0)) {
    throw new Error('No controller wrote anything in this scenario, so there is nothing to disturb');
  }
  for (const planned of plan(undisturbed, steps.length)) {
    if (faults.includes(planned.fault)) await test.check(planned);
  }
  if (report.findings.length > 0) throw new CrashTestError(report);
  const needed = options.faults ?? (Object.keys(WRITE_FAULTS) as Fault[]);
  const missing = needed.filter((fault) => report.replays[fault] === 0);
  if (missing.length > 0) {
    const title = `No replay of this scenario had the fault ${missing.join(' or ')}`;
    throw new Error(titledList(title, report.skipped, MOST_DIFFERENCES));
  }
  return report;
}

/** A fault of each sort at each write that either run made, then each two steps as one, and all steps as one. */
function plan(undisturbed: Outcome[], steps: number): Planned[] {
  const [first, second] = undisturbed.map(({ writes }) => writes) as [StepWrite[], StepWrite[]];
  const textOf = ({ step, text }: StepWrite): string => `step ${step + 1}, ${text}`;
  const [inFirst, inSecond] = [new Set(first.map(textOf)), new Set(second.map(textOf))];
  const idOf = (write: StepWrite): string =>
    inFirst.has(textOf(write)) && inSecond.has(textOf(write))
      ? textOf(write)
      : `step ${write.step + 1}, ${write.sort}`;

  const atWrites = [...new Set([...first, ...second].map(idOf))].flatMap((id) => {
    const matches = (write: StepWrite): boolean => idOf(write) === id;
    const count = Math.max(first.filter(matches).length, second.filter(matches).length);
    return Array.from({ length: count }, (_, index) => index + 1).flatMap((nth) =>
      Object.entries(WRITE_FAULTS).map(([fault, text]) => ({
        fault: fault as WriteFault,
        text: `${text} ${id}${count > 1 ? ` (write ${nth})` : ''}`,
        matches,
        nth,
      })),
    );
  });
  const ranges = Array.from({ length: steps - 1 }, (_, from) => ({ from, to: from + 1 }));
  if (steps > 2) ranges.push({ from: 0, to: steps - 1 });
  const coalesced = ranges.map(({ from, to }): Planned => {
    return { fault: 'coalesced', text: `Steps ${from + 1} to ${to + 1} coalesced`, from, to };
  });
  return [...atWrites, ...coalesced, { fault: 'rerun', text: 'Every key run again after each step' }];
}

class CrashTest {
  readonly undisturbed: Outcome[] = [];
  readonly report: CrashReport = {
    replays: { 'cut-off': 0, refused: 0, 'lost-answer': 0, coalesced: 0, rerun: 0 },
    skipped: [],
    varying: [],
    findings: [],
  };
  /** The places of the differences that have outlasted a further undisturbed run. */
  private readonly confirmed = new Set<string>();

  constructor(
    private readonly replayer: Replayer,
    private readonly ignore: readonly string[],
  ) {}

  /** Adds an undisturbed replay. It throws if that goes wrong, since then there is nothing to compare with. */
  async learn(): Promise<void> {
    const { report } = this;
    const outcome = await this.replayer.replay();
    if (!outcome.stopped) {
      this.undisturbed.push(outcome);
      const compared = outcome.states.map((state, step) => this.compare(state, step));
      report.varying = [...new Set(compared.flatMap(({ varying }) => varying))];
      const step = compared.findIndex(({ differences }) => differences.length > 0);
      if (step < 0) return;
      outcome.stopped = { step };
    }
    report.findings.push(this.findingOf(outcome));
    throw new CrashTestError(report);
  }

  async check(planned: Planned): Promise<void> {
    const { report } = this;
    const isExpected = (state: EndState, step: number): boolean =>
      this.compare(state, step).differences.length === 0;
    for (let attempt = 1; attempt <= ATTEMPTS; attempt++) {
      const outcome = await this.replayer.replay(planned, isExpected);
      if (outcome.stopped && (await this.isFalseAlarm(outcome))) continue;
      if (outcome.isInjected) report.replays[planned.fault]++;
      if (outcome.stopped) report.findings.push(this.findingOf(outcome, planned));
      if (outcome.stopped || outcome.isInjected) return;
      if (planned.fault === 'coalesced') break;
    }
    report.skipped.push(this.replayer.secrets.hide(planned.text));
  }

  /** Two runs can agree by chance, as on a clock's seconds. So some difference must have outlasted one more of them. */
  private async isFalseAlarm({ stopped, states }: Outcome): Promise<boolean> {
    const { step, problem } = stopped!;
    if (problem) return false;
    const places = (): string[] => this.compare(states[step]!, step).differences.map(({ where }) => where);
    if (places().some((where) => this.confirmed.has(where))) return false;
    await this.learn();
    const left = places();
    for (const where of left) this.confirmed.add(where);
    return left.length === 0;
  }

  private compare(state: EndState, step: number): ReturnType<typeof compareStates> {
    const expected = this.undisturbed.map(({ states }) => states[step]!);
    return compareStates(expected, state, this.ignore, this.replayer.secrets);
  }

  private findingOf({ stopped, states, isInjected }: Outcome, planned?: Planned): CrashFinding {
    const { step, problem } = stopped!;
    const { fault, text = 'Undisturbed' } = (isInjected && planned) || {};
    const state = states[step];
    const differences = problem ? [] : this.compare(state!, step).differences;
    const lines = [...differences.map(({ where, how }) => `${where} ${how}`), ...(state?.failures ?? [])];
    const title = `${text}\nStep ${step + 1} ${problem ?? 'ends in another state:'}`;
    return { fault, message: this.replayer.secrets.hide(titledList(title, lines, MOST_DIFFERENCES)) };
  }
}
