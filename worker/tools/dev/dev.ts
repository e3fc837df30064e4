// `longshore dev`: starts a sandbox, and runs the user's functions in it again after each save.
//
// This process owns the servers. Each version of the functions runs in a child process (session.ts), since Node can
// unload neither a module nor the timers and sockets that it left. A new version loads and installs while the old one
// still runs, so a mistake leaves the last good version running.
import type { ChildProcess } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { forkTethered } from '../../../infra/os/tether.ts';
import { settlesWithin } from '../../../infra/primitives/waiting.ts';
import { writeContexts } from '../../../infra/sandbox/kubeconfig.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { superviseProcess, throwIfFailed } from '../../manager/lifetime.ts';
import { openLog } from '../../manager/log.ts';
import { fileOf } from '../../model/release.ts';
import { type ListenAddress, listenAddress } from '../../sdk/parsers.ts';
import { SANDBOX_IDENTITY } from '../../testing/install.ts';
import { type Servers, startServers, Teardown } from '../../testing/servers.ts';
import { DEV_MEMBERS, type DevSettings, HUB_CONTEXT } from '../settings.ts';
import type { DevSession, SessionStep, StepReply, StepRequest } from './session.ts';
import { SourceWatcher } from './source-watcher.ts';
import { auditPolicyFor, type DevAccess, say } from './summary.ts';

/** What stopping may take beyond the grace period, before a function is taken to block the event loop. */
const STOP_ALLOWANCE_MS = 3000;

type DevSandbox = Servers & { access: DevAccess };

