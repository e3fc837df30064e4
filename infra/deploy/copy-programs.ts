// Used by the Dockerfile, so that the image holds the versions that the sandbox pins.
import { cp } from 'node:fs/promises';
import { join } from 'node:path';
import { Argument, Command } from 'commander';
import { ALL_PROGRAMS, findPrograms, type Program } from '../sandbox/programs.ts';

await new Command('copy-programs')
  .argument('<directory>', 'receives the programs')
  .addArgument(new Argument('<programs...>').choices(ALL_PROGRAMS))
  .action(async (directory: string, names: Program[]) => {
    for (const [name, path] of Object.entries(await findPrograms(names, console.log))) {
      await cp(path, join(directory, name), { dereference: true });
    }
  })
  .parseAsync();
