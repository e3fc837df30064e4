// `npm run bench`. docs/reference/performance.md has the method.
import { writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { Command, InvalidArgumentError, Option } from 'commander';
import { format } from 'prettier';
import { createScratchDirectory } from '../../infra/os/scratch-directory.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { type Options, runExperiment } from './bench.ts';
import { describeEnvironment } from './environment.ts';
import { CACHE, preparePrograms } from './programs.ts';
import { record } from './report/document.ts';
import type { Results } from './report/results.ts';
import { costsTable, resultsTable } from './report/tables.ts';
import { coldStart } from './rows/cold-start.ts';
import { converge } from './rows/converge.ts';
import { distant, roundTrips } from './rows/distant.ts';
import { failover } from './rows/failover.ts';
import { idle } from './rows/idle.ts';
import { large } from './rows/large.ts';
import { latency } from './rows/latency.ts';
import { memory } from './rows/memory.ts';
import { rbac } from './rows/rbac.ts';
import { requests } from './rows/requests.ts';
import { scaling } from './rows/scaling.ts';

const EXPERIMENTS = [
  converge,
  latency,
  roundTrips,
  distant,
  scaling,
  failover,
  large,
  requests,
  idle,
  memory,
  coldStart,
  rbac,
];
const ROWS = EXPERIMENTS.flatMap(({ rows }) => rows);
const LAST_RUN = join(CACHE, 'last-run.json');

function parseRows(text: string): string[] {
  const rows = text.split(',').map((row) => row.trim());
  if (rows.every((row) => ROWS.includes(row))) return rows;
  throw new InvalidArgumentError(`The rows are ${ROWS.join(', ')}.`);
}

function parseRounds(text: string): number {
  if (/^[1-9]\d?$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Give a whole number from 1 to 99.');
}

function parseScale(text: string): number {
  if (Number(text) > 0 && Number(text) <= 1) return Number(text);
  throw new InvalidArgumentError('Give a number above 0 and at most 1.');
}

async function measure(options: Options & { record?: boolean }): Promise<void> {
  if (process.platform !== 'linux') throw new Error('The benchmark needs Linux, because it reads /proc');
  const scratch = await createScratchDirectory(join(tmpdir(), 'longshore-bench-'));
  const programs = await preparePrograms(scratch.path);
  const environment = { ...(await describeEnvironment(programs)), rounds: options.rounds };
  const results: Results = {};
  for (const experiment of EXPERIMENTS) {
    const name = experiment.rows.filter((row) => options.only.includes(row)).join(' and ');
    if (!name) continue;
    console.error(`Measuring ${name}`);
    const start = performance.now();
    const rows = await runExperiment(experiment, programs, options).catch((error: unknown) => {
      const left = options.only.filter((row) => !results[row]);
      throw new Error(
        `${messageOf(error)}\nFinished rows are saved. For the rest, add: --only ${left.join(',')}`,
      );
    });
    for (const [row, series] of Object.entries(rows)) results[row] = { ...environment, series };
    await writeFile(LAST_RUN, JSON.stringify(results));
    if (options.record) await record(results);
    console.error(`  ${name} took ${Math.round((performance.now() - start) / 1000)} s`);
  }
  await scratch.remove();
  const tables = [resultsTable(results), costsTable(results)].filter((table) => table.startsWith('|'));
  console.log(await format(tables.join('\n\n'), { parser: 'markdown' }));
  if (options.scale < 1) console.log(`The sizes were ${options.scale} times those that the table names.`);
  console.log(`Every round's figures are in ${LAST_RUN}`);
}

const options = new Command('npm run bench --')
  .description(
    'Measures Longshore beside controller-runtime and @kubernetes/client-node, on a real API server',
  )
  .option('--only <rows>', 'comma list of rows', parseRows, ROWS)
  .option('--rounds <count>', 'turns for each side', parseRounds, 3)
  .option('--scale <factor>', 'shrinks every size, for a quick try', parseScale, 1)
  .option('--alone', 'leaves out the other sides and the ceiling')
  .option('--profile <directory>', "saves V8 CPU profiles of Longshore's processes", (path) => resolve(path))
  .addOption(
    new Option('--record', 'updates these rows in results.json and the docs').conflicts([
      'scale',
      'alone',
      'profile',
    ]),
  )
  .addOption(
    new Option('--render', 'generates the docs from results.json, and measures nothing').conflicts('record'),
  )
  .parse()
  .opts<Options & { record?: boolean; render?: boolean }>();

try {
  await (options.render ? record({}) : measure(options));
} catch (error) {
  console.error(messageOf(error));
  // Every process that was started ends with this one.
  process.exit(1);
}
