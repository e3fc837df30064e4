// The runner: the program of an update's pod, bundled into one file. The init container runs `fetch`, and Pulumi's
// container `update`. Its log has the names of steps, and nothing that a program or a source says.
import { writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Log, messageOf, programsUntil } from 'longshore';
import type { EngineContext } from '../pulumi/types.ts';
import { fetchStep } from './fetch-step.ts';
import { INPUTS_DIRECTORY, INPUTS_FILE } from './layout.ts';
import { updateStep } from './update-step.ts';

const stop = new AbortController();
for (const name of ['SIGTERM', 'SIGINT'])
  process.on(name, () => stop.abort(new Error('The pod was stopped')));

const line: Log['info'] = (first: object | string, second?: string) => console.log(second ?? first);
const ctx: EngineContext = {
  ...programsUntil(stop.signal),
  signal: stop.signal,
  log: { debug: line, info: line, warn: line, error: line },
  cluster: { name: '', tenant: '', labels: {} },
  // Only the backend's own lock reaches from one pod to another.
  lease: async (_, work) => work({ id: '' }),
};

try {
  const inputs = JSON.parse(await readFile(join(INPUTS_DIRECTORY, INPUTS_FILE), 'utf8')) as never;
  await (process.argv[2] === 'fetch' ? fetchStep(inputs, ctx) : updateStep(inputs, ctx));
  process.exit(0);
} catch (error) {
  console.error(messageOf(error));
  writeFileSync('/dev/termination-log', messageOf(error));
  process.exit(1);
}
