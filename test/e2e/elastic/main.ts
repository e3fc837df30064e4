// `npm run test:elastic`: fetches what the tests need, and runs them in a network namespace that has only loopback.
// Elasticsearch's readiness port listens on every interface, and the Pods' addresses must be free.
import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { findPrograms } from '../../../infra/sandbox/programs.ts';
import { fetchPrograms } from '../containers/programs.ts';
import { exitUnlessPossible } from '../containers/setup.ts';
import { fetchImages } from './images.ts';

exitUnlessPossible();
const programs = await fetchPrograms();
await fetchImages(programs);
await findPrograms(['redis-server', 'kube-controller-manager'], console.log);

const vitest = ['npx', 'vitest', 'run', `--config=${join(import.meta.dirname, 'vitest.config.ts')}`];
const script = 'env "PATH=$0" "LD_LIBRARY_PATH=$1" ip link set lo up && shift && exec "$@"';
const { PATH, LD_LIBRARY_PATH } = programs.env;
const command = ['--net', 'sh', '-c', script, PATH!, LD_LIBRARY_PATH!, ...vitest, ...process.argv.slice(2)];
process.exitCode = spawnSync('unshare', command, { stdio: 'inherit' }).status ?? 1;
