import { join } from 'node:path';
import type { Context } from 'longshore';
import { type FailureReason, ScanFailure } from './failure.ts';
import { checkedSize, checkLayerIds, pull } from './pull.ts';
import { repositoryName } from './reference.ts';
import type { Resolved } from './resolver.ts';
import type { ScanResult } from './result.ts';
import type { Settings } from './settings.ts';
import { IMAGE_FOLDER, type Scanner } from './trivy.ts';

interface Attempt {
  failure?: { reason: FailureReason; message: string };
}

const RESULT_LIFETIME_MS = 24 * 3_600_000;
const ATTEMPT_LIFETIME_MS = 10_000;

/**
 * The result for an image, from one scan for the whole pool. Throws `BusyError` until it is this key's turn, and is
 * undefined if Redis has lost the result at once. Three things are shared:
 *
 * - The result, by digest. Only content that has this digest is scanned, so no registry can falsify it.
 * - That a repository has served all of that content. Only then do its readers get the result.
 * - An attempt, by repository. So a registry that fails or stalls does so for its own users alone.
 */
export async function sharedScan(
  ctx: Context,
  image: Resolved,
  scanner: Scanner,
  settings: Settings,
): Promise<ScanResult | undefined> {
  const { digest } = image.manifest;
  const source = `${repositoryName(image.client.repository)}@${digest}`;
  const method = `${scanner.method} ${settings.maxReportBytes}`;
  const result = { name: `result ${digest} ${method}`, ttl: RESULT_LIFETIME_MS };
  const served = { name: `served ${source}`, ttl: RESULT_LIFETIME_MS };

  const known = (await ctx.shared(served.name)) ? await ctx.shared<ScanResult>(result.name) : undefined;
  if (known) return known;

  let computed: ScanResult | undefined;
  async function scanIn(directory: string, signal: AbortSignal): Promise<ScanResult> {
    const deadline = performance.now() + settings.timeout;
    await download([ctx.signal, signal], image, join(directory, IMAGE_FOLDER), settings);
    await ctx.share(served, () => true);
    const timeout = Math.max(Math.ceil(deadline - performance.now()), 1);
    return ctx.share(result, () => scanner.scan({ cwd: directory, timeout, signal }));
  }

  async function attempt(): Promise<Attempt> {
    try {
      computed = await scanner.scratch.scan(ctx, checkedSize(image, settings.maxImageBytes), scanIn);
      return {};
    } catch (error) {
      ctx.signal.throwIfAborted();
      if (!(error instanceof ScanFailure)) throw error;
      const message =
        error.reason === 'Timeout' ? `The scan took over ${settings.timeout / 1000} s` : error.message;
      return { failure: { reason: error.reason, message } };
    }
  }

  function lifetimeOf({ failure }: Attempt): number {
    if (!failure) return ATTEMPT_LIFETIME_MS;
    // A refused login is not cached, since another workload's may be accepted.
    return failure.reason === 'Unauthorized' ? 0 : settings.retryAfter;
  }

  const lease = { name: 'scans', limit: settings.concurrency };
  // A layer may be at an address that is closed to tenants, and their failure must not be the hub's.
  const name = `attempt ${source} ${method}${ctx.closedNetworks ? ' for tenants' : ''}`;
  const { failure } = await ctx.share({ name, ttl: lifetimeOf, lease }, attempt);
  if (failure) throw new ScanFailure(failure.reason, failure.message);
  return computed ?? ctx.shared<ScanResult>(result.name);
}

async function download(
  signals: AbortSignal[],
  image: Resolved,
  directory: string,
  settings: Settings,
): Promise<void> {
  const timeout = AbortSignal.timeout(settings.timeout);
  const signal = AbortSignal.any([...signals, timeout]);
  try {
    await pull(image, directory, signal);
    if (settings.trivy.server) await checkLayerIds(image, directory, signal);
  } catch (error) {
    if (timeout.aborted) throw new ScanFailure('Timeout', 'The download did not finish in time');
    if (error instanceof ScanFailure) throw error;
    const { code = 'an unknown error' } = error as NodeJS.ErrnoException;
    throw new ScanFailure('ScannerFailed', `The worker could not store the image: ${code}`);
  }
}
