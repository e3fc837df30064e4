// Used by the Dockerfile, so that the image holds the versions that the sandbox pins.
import { cp } from 'node:fs/promises';
import { join } from 'node:path';
import { Command } from 'commander';
import { findPrograms } from '../sandbox/programs.ts';

await new Command('copy-programs')
  .argument('<directory>', "receives the control plane's programs")
  .action(async (directory: string) => {
    const programs = await findPrograms(
      ['etcd', 'kube-apiserver', 'kube-controller-manager', 'kubectl'],
      console.log,
    );
    for (const [name, path] of Object.entries(programs)) {
      await cp(path, join(directory, name), { dereference: true });
    }
  })
  .parseAsync();
