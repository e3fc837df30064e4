import { onAbort } from '../../infra/primitives/waiting.ts';

interface Allowance {
  /** Turns at once. */
  turns: number;
  /** A turn that shows no progress for this long stops counting until it shows some. Its work goes on. */
  patienceMs: number;
}

export interface Turn {
  progress(): void;
  end(): void;
}

/** First come, first served. */
class Line {
  private readonly waiting = new Set<() => void>();
  private taken = 0;

  constructor(private readonly allowance: Allowance) {}

  async enter(signal: AbortSignal): Promise<Turn> {
    signal.throwIfAborted();
    if (this.taken < this.allowance.turns) this.taken++;
    else await this.wait(signal);
    let state: 'counts' | 'hangs' | 'ended' = 'counts';
    const leave = (next: typeof state): void => {
      if (state === 'counts') this.free();
      state = next;
    };
    const patience = setTimeout(leave, this.allowance.patienceMs, 'hangs');
    return {
      end() {
        clearTimeout(patience);
        leave('ended');
      },
      progress: () => {
        if (state === 'ended') return;
        if (state === 'hangs') this.taken++;
        state = 'counts';
        patience.refresh();
      },
    };
  }

  private free(): void {
    const [next] = this.waiting;
    if (next && this.taken <= this.allowance.turns) next();
    else this.taken--;
  }

  private wait(signal: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      const admit = (): void => {
        this.waiting.delete(admit);
        stopListening();
        resolve();
      };
      const stopListening = onAbort(signal, (reason) => {
        this.waiting.delete(admit);
        reject(reason);
      });
      this.waiting.add(admit);
    });
  }
}

/**
 * Bounds how much of one kind of work goes on at once, in all and for each cluster. Work that hangs keeps its turn
 * only for a while, and a cluster with much to do stands in the common line with a few turns at a time.
 */
export class Gate {
  private readonly common: Line;
  private readonly clusters = new Map<string, { line: Line; users: number }>();

  constructor(
    inAll: Allowance,
    private readonly perCluster: Allowance,
  ) {
    this.common = new Line(inAll);
  }

  /** Waits for a turn, which the caller must end once. The signal ends the wait. */
  async enter(cluster: string, signal: AbortSignal): Promise<Turn> {
    const own = this.clusters.get(cluster) ?? { line: new Line(this.perCluster), users: 0 };
    this.clusters.set(cluster, own);
    own.users++;
    const turns: Turn[] = [];
    const progress = (): void => turns.forEach((turn) => turn.progress());
    const end = (): void => {
      for (const turn of turns) turn.end();
      if (--own.users === 0) this.clusters.delete(cluster);
    };
    // Waiting in the common line is no hang.
    const waiting = setInterval(progress, this.perCluster.patienceMs / 2);
    try {
      turns.push(await own.line.enter(signal));
      turns.push(await this.common.enter(signal));
    } catch (error) {
      end();
      throw error;
    } finally {
      clearInterval(waiting);
    }
    progress();
    return { progress, end };
  }

  /** Does the work in a turn. */
  async pass(
    cluster: string,
    signal: AbortSignal,
    work: (progress: () => void) => Promise<void>,
  ): Promise<void> {
    const turn = await this.enter(cluster, signal);
    try {
      await work(() => turn.progress());
    } finally {
      turn.end();
    }
  }
}
