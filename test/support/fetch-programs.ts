import { ALL_PROGRAMS, findPrograms } from '../../infra/sandbox/programs.ts';
import { pulumiPrograms } from './pulumi-programs.ts';

/** Runs before all test files, so that no download counts against a test's time limit. */
export async function setup() {
  await findPrograms(ALL_PROGRAMS, console.log);
  await pulumiPrograms(console.log);
}
