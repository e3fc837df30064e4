import { existsSync } from 'node:fs';
import { readFile, stat, writeFile } from 'node:fs/promises';
import { basename, join, resolve } from 'node:path';
import { z } from 'longshore';
import { type Document, parseDocument } from 'yaml';
import { invalid } from './early-exit.ts';
import { secretsInUrl } from './redactor.ts';
import type { ProjectInfo } from './types.ts';

/** In the order in which Pulumi looks. */
const EXTENSIONS = ['.json', '.yaml', '.yml'];
/** By these Pulumi picks a Python toolchain that makes a virtual environment by itself. */
const LOCK_FILES = ['poetry.lock', 'uv.lock'];
const MAX_FILE_BYTES = 2 * 2 ** 20;

const ProjectFile = z.object({
  name: z
    .string()
    .regex(/^[\w.-]{1,100}$/, 'must be up to 100 letters, digits, dots, hyphens and underscores'),
  runtime: z.preprocess(
    (runtime) => (typeof runtime === 'string' ? { name: runtime } : runtime),
    z.object({ name: z.string().min(1).max(100), options: z.record(z.string(), z.unknown()).nullish() }),
  ),
  main: z.string().nullish(),
  backend: z.object({ url: z.string().nullish() }).nullish(),
  stackConfigDir: z.string().nullish(),
  /** As text, it is the old name of `stackConfigDir`. */
  config: z.unknown().optional(),
  packages: z.unknown().optional(),
});

export interface Project {
  directory: string;
  info: ProjectInfo;
  backend: string | undefined;
  /** Whether `pulumi install` could have anything to do that an update does not do by itself. */
  hasDependencies: boolean;
  /** Gives a Python project a virtual environment if it names none, or pip would install for every Stack of the worker. */
  confineInstall(virtualenv: string): Promise<void>;
  /** Where the project keeps the settings of the stack with this short name. */
  stackFile(name: string): string;
}

/** A file of the source, which may be missing. No error quotes it, since it may hold a secret. */
export async function readYaml(path: string, schema = 'core'): Promise<Document | undefined> {
  const stats = await stat(path).catch(() => undefined);
  if (!stats) return undefined;
  const name = basename(path);
  if (!stats.isFile() || stats.size > MAX_FILE_BYTES)
    throw invalid(`${name} must be a file of at most 2 MiB`);
  const document = parseDocument(await readFile(path, 'utf8'), { schema, uniqueKeys: false, merge: true });
  // Pulumi reads the first document alone.
  const error = document.errors.find(({ code }) => code !== 'MULTIPLE_DOCS');
  if (error) throw invalid(`${name} is not valid YAML at line ${error.linePos?.[0].line}: ${error.code}`);
  document.errors = [];
  return document;
}

export function plainValue(document: Document, path: string): unknown {
  try {
    return JSON.parse(JSON.stringify(document.toJS()));
  } catch {
    throw invalid(`${basename(path)} has an alias that is unknown, circular or expands too far`);
  }
}

export async function openProject(directory: string): Promise<Project> {
  const extension = EXTENSIONS.find((its) => existsSync(join(directory, `Pulumi${its}`))) ?? '.yaml';
  const path = join(directory, `Pulumi${extension}`);
  const document = await readYaml(path);
  if (!document) throw invalid('The source has no Pulumi.yaml');
  const parsed = ProjectFile.safeParse(plainValue(document, path));
  if (!parsed.success) {
    const [issue] = parsed.error.issues as [z.core.$ZodIssue];
    throw invalid([basename(path), issue.path.join('.'), issue.message].filter(Boolean).join(': '));
  }
  const { name, runtime, main, stackConfigDir, config, packages } = parsed.data;
  const backend = parsed.data.backend?.url || undefined;
  const configDir = stackConfigDir ?? (typeof config === 'string' ? config : '');
  const has = (file: string): boolean =>
    [directory, resolve(directory, main ?? '')].some((place) => existsSync(join(place, file)));
  const { virtualenv, toolchain } = runtime.options ?? {};
  const usesWorkersPython =
    runtime.name === 'python' && !virtualenv && (toolchain ? toolchain === 'pip' : !LOCK_FILES.some(has));
  const hasManifest = has('requirements.txt') || has('pyproject.toml');
  const isBare = runtime.name === 'yaml' || (usesWorkersPython && !hasManifest);
  const isPublic = backend && !/@|password/i.test(backend) && secretsInUrl(backend).length === 0;
  return {
    directory,
    info: { name, runtime: runtime.name, ...(isPublic && { backend }) },
    backend,
    hasDependencies: Boolean(packages) || !isBare,
    async confineInstall(place) {
      if (usesWorkersPython && hasManifest) {
        await setRuntime(path, { ...runtime, options: { ...runtime.options, virtualenv: place } });
      }
    },
    stackFile: (stack) => join(directory, configDir, `Pulumi.${stack}${extension}`),
  };
}

async function setRuntime(path: string, runtime: object): Promise<void> {
  const document = (await readYaml(path))!;
  document.set('runtime', document.createNode(runtime));
  await writeFile(
    path,
    path.endsWith('.json') ? JSON.stringify(document) : document.toString({ lineWidth: 0 }),
  );
}

/** A project without a program, which can only be destroyed. */
export async function writeProject(
  directory: string,
  { name, runtime, backend }: ProjectInfo,
): Promise<Project> {
  const file = { name, runtime, ...(backend && { backend: { url: backend } }) };
  await writeFile(join(directory, 'Pulumi.yaml'), JSON.stringify(file));
  return { ...(await openProject(directory)), hasDependencies: false };
}
