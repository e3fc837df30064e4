// `npm run bench:audit`. docs/reference/performance.md has the method.
import { Command, InvalidArgumentError, Option } from 'commander';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { describeRun } from '../environment.ts';
import { replaceSection } from '../report/document.ts';
import { formatNumber, formatSpread, median } from '../report/statistics.ts';
import { measure, type Timings } from './measure.ts';

function parseCount(text: string): number {
  if (/^[1-9]\d{0,5}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Give a whole number above 0.');
}

function fail(error: unknown): never {
  console.error(messageOf(error));
  // Every process that was started ends with this one.
  process.exit(1);
}

function tableOf(timings: Timings, count: number): string {
  const row = (title: string, name: keyof Timings, target?: number) => {
    const ratio = median(timings.trivy) / median(timings[name]);
    const verdict = target ? `Over ${target}: ${ratio > target ? 'met' : 'missed'}` : '';
    return `| ${title} | ${formatSpread(timings[name].map((ms) => ms / 1000))} | ${formatNumber(ratio)} | ${verdict} |`;
  };
  return [
    `| ${formatNumber(count)} workloads | Seconds | Times as fast as Trivy | Target |`,
    '| --- | --: | --: | --- |',
    row('`trivy config`', 'trivy'),
    row('Evaluation', 'evaluation', 100),
    row('Evaluation, with the start of Node', 'process'),
    row('End to end', 'endToEnd', 1),
  ].join('\n');
}

const { workloads, rounds, record } = new Command('npm run bench:audit --')
  .description('Measures config-audit beside one batched run of trivy config')
  .option('--workloads <count>', 'how many', parseCount, 1000)
  .option('--rounds <count>', "Longshore's rounds. Trivy runs once", parseCount, 3)
  .addOption(new Option('--record', 'updates docs/reference/performance.md').conflicts('workloads'))
  .parse()
  .opts<{ workloads: number; rounds: number; record?: boolean }>();

const { date, commit, machine, versions } = await describeRun(['trivy']);
const table = tableOf(await measure(workloads, rounds, fail).catch(fail), workloads);
const text = `${table}\n\nThe median and range of ${rounds} rounds, and one run of Trivy, on ${date} at ${commit}: ${machine}.\n${versions}.`;
console.log(text);
if (record) await replaceSection('audit', text);
