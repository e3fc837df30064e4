// `npm run bench:stack`. docs/reference/performance.md has the method.
import { Command, InvalidArgumentError } from 'commander';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { describeRun } from '../environment.ts';
import { replaceSection } from '../report/document.ts';
import { formatNumber, formatSpread, median } from '../report/statistics.ts';
import { measure, type Step, type Timings } from './measure.ts';
import { measurePods, type PodTimings } from './pods.ts';

const TARGET = 1.3;
const POD_TARGET_SECONDS = 5;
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

const seconds = (values: number[]) => formatSpread(values.map((ms) => ms / 1000));

function tableOf(timings: Timings): string {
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

function podTableOf({ stack, bare }: PodTimings): string {
  const over = (median(stack) - median(bare)) / 1000;
  const verdict = `${formatNumber(over)}: ${over <= POD_TARGET_SECONDS ? 'met' : 'missed'}`;
  return [
    `| Seconds | Stack | \`pulumi up\` | Difference, at most ${POD_TARGET_SECONDS} |`,
    '| --- | --: | --: | --- |',
    `| Change | ${seconds(stack)} | ${seconds(bare)} | ${verdict} |`,
  ].join('\n');
}

const { rounds, pods, record } = new Command('npm run bench:stack --')
  .description('Measures Stacks beside the same steps with the bare Pulumi CLI')
  .option('--rounds <count>', 'how many', parseRounds, 3)
  .option(
    '--pods',
    'measures the pod runner in place of the local one, and needs what `npm run test:e2e` needs',
  )
  .option('--record', 'updates docs/reference/performance.md')
  .parse()
  .opts<{ rounds: number; pods?: boolean; record?: boolean }>();

async function run(): Promise<{ figures: string; version: string }> {
  if (pods) {
    const { timings, version } = await measurePods(rounds);
    return { figures: podTableOf(timings), version };
  }
  const { timings, version } = await measure(rounds, fail);
  const proof = 'Four Stacks were in the middle of a create at the same moment, one on each of four workers.';
  return { figures: `${tableOf(timings)}\n\n${proof}`, version };
}

const { date, commit, machine, versions } = await describeRun([]);
const { figures, version } = await run().catch(fail);
const text = `${figures}

The median and range of ${rounds} rounds, on ${date} at ${commit}: ${machine}.
Pulumi ${version}, ${versions}.`;
console.log(text);
if (record) await replaceSection(pods ? 'stack-pods' : 'stack', text);
