import { messageOf } from '../../../infra/telemetry/message.ts';
import type { Servers } from '../../testing/servers.ts';
import { type ListenAddress, listenAddress } from '../../manager/settings/parsers.ts';
import type { Entrance } from './entrance.ts';
import type { DevSettings } from './session.ts';
import { SessionProcess } from './session-process.ts';
import { say } from './summary.ts';

type Sandbox = Servers & { entrance: Entrance };

/** A version that has loaded and has changed nothing yet. */
export interface Candidate {
  session: SessionProcess;
  crds: string[];
}

/** Keeps one version of the functions running, and replaces it only with one that loads and installs. */
export class Reloader {
  private readonly settings: DevSettings;
  private readonly signal: AbortSignal;
  private readonly onCrash: (sentence: string) => void;
  private readonly sessions = new Set<SessionProcess>();
  private running: SessionProcess | undefined;
  private listen: ListenAddress | undefined;
  private collectedCrds: Set<string> | undefined;
  private appliedExamples: string[] = [];
  private hasReported = false;

  constructor(settings: DevSettings, signal: AbortSignal, onCrash: (sentence: string) => void) {
    this.settings = settings;
    this.signal = signal;
    this.onCrash = onCrash;
  }

  /** `cancel` ends the wait for a module that never finishes loading. */
  async load(cancel: AbortSignal): Promise<Candidate> {
    const session: SessionProcess = new SessionProcess(this.settings, (sentence) => {
      this.sessions.delete(session);
      if (session !== this.running) return;
      this.running = undefined;
      this.onCrash(sentence);
    });
    this.sessions.add(session);
    return this.discardOnError(session, async () => ({ session, crds: await session.call(cancel, 'load') }));
  }

  /** Installs a version, stops the one that runs, and starts the new one. */
  async promote({ session, crds }: Candidate, { plane, members, redis, entrance }: Sandbox): Promise<void> {
    const { signal } = this;
    await this.discardOnError(session, async () => {
      await session.call(signal, 'install', plane, members, this.listen === undefined);
      await this.retire();
      const url = await session.call(signal, 'start', redis, entrance.apiToken, this.listen);
      // A port that was chosen for being free stays the same.
      this.listen = listenAddress(url.slice('http://'.length));
      if (!this.collectedCrds || crds.some((name) => !this.collectedCrds?.has(name))) {
        await Promise.all([plane, ...members].map((each) => each.startControllerManager()));
        this.collectedCrds = new Set(crds);
      }
      this.appliedExamples = await session.call(signal, 'applyExamples', this.appliedExamples);
    });
    this.running = session;
    // A save does not wait for the report, which then ends with its process.
    session.call(signal, 'report', this.hasReported ? null : entrance).then(
      () => (this.hasReported ||= session === this.running),
      () => undefined,
    );
  }

  /** Shows what goes wrong, and does not throw it. */
  async reload(servers: Sandbox, cancel: AbortSignal): Promise<void> {
    say('\nReloading');
    try {
      await this.promote(await this.load(cancel), servers);
      say('Reloaded');
    } catch (error) {
      if (this.signal.aborted || (error as Error).name === 'AbortError') return;
      say(`error: ${messageOf(error)}`);
      say(this.running ? 'The last good version keeps running' : 'Nothing runs until the next save');
    }
  }

  async stop(): Promise<void> {
    await Promise.all(
      [...this.sessions].map((session) => (session === this.running ? session.stop() : session.kill())),
    );
  }

  private async retire(): Promise<void> {
    const old = this.running;
    if (!old) return;
    this.running = undefined;
    await old.stop();
    this.sessions.delete(old);
  }

  private async discardOnError<T>(session: SessionProcess, steps: () => Promise<T>): Promise<T> {
    try {
      return await steps();
    } catch (error) {
      await session.kill();
      this.sessions.delete(session);
      throw error;
    }
  }
}
