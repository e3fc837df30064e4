// `npm run bench:stack`. docs/reference/performance.md has the method.
import { Command, InvalidArgumentError } from 'commander';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { describeRun } from '../environment.ts';
import { replaceSection } from '../report/document.ts';
import { formatSpread, median } from '../report/statistics.ts';
import { measure, type Step, type Timings } from './measure.ts';

const TARGET = 1.3;
const TITLES: Record<Step, string> = {
  create: 'Create',
  change: 'Change',
  destroy: 'Destroy',
  four: 'Four creates at once',
};

function parseRounds(text: string): number {
  if (/^[1-9]\d?$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Give a whole number from 1 to 99.');
}

function fail(error: unknown): never {
  console.error(messageOf(error));
  // Every process that was started ends with this one.
  process.exit(1);
}

function tableOf(timings: Timings): string {
  const seconds = (values: number[]) => formatSpread(values.map((ms) => ms / 1000));
  const rows = Object.entries(timings).map(([step, { stack, same, shortest }]) => {
    const beside = (bare: number[]) => {
      const ratio = median(stack) / median(bare);
      return `${seconds(bare)} | ${ratio.toFixed(2)}: ${ratio <= TARGET ? 'met' : 'missed'}`;
    };
    return `| ${TITLES[step as Step]} | ${seconds(stack)} | ${beside(same)} | ${beside(shortest)} |`;
  });
  const target = `Ratio, at most ${TARGET}`;
  const head = `| Seconds | Stack | Same commands | ${target} | Fewest commands | ${target} |`;
  return [head, '| --- | --: | --: | --- | --: | --- |', ...rows].join('\n');
}

const { rounds, record } = new Command('npm run bench:stack --')
  .description('Measures Stacks beside the same steps with the bare Pulumi CLI')
  .option('--rounds <count>', 'how many', parseRounds, 3)
  .option('--record', 'updates docs/reference/performance.md')
  .parse()
  .opts<{ rounds: number; record?: boolean }>();

const { date, commit, machine, versions } = await describeRun([]);
const { timings, version } = await measure(rounds, fail).catch(fail);
const text = `${tableOf(timings)}

Four Stacks were in the middle of a create at the same moment, one on each of four workers.

The median and range of ${rounds} rounds, on ${date} at ${commit}: ${machine}.
Pulumi ${version}, ${versions}.`;
console.log(text);
if (record) await replaceSection('stack', text);
