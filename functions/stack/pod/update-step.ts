// The pod's second step, in Pulumi's image. It makes the update, and stores its record at the API server as it goes.
import { readFile } from 'node:fs/promises';
import type { IncomingMessage } from 'node:http';
import { request } from 'node:https';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { parseEnv } from 'node:util';
import { messageOf } from 'longshore';
import { execute, type UpdateRecord } from '../execute.ts';
import { readPulumiSettings } from '../pulumi/settings.ts';
import type { EngineContext } from '../pulumi/types.ts';
import { fetchedProject } from './fetch-step.ts';
import { CA_FILE, ENV_FILE, INPUTS_DIRECTORY, type UpdateInputs } from './layout.ts';

/** Outlasts a restart of the API server. */
const PATIENCE_MS = 300_000;
/** A new Role takes a moment to count. A refusal that lasts means that the pod's account has been taken back. */
const PATIENCE_WITH_REFUSAL_MS = 10_000;
const ANSWER_MS = 20_000;
const RETRY_MS = 500;

export async function updateStep(
  { spec, hasSource, settings, record }: UpdateInputs,
  ctx: EngineContext,
): Promise<void> {
  const { inputs } = spec.request;
  const written = parseEnv(await readFile(ENV_FILE, 'utf8').catch(() => '')) as Record<string, string>;
  inputs.env = { ...(process.env as Record<string, string>), ...inputs.env, ...written };
  const save = (progress: UpdateRecord): Promise<void> => store(record, progress);
  const ended = await execute(spec, {
    ctx,
    settings: { ...readPulumiSettings({}), ...settings, isInPod: true },
    source: hasSource ? fetchedProject : undefined,
    save,
  });
  await save(ended);
  ctx.log.info(`The update has ended: ${ended.result.state}`);
}

async function store(target: UpdateInputs['record'], record: UpdateRecord): Promise<void> {
  const body = JSON.stringify({ status: { record: JSON.stringify(record) } });
  for (const startedAt = performance.now(); ; await delay(RETRY_MS)) {
    const answer = await patch(target, body).catch(messageOf);
    if (answer === 200) return;
    const isRefusal = typeof answer === 'number' && answer < 500 && answer !== 429;
    if (performance.now() - startedAt < (isRefusal ? PATIENCE_WITH_REFUSAL_MS : PATIENCE_MS)) continue;
    throw new Error(
      `The pod cannot store its record at the API server (${answer}), which a NetworkPolicy must let it reach`,
    );
  }
}

async function patch({ path, token }: UpdateInputs['record'], body: string): Promise<number | undefined> {
  const options = {
    method: 'PATCH',
    host: process.env.KUBERNETES_SERVICE_HOST,
    port: process.env.KUBERNETES_SERVICE_PORT,
    path,
    ca: await readFile(join(INPUTS_DIRECTORY, CA_FILE)),
    allowPartialTrustChain: true,
    headers: { authorization: `Bearer ${token}`, 'content-type': 'application/merge-patch+json' },
    signal: AbortSignal.timeout(ANSWER_MS),
  };
  const response = await new Promise<IncomingMessage>((resolve, reject) =>
    request(options, resolve).on('error', reject).end(body),
  );
  return response.on('error', () => {}).resume().statusCode;
}
