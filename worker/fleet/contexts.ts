import { stat } from 'node:fs/promises';
import { delimiter } from 'node:path';
import { readKubeconfig, selectContext } from '../../infra/kube/kubeconfig.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { attempt, type Target, targetOf } from './entry.ts';
import type { Following } from './following.ts';

const POLL_MS = 500;

export interface Context {
  target: Target | undefined;
  problem: string | undefined;
}

/** The contexts of the operator's kubeconfig, followed as its files change. */
export class Contexts {
  /** Undefined until the first read. */
  byName: Map<string, Context> | undefined;
  readonly #paths: string;
  readonly #following: Following;

  constructor(paths: string, following: Following) {
    this.#paths = paths;
    this.#following = following;
    void this.#follow();
  }

  async #follow(): Promise<void> {
    const { signal, log, changed } = this.#following;
    let seen = await this.#stamp();
    let loaded: string | undefined;
    while (!signal.aborted) {
      const stamp = await this.#stamp();
      // A file that is still changing may be half written.
      if (stamp === seen && stamp !== loaded) {
        loaded = stamp;
        await this.#load().catch((error: unknown) => {
          log.warn({ problem: messageOf(error) }, 'The contexts stay as they were last known');
          this.byName ??= new Map();
        });
        changed();
      }
      seen = stamp;
      await pause(POLL_MS, signal);
    }
  }

  async #load(): Promise<void> {
    const kubeconfig = await readKubeconfig(this.#paths);
    if (!kubeconfig?.contexts.size) throw new Error(`kubeconfig ${this.#paths}: has no contexts`);
    const byName = new Map<string, Context>();
    for (const name of kubeconfig.contexts.keys()) {
      if (!name) continue;
      const problems: string[] = [];
      // A copy, since a parsed string is a slice that would keep the whole file alive.
      const target = await attempt(problems, () =>
        targetOf(structuredClone(selectContext(kubeconfig, name))),
      );
      byName.set(name, { target, problem: problems[0] });
    }
    this.byName = byName;
  }

  async #stamp(): Promise<string> {
    const files = await Promise.all(this.#paths.split(delimiter).map((path) => stat(path).catch(() => {})));
    return files.map((file) => file?.isFile() && `${file.ino} ${file.size} ${file.mtimeMs}`).join();
  }
}
