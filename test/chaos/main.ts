import { randomInt } from 'node:crypto';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Command, InvalidArgumentError, Option } from 'commander';
import { createScratchDirectory } from '../../infra/os/scratch-directory.ts';
import { type Break, BREAKS, EXPOSED_BY } from './build.ts';
import type { Finding } from './checker/rules.ts';
import { FAULTS } from './faults.ts';
import { TOPOLOGIES } from './redis.ts';
import { Rig } from './rig.ts';
import { runChaos } from './run.ts';
import { faultsFor, schedule, type ScheduleOptions } from './schedule.ts';

const SHOWN_PER_RULE = 10;
/** 1 is kept for a broken guarantee. */
const CANNOT_RUN = 2;

interface Options extends ScheduleOptions {
  break?: Break;
  recovery?: boolean;
  trials: number;
  record?: boolean;
}

function count(text: string): number {
  if (!/^[1-9]\d{0,5}$/.test(text)) throw new InvalidArgumentError('Give a number from 1 to 999999.');
  return Number(text);
}

const command = new Command('npm run chaos --')
  .description('Runs Longshore under a random schedule of faults, and checks its guarantees.')
  .option('--seed <text>', 'fixes the schedule and the changes', String(randomInt(1e6)))
  .option('--faults <count>', 'how many faults to inject (default: each once)', count)
  .option('--fleet', 'a hub and two members, one of them behind agents, with the function deployed')
  .option('--only <names>', 'comma list of the faults to draw from', (text) => text.split(','))
  .addOption(new Option('--topology <name>', 'the Redis set-up').choices(TOPOLOGIES).default('single'))
  .addOption(
    new Option('--break <what>', 'remove a safeguard; the run must fail').choices(Object.keys(BREAKS)),
  )
  .addOption(
    new Option('--recovery', 'measure recovery times instead').conflicts([
      'faults',
      'only',
      'topology',
      'fleet',
      'break',
    ]),
  )
  .option('--trials <count>', 'for --recovery: trials of each quick fault', count, 5)
  .addOption(
    new Option('--record', 'as --recovery, and updates docs/reference/performance.md').implies({
      recovery: true,
    }),
  )
  .exitOverride(({ exitCode }) => process.exit(exitCode && CANNOT_RUN));

const options = command.parse().opts<Options>();
if (options.break) {
  options.only ??= EXPOSED_BY[options.break];
  options.fleet ||= options.only.some((name) => FAULTS[name]?.only === 'fleet');
  // A run ends at its first finding, which as a rule comes within a few faults.
  options.faults ??= 100;
}
const known = faultsFor(options.topology, options.fleet);
const unknown = options.only?.find((name) => !known.includes(name));
if (unknown !== undefined)
  command.error(
    `error: "${unknown}" is no fault of the ${options.topology} topology. It has: ${known.join(', ')}. Others need ${options.fleet ? 'no ' : ''}--fleet, or another --topology`,
  );

// The exit handlers end every process that the run has started.
for (const signal of ['SIGHUP', 'SIGINT', 'SIGTERM'] as const)
  process.on(signal, () => process.exit(CANNOT_RUN));

const scratch = await createScratchDirectory(join(tmpdir(), 'longshore-chaos-'));

async function run(): Promise<Finding[]> {
  const { seed, topology, fleet, break: broken } = options;
  if (options.recovery) {
    const { measureRecovery } = await import('./recovery/report.ts');
    const { replaceSection } = await import('../bench/report/document.ts');
    const lines: string[] = [];
    for await (const line of measureRecovery(scratch.path, options.trials)) {
      console.log(line);
      lines.push(line);
      if (options.record) await replaceSection('recovery', lines.join('\n'));
    }
    return [];
  }
  console.log(
    `Seed ${seed}, ${fleet ? 'a fleet, ' : ''}${topology} Redis${broken ? `, without the ${broken} check` : ''}`,
  );
  const rig = await Rig.start({ directory: scratch.path, seed, topology, fleet, broken });
  const findings = await runChaos(rig, schedule(options), console.log).finally(() => rig.stop());
  if (findings.length === 0) console.log('PASS');
  return findings;
}

let exitCode = CANNOT_RUN;
try {
  const findings = await run();
  for (const rule of new Set(findings.map((finding) => finding.rule))) {
    const same = findings.filter((finding) => finding.rule === rule);
    for (const { detail } of same.slice(0, SHOWN_PER_RULE)) console.log(`FAIL ${rule}: ${detail}`);
    if (same.length > SHOWN_PER_RULE) console.log(`and ${same.length - SHOWN_PER_RULE} more`);
  }
  exitCode = findings.length > 0 ? 1 : 0;
} catch (error) {
  console.error(error);
}

if (exitCode === 0) {
  await scratch.remove();
} else {
  await scratch.keep();
  const isDrawn = command.getOptionValueSource('seed') === 'default' && !options.recovery;
  const seed = isDrawn ? ['--seed', options.seed] : [];
  console.log(`Logs: ${scratch.path}`);
  console.log(`Repeat: npm run chaos -- ${[...seed, ...process.argv.slice(2)].join(' ')}`);
}
process.exit(exitCode);
