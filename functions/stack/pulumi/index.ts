import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { abridged } from 'longshore';
import { findTarget } from './backend.ts';
import { Claims } from './claims.ts';
import { CommandFailure, openCli } from './cli.ts';
import { EarlyExit, invalid } from './early-exit.ts';
import { checkVariables, passedEnv, podEnvironment, prepareEnvironment } from './environment.ts';
import { openProject, type Project, writeProject } from './project.ts';
import { Redactor, secretsInUrl } from './redactor.ts';
import type { PulumiSettings } from './settings.ts';
import { checkKeys } from './stack-file.ts';
import type { EngineContext, ProjectInfo, PulumiOutcome, PulumiRequest } from './types.ts';
import { type Conclusion, permalinkIn, runUpdate } from './update.ts';
import { checkVersion, versionOf } from './version.ts';

export * from './types.ts';
export { endClaims } from './claims.ts';
export { type PulumiSettings, readPulumiSettings } from './settings.ts';

const MAX_MESSAGE_LENGTH = 2000;
const SECRET_NAME = /TOKEN|SECRET|PASS|KEY|CREDENTIAL/i;

/** Throws unless this process can run Stacks. */
export async function checkPulumi(settings: PulumiSettings): Promise<void> {
  checkVersion(await versionOf(settings), settings, false);
  const { pluginDir } = settings;
  if (pluginDir && !(await stat(pluginDir).catch(() => undefined))?.isDirectory()) {
    throw new Error(`LONGSHORE_STACK_PLUGIN_DIR must be a directory, and ${pluginDir} is none`);
  }
}

/** Throws if the directory has no valid `Pulumi.yaml`. */
export async function readProject(directory: string): Promise<ProjectInfo> {
  return (await openProject(directory)).info;
}

/**
 * Runs one operation under the pool-wide lease of its backend stack. What Pulumi or the request is to blame for is an
 * outcome. It throws `BusyError` while another run has the lease, and the reason of `ctx.signal` once Pulumi has stopped.
 */
export async function runPulumi(
  ctx: EngineContext,
  settings: PulumiSettings,
  request: PulumiRequest,
): Promise<PulumiOutcome> {
  const claims = new Claims(request.claims, settings.isInPod);
  const notes: PulumiOutcome['notes'] = [];
  let project: Project | undefined;
  let ending: Conclusion;
  try {
    project = await (typeof request.project === 'string'
      ? openProject(request.project)
      : writeProject(await ctx.tempDir(), request.project));
    const redactor = redactorOf(settings, request, project);
    ending = await runProject({ ctx, settings, request, project, claims, notes, redactor });
  } catch (error) {
    ctx.signal.throwIfAborted();
    ending = endingOf(error);
  } finally {
    await claims.close();
  }
  const redactor = redactorOf(settings, request, project);
  const shown = (message: string): string => abridged(redactor.message(message), MAX_MESSAGE_LENGTH);
  return {
    ...ending,
    message: shown(ending.message),
    project: project?.info,
    claims: claims.text,
    notes: notes.map(({ reason, message }) => ({ reason, message: shown(message) })),
  };
}

interface Run extends Pick<PulumiOutcome, 'notes'> {
  ctx: EngineContext;
  settings: PulumiSettings;
  request: PulumiRequest;
  project: Project;
  claims: Claims;
  redactor: Redactor;
}

async function runProject(run: Run): Promise<Conclusion> {
  const { ctx, settings, request, project, claims } = run;
  const { directory } = project;
  checkRequest(request);
  checkVariables(request.inputs.env, settings.isInPod);
  const target = await findTarget(request, project, settings, ctx.cluster.name);
  const version = await versionOf(settings, request.inputs.env);
  checkVersion(version, settings, request.operation === 'destroy' && Boolean(request.runProgram));

  return ctx.lease({ name: target.lease }, async () => {
    await request.onStart?.(project.info, target.id);
    const own = await ctx.tempDir();
    const variables = { ...request.inputs.env, PULUMI_BACKEND_URL: target.url };
    const env = settings.isInPod
      ? podEnvironment(settings, variables)
      : await prepareEnvironment(own, settings, variables);
    const saveClaims = target.isService ? undefined : (text: string) => request.saveClaims(text);
    const cli = openCli({ ctx, settings, directory, env, claims, saveClaims, timeout: request.timeout });
    const configFile = join(own, `Pulumi.${target.name}.yaml`);
    async function install(): Promise<void> {
      if (!settings.install || !project.hasDependencies) return;
      if (!settings.isInPod) await project.confineInstall(join(own, 'venv'));
      await cli(['install']);
    }
    const passphrase = env.PULUMI_CONFIG_PASSPHRASE;
    return runUpdate({ ...run, target, cli, configFile, passphrase, install });
  });
}

function checkRequest({
  operation,
  project,
  inputs,
  targets = [],
  replace = [],
  message = '',
  secretsProvider = '',
  runProgram,
}: PulumiRequest): void {
  if (typeof project !== 'string' && (operation !== 'destroy' || runProgram)) {
    throw invalid('The program cannot run without its source');
  }
  checkKeys(inputs);
  const isArgument = (text: string): boolean => !text.includes('\0') && text.length <= 10_000;
  const areUrns = (urns: string[]): boolean => urns.every((urn) => urn !== '' && isArgument(urn));
  if (!areUrns(targets)) throw invalid('spec.targets must list URNs');
  if (!areUrns(replace)) throw invalid('spec.updateTemplate.spec.replace must list URNs');
  if (!isArgument(message)) {
    throw invalid('spec.updateTemplate.spec.message must have at most 10,000 characters, and no NUL');
  }
  if (!/^(|default|passphrase|[a-z]+:\/\/[^\0\s]{0,10000})$/.test(secretsProvider)) {
    throw invalid('spec.secretsProvider must be default, passphrase, or a URL such as awskms://alias/name');
  }
  if (secretsInUrl(secretsProvider).length > 0) {
    throw invalid(
      'spec.secretsProvider becomes an argument, so it must hold no credential. Use spec.envRefs',
    );
  }
}

function redactorOf(settings: PulumiSettings, request: PulumiRequest, project?: Project): Redactor {
  const { secrets, sensitive, env } = request.inputs;
  const variables = [...Object.entries(passedEnv(settings)), ...Object.entries(env)];
  const urls = [
    request.backend,
    request.secretsProvider,
    project?.backend,
    ...variables.map(([, value]) => value),
  ];
  return new Redactor([
    ...Object.values(secrets),
    ...sensitive,
    ...variables.filter(([name]) => SECRET_NAME.test(name)).map(([, value]) => value),
    ...urls.flatMap(secretsInUrl),
  ]);
}

function endingOf(error: unknown): Conclusion {
  if (error instanceof EarlyExit) return { ...error.ending, message: error.message };
  if (!(error instanceof CommandFailure)) throw error;
  const message = [error.message, error.explanation].filter(Boolean).join(': ');
  return {
    state: 'failed',
    permalink: permalinkIn(error.result.stdout),
    message,
    isSourceAtFault: error.isSourceAtFault,
  };
}
