// Logins that the operator gives, by a Docker credential helper or a kubelet credential provider. What such a program
// prints may hold a secret, so it stays in this process and no message quotes it.
import { type Context, type Environment, ExecError, matchesGlob, parseDuration, z } from 'longshore';
import { entriesIn, hostMatches, type KeyringEntry } from './keyring.ts';
import { jsonIn } from './manifests.ts';
import { PromiseCache } from './promise-cache.ts';
import { DOCKER_HUB, type Repository, repositoryName } from './reference.ts';

const PROVIDER_API = 'credentialprovider.kubelet.k8s.io/v1';
/** The kubelet's limit. */
const TIMEOUT_MS = 60_000;
/** The name under which Docker keeps the login of its Hub. */
const HUB_SERVER = 'https://index.docker.io/v1/';

const duration = z.string().transform(parseDuration).pipe(z.number('must be a duration such as 5m'));
const patterns = (shape: RegExp, example: string): z.ZodType<string[]> =>
  z.array(z.string().regex(shape, `must be like ${example}`)).min(1);

const Rule = z
  .strictObject({
    registries: patterns(/^[a-z\d*.-]+(:\d+)?(\/[a-z\d._-]+)*$/, '*.example.com or example.com:5000/team'),
    clusters: patterns(/^[^/]+\/[^/]+$/, 'TENANT/NAME, with * and ? at will'),
    namespaces: patterns(/^[a-z\d*?-]+$/, 'shop or team-*'),
    helper: z.string().min(1).optional(),
    provider: z.string().min(1).optional(),
    args: z.array(z.string()).default([]),
    env: z.record(z.string(), z.string()).default({}),
    defaultCacheDuration: duration.default(60_000),
  })
  .refine(({ helper, provider }) => !helper !== !provider, 'needs either helper or provider');

export type LoginRule = Omit<z.infer<typeof Rule>, 'env'> & { env: Environment };

/** Reads a JSON list of rules. A program gets the worker's environment, less Longshore's own settings. */
export function parseLoginRules(text: string, env: Environment): LoginRule[] {
  // A parser's message would quote the text, which may hold a password.
  const document = jsonIn(Buffer.from(text));
  if (document === undefined) throw new Error('is not valid JSON');
  const { data, error } = z.array(Rule).safeParse(document);
  if (error) throw new Error(`is not a list of logins:\n${z.prettifyError(error)}`);
  const inherited = Object.entries(env).filter(([name]) => !/^(LONGSHORE|REDIS)_/.test(name));
  return data.map((rule) => ({ ...rule, env: { ...Object.fromEntries(inherited), ...rule.env } }));
}

const HelperAnswer = z.object({ Username: z.string(), Secret: z.string() });
const ProviderAnswer = z.object({
  apiVersion: z.literal(PROVIDER_API),
  kind: z.literal('CredentialProviderResponse'),
  cacheKeyType: z.enum(['Image', 'Registry', 'Global']),
  cacheDuration: duration.nullish(),
  auth: z
    .record(z.string(), z.object({ username: z.string().default(''), password: z.string().default('') }))
    .nullish(),
});

export interface Answer {
  entries: KeyringEntry[];
  /** Why there are none. Tenants read it. */
  problem?: string;
}

/** An answer, with what it holds for and for how many milliseconds. */
type Reply = Answer & { scope: 'Image' | 'Registry' | 'Global'; lifetime: number };

export class LoginProgram {
  private readonly rule: LoginRule;
  private readonly retryAfter: number;
  private readonly answers = new Map<string, Answer & { expires: number }>();
  private readonly underWay = new PromiseCache<Answer>({ success: 0, failure: 0 });

  constructor(rule: LoginRule, retryAfter: number) {
    this.rule = rule;
    this.retryAfter = retryAfter;
  }

  /** Has no entries, and runs nothing, unless the rule lists the cluster, the namespace and the repository. */
  async ask(
    ctx: Pick<Context, 'cluster' | 'exec'>,
    namespace: string,
    repository: Repository,
  ): Promise<Answer> {
    if (!this.grants(ctx.cluster, namespace, repository)) return { entries: [] };
    const keys = { Image: repositoryName(repository), Registry: repository.registry, Global: '' };
    for (const [key, { expires }] of this.answers) if (expires <= performance.now()) this.answers.delete(key);
    const known = Object.values(keys).find((key) => this.answers.has(key));
    if (known !== undefined) return this.answers.get(known)!;
    return this.underWay.get(this.rule.helper ? keys.Registry : keys.Image, async () => {
      const { scope, lifetime, entries, problem } = await this.run(ctx, repository);
      const answer = {
        entries: entries.map((entry) => ({ ...entry, login: { ...entry.login, isOperators: true } })),
        problem,
        expires: performance.now() + lifetime,
      };
      this.answers.set(keys[scope], answer);
      return answer;
    });
  }

  private grants(
    { tenant, name }: Context['cluster'],
    namespace: string,
    { registry, path }: Repository,
  ): boolean {
    const { clusters, namespaces, registries } = this.rule;
    const isCluster = (pattern: string): boolean =>
      pattern.split('/').every((part, position) => matchesGlob(part, [tenant, name][position]!));
    const isRepository = (pattern: string): boolean => {
      const [host, ...folders] = pattern.split('/');
      return (
        hostMatches(host!, registry) &&
        folders.every((folder, position) => folder === path.split('/')[position])
      );
    };
    return (
      clusters.some(isCluster) &&
      namespaces.some((pattern) => matchesGlob(pattern, namespace)) &&
      registries.some(isRepository)
    );
  }

  private async run(ctx: Pick<Context, 'exec'>, repository: Repository): Promise<Reply> {
    const { helper, provider, args, env, defaultCacheDuration } = this.rule;
    const { registry } = repository;
    const program = helper ?? provider!;
    const failure = (what: string): Reply => ({
      entries: [],
      problem: `The login program ${program} ${what}`,
      scope: helper ? 'Registry' : 'Image',
      lifetime: this.retryAfter,
    });
    const request = {
      apiVersion: PROVIDER_API,
      kind: 'CredentialProviderRequest',
      image: repositoryName(repository),
    };
    const server = registry === DOCKER_HUB ? HUB_SERVER : registry;
    const options = { env, stdin: helper ? server : JSON.stringify(request), timeout: TIMEOUT_MS };
    const ended = await ctx
      .exec(program, helper ? [...args, 'get'] : args, options)
      .catch((error: unknown) => {
        if (error instanceof ExecError) return error;
        throw error;
      });
    if (ended instanceof ExecError) return failure(`gave no answer: ${ended.reason}`);
    if (ended.status !== 0) return failure(`ended with ${ended.status}`);

    const json = jsonIn(Buffer.from(ended.stdout));
    if (helper) {
      const answer = HelperAnswer.safeParse(json).data;
      if (!answer) return failure('does not answer as a Docker credential helper does');
      const entries = entriesIn({ [registry]: { username: answer.Username, password: answer.Secret } });
      return { entries, scope: 'Registry', lifetime: defaultCacheDuration };
    }
    const answer = ProviderAnswer.safeParse(json).data;
    if (!answer) return failure(`gave no CredentialProviderResponse of ${PROVIDER_API}`);
    const lifetime = answer.cacheDuration ?? defaultCacheDuration;
    return { entries: entriesIn(answer.auth ?? {}), scope: answer.cacheKeyType, lifetime };
  }
}
