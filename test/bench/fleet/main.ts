// `npm run bench:fleet`. docs/reference/performance.md has the method.
import { writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Command, InvalidArgumentError, Option } from 'commander';
import { createScratchDirectory } from '../../../infra/os/scratch-directory.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { describeEnvironment } from '../environment.ts';
import { CACHE, preparePrograms } from '../programs.ts';
import { measureIsolation } from './isolation.ts';
import { type FleetResults, record, render } from './report.ts';
import { measureScale, type Sizes } from './scale.ts';

const LAST_RUN = join(CACHE, 'last-fleet-run.json');

interface Options extends Sizes {
  only?: keyof FleetResults;
  rounds: number;
  floodScale: number;
  record?: boolean;
  render?: boolean;
}

const atLeast = (least: number) => (text: string) => {
  if (/^\d{1,6}$/.test(text) && Number(text) >= least) return Number(text);
  throw new InvalidArgumentError(`Give a whole number of at least ${least}.`);
};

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
  const { only, rounds, floodScale, clusters, active, servers, widgets, latency, idle, soak } = options;
  if (process.platform !== 'linux') throw new Error('The benchmark needs Linux, because it reads /proc');
  if (active > clusters) throw new Error('--active cannot be more than --clusters');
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
    const sizes = { clusters, active, servers, widgets, latency, idle, soak };
    await keep({ scale: { ...environment, ...(await measureScale(programs, sizes, fail)) } });
  }
  if (only !== 'scale') {
    console.error('Measuring isolation');
    const series = await measureIsolation(programs, { rounds, scale: floodScale }, fail);
    await keep({ isolation: { ...environment, series } });
  }
  await scratch.remove();
  console.log(await render(results));
  console.log(`Every figure is in ${LAST_RUN}`);
}

const options = new Command('npm run bench:fleet --')
  .description('Measures a watcher, a worker and a Redis that serve many clusters')
  .addOption(new Option('--only <row>', 'one row').choices(['scale', 'isolation']))
  .option('--clusters <count>', 'registrations', atLeast(2), 200)
  .option('--active <count>', 'how many of them change, and are behind the latency', atLeast(1), 40)
  .option('--servers <count>', 'API servers that they share, beside the hub', atLeast(1), 3)
  .option('--widgets <count>', 'widgets in each', atLeast(1), 10)
  .option('--latency <ms>', 'added to a round trip', atLeast(0), 100)
  .option('--idle <seconds>', 'length of each idle reading', atLeast(1), 60)
  .option('--soak <seconds>', 'length of the soak', atLeast(10), 1200)
  .option('--rounds <count>', 'rounds of the isolation row', atLeast(1), 3)
  .option('--flood-scale <factor>', 'shrinks the isolation row, for a quick try', parseShare, 1)
  .addOption(new Option('--record', 'updates the rows in results.json and the docs').conflicts('floodScale'))
  .addOption(
    new Option('--render', 'generates the docs from results.json, and measures nothing').conflicts('record'),
  )
  .parse()
  .opts<Options>();

await (options.render ? record({}) : measure(options)).catch(fail);
