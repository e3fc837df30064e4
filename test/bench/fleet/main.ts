// `npm run bench:fleet`. docs/reference/performance.md has the method.
import { writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Command, InvalidArgumentError, Option } from 'commander';
import { createScratchDirectory } from '../../../infra/os/scratch-directory.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { describeEnvironment } from '../environment.ts';
import { CACHE, preparePrograms } from '../programs.ts';
import { type IsolationOptions, measureIsolation } from './isolation.ts';
import { type FleetResults, record, render } from './report.ts';
import { measureScale, type Sizes, SLOW_EVERY } from './scale.ts';

const LAST_RUN = join(CACHE, 'last-fleet-run.json');

interface Options extends Sizes, IsolationOptions {
  only?: keyof FleetResults;
  record?: boolean;
  render?: boolean;
}

const atLeast = (least: number) => (text: string) => {
  if (/^\d{1,6}$/.test(text) && Number(text) >= least) return Number(text);
  throw new InvalidArgumentError(`Give a whole number of at least ${least}.`);
};

const parseSizes = (text: string): number[] =>
  [...new Set(text.split(',').map(atLeast(2)))].sort((a, b) => a - b);

function parseShare(text: string): number {
  if (Number(text) > 0 && Number(text) <= 1) return Number(text);
  throw new InvalidArgumentError('Give a number above 0 and at most 1.');
}

function fail(error: unknown): never {
  console.error(messageOf(error));
  // Every process that was started ends with this one.
  process.exit(1);
}

async function measure(options: Options): Promise<void> {
  const { only, clusters, active } = options;
  if (process.platform !== 'linux') throw new Error('The benchmark needs Linux, because it reads /proc');
  if (clusters.some((size) => size % (active * SLOW_EVERY) !== 0)) {
    throw new Error(`Each of --clusters must be a multiple of ${SLOW_EVERY} times --active`);
  }
  const scratch = await createScratchDirectory(join(tmpdir(), 'longshore-bench-'));
  const programs = await preparePrograms(scratch.path);
  const environment = await describeEnvironment(programs);
  const results: FleetResults = {};
  async function keep(row: FleetResults): Promise<void> {
    await writeFile(LAST_RUN, JSON.stringify(Object.assign(results, row)));
    if (options.record) await record(row);
  }
  if (only !== 'isolation') {
    console.error('Measuring scale');
    for await (const scale of measureScale(programs, options, fail))
      await keep({ scale: { ...environment, ...scale } });
  }
  if (only !== 'scale') {
    console.error('Measuring isolation');
    for await (const series of measureIsolation(programs, options, fail))
      await keep({ isolation: { ...environment, series } });
  }
  await scratch.remove();
  console.log(await render(results));
  console.log(`Every figure is in ${LAST_RUN}`);
}

const options = new Command('npm run bench:fleet --')
  .description('Measures Longshore with many clusters, and how one affects another')
  .addOption(new Option('--only <row>', 'one row').choices(['scale', 'isolation']))
  .option('--clusters <counts>', 'comma list of the sizes that the fleet grows to', parseSizes, [200, 1000])
  .option('--active <count>', 'how many of them change, behind the latency', atLeast(1), 20)
  .option('--widgets <count>', 'widgets in each', atLeast(1), 10)
  .option('--latency <ms>', 'added to a round trip', atLeast(0), 100)
  .option('--idle <seconds>', 'length of each idle reading', atLeast(1), 30)
  .option('--soak <seconds>', 'length of the soak', atLeast(10), 120)
  .option('--rounds <count>', 'rounds of the isolation row', atLeast(1), 2)
  .option('--flood-scale <factor>', 'shrinks the isolation row, for a quick try', parseShare, 1)
  .addOption(new Option('--record', 'updates the rows in results.json and the docs').conflicts('floodScale'))
  .addOption(
    new Option('--render', 'generates the docs from results.json, and measures nothing').conflicts('record'),
  )
  .parse()
  .opts<Options>();

await (options.render ? record({}) : measure(options)).catch(fail);
