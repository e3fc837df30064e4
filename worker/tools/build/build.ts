// `longshore build`: writes a folder from which Docker builds an operator's image and Helm installs it.
//
//   Dockerfile    copies app/ onto Node's image, and runs nothing, so it needs no network and no emulator
//   app/          the project's compiled functions, their packages, and this copy of Longshore
//   chart/        the chart of this release
//   values.yaml   the image, the profile, and the functions' CRDs, permissions and webhooks
import { execFile } from 'node:child_process';
import { mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { promisify } from 'node:util';
import { parse } from 'yaml';
import { createScratchDirectory } from '../../../infra/os/scratch-directory.ts';
import { isModulePath } from '../../manager/loader.ts';
import type { SettingValues } from '../../manager/settings/settings.ts';
import type { ChartValues } from '../../manifests/chart-values.ts';
import { toYaml } from '../../manifests/yaml.ts';
import { HOME } from '../../model/release.ts';
import { packageName } from '../init/init.ts';
import { print, shellWord } from '../output.ts';
import type { BUILD } from '../settings.ts';
import { bundle } from './bundle.ts';
import { checkReplaceable, checksumsOf, type Files, replaceFolder, sha256, writeFiles } from './folder.ts';
import { filesIn } from './packages.ts';

const CHART = join(HOME, 'infra/deploy/chart');
const NEED_TOOLS = ['vulnerabilities', 'stack'];
/** Helm's limit for a release. It leaves room for `-system` in the namespace's name. */
const LONGEST_NAME = 53;

const DOCKERFILE = `# Written by \`longshore build\`, which replaces this folder each time.
FROM node:24-slim
ENV NODE_ENV=production LONGSHORE_LISTEN=0.0.0.0:8080 PATH=/app/bin:$PATH
WORKDIR /app
COPY app/node_modules node_modules
COPY app/bin bin
COPY app/functions functions
# A number, because Kubernetes cannot check \`runAsNonRoot\` against a name.
USER 1000:1000
EXPOSE 8080
ENTRYPOINT ["/app/bin/init", "longshore"]
CMD ["--help"]
`;

const INIT = `#!/bin/sh
# Process 1. Every \`ctx.exec\` leaves an orphan, which Node would never reap, and a waiting shell does.
"$@" &
trap 'signalled=1; kill $! 2>/dev/null' TERM INT
until signalled=; wait $!; status=$?; [ -z "$signalled" ]; do :; done
exit $status
`;

const OWN = 'node_modules/longshore';
const MAIN = `${OWN}/dist/worker/cli/main.js`;
const COMMAND = `#!/bin/sh
exec node "\${0%/*}/../${MAIN}" "$@"
`;

export async function build({
  functions,
  namespaces,
  image,
  out,
}: SettingValues<typeof BUILD>): Promise<void> {
  const needy = functions.find((entry) => NEED_TOOLS.includes(entry));
  if (needy)
    throw new Error(`${needy} needs programs that this image lacks. Install it from the image \`tools\``);
  const modules = functions.filter(isModulePath);
  if (modules.length === 0)
    throw new Error('--functions names no module of this project, such as ./controller.ts');
  checkReplaceable(out);

  const { files: app, entries, omitted } = await bundle(modules);
  app.set('bin/init', INIT).set('bin/longshore', COMMAND);
  const described = await describe(
    app,
    functions.map((entry) => entries.get(entry) ?? entry),
    namespaces,
  );

  const files: Files = new Map([...app].map(([path, content]) => [join('app', path), content]));
  files.set('Dockerfile', DOCKERFILE).set('.dockerignore', '*\n!app\n');
  const name = packageName(basename(process.cwd())).slice(0, LONGEST_NAME).replace(/-$/, '');
  // A tag that follows the contents makes an upgrade restart the pods exactly when the code has changed.
  const { repository = name, tag = sha256(checksumsOf(files)).slice(0, 12) } = image ?? {};
  const definitions = Object.values(described.definitions);
  const profile =
    definitions.length > 1 && definitions.some(({ dedicated }) => dedicated) ? 'standard' : 'small';
  const values = { profile, image: { repository, tag }, namespaces, ...described };
  files.set(
    'values.yaml',
    `# Written by \`longshore build\`. Give Helm your own values in a second file.\n${toYaml(values)}`,
  );
  for (const path of filesIn(CHART)) files.set(join('chart', path), readFileSync(join(CHART, path)));
  replaceFolder(out, files);

  // Helm would take a bare `build/chart` for a repository's chart if the folder were missing.
  const pathOf = (path: string): string => shellWord(join(out, path).replace(/^(?![./])/, './'));
  const pushed = image ? repository : `"$REGISTRY"/${repository}`;
  const lines = [
    ...omitted.map((each) => `Left out the optional package ${each}, which has native code.`),
    `Wrote ${described.functions.join(', ')} to ${out}. ${image ? 'Now' : 'Set REGISTRY to one that your cluster pulls from, and'} run:`,
    '',
    `  docker build --push --tag ${pushed}:${tag} ${pathOf('')}`,
    `  helm upgrade --install ${name} ${pathOf('chart')} --values ${pathOf('values.yaml')} ` +
      `${image ? '' : `--set image.repository=${pushed} `}--namespace ${name}-system --create-namespace --wait`,
  ];
  await print(`${lines.join('\n')}\n`);
}

/** Loads the functions as a pod will, away from the project, so that whatever they lack there fails now. */
async function describe(
  app: Files,
  entries: string[],
  namespaces: string[] | undefined,
): Promise<ChartValues> {
  const scratch = await createScratchDirectory(join(tmpdir(), 'longshore-build-'));
  const cwd = scratch.path;
  try {
    // Longshore is most of the files, and a link does as well.
    writeFiles(cwd, new Map([...app].filter(([path]) => !path.startsWith(`${OWN}/`))));
    mkdirSync(join(cwd, 'node_modules'), { recursive: true });
    symlinkSync(HOME, join(cwd, OWN));
    const args = [MAIN, 'manifests', 'values', '--functions', entries.join()];
    const env = {
      ...process.env,
      NODE_ENV: 'production',
      NODE_PATH: '',
      WATCH_NAMESPACE: namespaces?.join() ?? '',
    };
    const { stdout } = await promisify(execFile)(process.execPath, args, {
      cwd,
      env,
      maxBuffer: Infinity,
    }).catch(({ stderr }: { stderr: string }) => {
      const cause = stderr
        .trim()
        .replace(/^error: /m, '')
        .replaceAll(cwd, '/app');
      throw new Error(`the functions would not load in the image: ${cause}`);
    });
    // A function may print as it loads.
    return parse(stdout.slice(stdout.search(/^functions:$/m))) as ChartValues;
  } finally {
    await scratch.remove();
  }
}