export async function dev(settings: DevSettings): Promise<void> {
  const { functions, clusters } = settings;
  if (clusters > 1 && functions.includes('rbac') && !functions.includes('fleet-rbac'))
    functions.push('fleet-rbac');
  const stop = superviseProcess(await openLog(settings), settings.shutdownGrace);
  const { signal } = stop;
  const sources = new SourceWatcher(settings.functions, settings.examples);
  const reloader = new Reloader(settings, signal, (message) => {
    if (sources.isWatching) say(`${message}. Nothing runs until the next save`);
    else stop.abort(new Error(message));
  });

  const teardown = new Teardown();
  try {
    const first = await reloader.load(signal);
    if (clusters > 1) say(`Starting ${clusters} clusters`);
    const started = await startServers(
      teardown,
      stop,
      { onProgress: say, auditPolicy: auditPolicyFor(SANDBOX_IDENTITY.systemNamespace) },
      clusters - 1,
    );
    const servers = { ...started, access: await createAccess(started) };
    say('Installing the CRDs and the least permissions, and starting the functions');
    await reloader.promote(first, servers);
    if (sources.isWatching) say('\nSaving a file reloads the functions and the examples');

    await sources.changed(signal);
    while (!signal.aborted) {
      const outdated = new AbortController();
      const nextSave = sources.changed(signal).then(() => outdated.abort());
      await reloader.reload(servers, outdated.signal);
      await nextSave;
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    teardown.add(() => reloader.stop());
    await teardown.run();
  }
  throwIfFailed(signal);
}

/** The token is always a new one: it is printed, and the user's LONGSHORE_API_TOKEN may be that of a real fleet. */
async function createAccess({ plane, members }: Servers): Promise<DevAccess> {
  const apiToken = randomBytes(24).toString('hex');
  const tokenFile = join(plane.directory, 'api.token');
  await writeFile(tokenFile, apiToken, { mode: 0o600 });
  const program = process.argv[1]!;
  const longshore = program.endsWith('.js') ? ['node', program] : [program];
  const { kubectl } = plane;
  const access = { apiToken, tokenFile, kubeconfig: plane.kubeconfig, kubectl, contexts: [], longshore };
  if (members.length === 0) return access;

  const contexts = [HUB_CONTEXT, ...DEV_MEMBERS.slice(0, members.length).map(({ ref }) => ref.name)];
  const accesses = [plane, ...members].map(
    (each, index) => [contexts[index]!, { ...each, token: each.adminToken }] as const,
  );
  const kubeconfig = join(plane.directory, 'fleet.kubeconfig');
  await writeContexts(kubeconfig, Object.fromEntries(accesses));
  return { ...access, kubeconfig, contexts };
}

/** Keeps one version of the functions running, and replaces it only with one that loads and installs. */
class Reloader {
  private readonly sessions = new Set<SessionProcess>();
  private running: SessionProcess | undefined;
  private listen: ListenAddress | undefined;
  private crdsKnownToCollector: Set<string> | undefined;
  private appliedExamples: string[] = [];
  private hasReported = false;

  constructor(
    private readonly settings: DevSettings,
    private readonly signal: AbortSignal,
    private readonly onCrash: (message: string) => void,
  ) {}

  /** Loads a version, which changes nothing yet. `cancel` ends the wait for a module that never finishes loading. */
  async load(cancel: AbortSignal): Promise<SessionProcess> {
    const session = new SessionProcess(this.settings);
    void session.ended.then((message) => {
      this.sessions.delete(session);
      if (session !== this.running) return;
      this.running = undefined;
      this.onCrash(message);
    });
    this.sessions.add(session);
    session.crds = await session.killOnError(() => session.call(cancel, 'load'));
    return session;
  }

  /** Installs a version, stops the one that runs, and starts the new one. */
  async promote(session: SessionProcess, { plane, members, redis, access }: DevSandbox): Promise<void> {
    const { signal } = this;
    await session.killOnError(async () => {
      await session.call(signal, 'install', plane, members, this.listen === undefined);
      await this.retire();
      const url = await session.call(signal, 'start', redis, access.apiToken, this.listen);
      // Later versions reuse the address, so that a free port stays the same through reloads.
      this.listen = listenAddress(url.slice('http://'.length));
      // A running garbage collector is slow to discover a kind, so a new CRD gets a new controller manager.
      if (!this.crdsKnownToCollector || session.crds.some((name) => !this.crdsKnownToCollector?.has(name))) {
        await Promise.all([plane, ...members].map((each) => each.startControllerManager()));
        this.crdsKnownToCollector = new Set(session.crds);
      }
      this.appliedExamples = await session.call(signal, 'applyExamples', this.appliedExamples);
    });
    this.running = session;
    // The report is not awaited, so the next save need not wait for it. It ends with its process.
    session.call(signal, 'report', this.hasReported ? null : access).then(
      () => (this.hasReported ||= session === this.running),
      () => undefined,
    );
  }

  /** Shows what goes wrong, and does not throw it. */
  async reload(servers: DevSandbox, cancel: AbortSignal): Promise<void> {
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
    const others = [...this.sessions].filter((session) => session !== this.running);
    await Promise.all([this.retire(), ...others.map((session) => session.kill())]);
  }

  /** The session stops being the running one first, so that its end is not reported as a crash. */
  private async retire(): Promise<void> {
    const old = this.running;
    this.running = undefined;
    await old?.stop();
  }
}

/** A `DevSession` in a child process, which never outlives this one. */
class SessionProcess {
  /** Resolves, to a message for the user, when the process has ended. */
  readonly ended: Promise<string>;
  /** The names of the CRDs that its version has. */
  crds: string[] = [];
  private readonly child: ChildProcess;

  constructor(private readonly settings: DevSettings) {
    this.child = forkTethered(fileOf('worker/tools/dev/session.js'));
    this.ended = new Promise((resolve) => {
      this.child.once('exit', (code, signal) => resolve(`The functions' process exited (${code ?? signal})`));
      this.child.on('error', (error) => resolve(`The functions' process failed: ${error.message}`));
    });
  }

  /** One call at a time. When the signal aborts it rejects, and the step goes on until `stop`. */
  async call<S extends SessionStep>(
    signal: AbortSignal,
    step: S,
    ...args: Parameters<DevSession[S]>
  ): Promise<Awaited<ReturnType<DevSession[S]>>> {
    signal.throwIfAborted();
    // If the process has ended, `ended` says why.
    this.child.send({ settings: this.settings, step, args } satisfies StepRequest, () => undefined);
    const [reply] = (await Promise.race([
      once(this.child, 'message', { signal }),
      this.ended.then((error) => [{ error }]),
    ])) as [StepReply];
    if (reply.error !== undefined) throw new Error(reply.error);
    return reply.result as Awaited<ReturnType<DevSession[S]>>;
  }

  /** Lets the roles hand back their work first. */
  async stop(): Promise<void> {
    this.child.kill('SIGTERM');
    await settlesWithin(this.ended, this.settings.shutdownGrace + STOP_ALLOWANCE_MS);
    await this.kill();
  }

  async killOnError<T>(steps: () => Promise<T>): Promise<T> {
    try {
      return await steps();
    } catch (error) {
      await this.kill();
      throw error;
    }
  }

  async kill(): Promise<void> {
    this.child.kill('SIGKILL');
    await this.ended;
  }
}
