// The other tests rely on a host to keep their daemons away from the machine.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { expect, inject, onTestFinished, test } from 'vitest';
import { Host } from './host.ts';

const { env } = inject('programs');

test('a host has no link, and reaches neither the machine’s files nor its kernel settings', async () => {
  const host = await Host.start(env);
  onTestFinished(() => host.stop());
  const files = ['/etc', '/opt', '/run', '/var/lib', '/var/log'].map((folder) =>
    join(folder, 'longshore-host-test'),
  );
  await host.run(['touch', ...files]);
  expect(files.filter(existsSync)).toEqual([]);
  expect(await host.run(['ip', 'route'])).toBe('');
  await expect(host.run(['test', '-w', '/proc/sys/vm/swappiness'])).rejects.toThrow('failed');
});

test('a host leaves no cgroup or file behind when its owner is killed', async () => {
  const script = `const { Host } = await import(${JSON.stringify(join(import.meta.dirname, 'host.ts'))});
    const host = await Host.start(${JSON.stringify(env)});
    host.startDaemon('sleep', '1000');
    console.log(host.path(''));`;
  const owner = spawn(process.execPath, ['--import=tsx', '--input-type=module', '--eval', script]);
  const [directory] = await once(createInterface(owner.stdout), 'line');
  const left = [directory, ...readFileSync(join(directory, 'cgroups'), 'utf8').trim().split('\n')];
  expect(left.filter(existsSync)).toEqual(left);
  owner.kill('SIGKILL');
  await expect.poll(() => left.filter(existsSync)).toEqual([]);
});
