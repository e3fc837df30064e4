// A stack's settings for one run: the project's Pulumi.STACK.yaml with the Stack's own on top. Writing the file takes
// the place of a `pulumi config` for each value.
import { z } from 'longshore';
import { Document, isMap, isScalar, Scalar, visit, YAMLMap } from 'yaml';
import { invalid } from './halt.ts';
import { plainValue, readYaml } from './project.ts';
import type { State } from './state.ts';
import type { PulumiInputs, PulumiRequest } from './types.ts';

const PASSPHRASE = 'passphrase';
const ENCRYPTION_FIELDS = ['secretsprovider', 'encryptedkey', 'encryptionsalt'] as const;

const imports = z.array(z.unknown());
const StackFile = z
  .object({
    secretsprovider: z.string().nullish(),
    encryptedkey: z.string().nullish(),
    encryptionsalt: z.string().nullish(),
    environment: z.union([imports, z.looseObject({ imports: imports.optional() })]).nullish(),
    config: z.record(z.string(), z.unknown()).nullish(),
  })
  .nullable();
type StackFile = NonNullable<z.output<typeof StackFile>>;
type Encryption = Pick<StackFile, (typeof ENCRYPTION_FIELDS)[number]>;

export function checkKeys({ config, secrets }: PulumiInputs): void {
  const wrong = [config, secrets]
    .flatMap(Object.keys)
    .find((key) => !/^([^:\0]+:(config:)?)?[^:\0]+$/.test(key));
  if (wrong !== undefined) {
    throw invalid(`The configuration key ${JSON.stringify(wrong)} must be NAME or NAMESPACE:NAME`);
  }
}

export function fullKey(key: string, project: string): string {
  return key.includes(':') ? key.replace(':config:', ':') : `${project}:${key}`;
}

export interface StackFileSetup {
  /** The project's own file. */
  path: string;
  project: string;
  request: Pick<PulumiRequest, 'inputs' | 'environment' | 'secretsProvider'>;
  /** The one that the state is encrypted with. */
  inUse: State['secretsProvider'];
}

/** The file's text without the Stack's secrets, which Pulumi has to encrypt. */
export async function composeStackFile({ path, project, request, inUse }: StackFileSetup): Promise<string> {
  const parsed = StackFile.safeParse(plainValue((await readYaml(path)) ?? new Document(null), path));
  if (!parsed.success) {
    const [issue] = parsed.error.issues as [z.core.$ZodIssue];
    throw invalid(
      `The source's file for this stack is wrong at ${issue.path.join('.') || 'its top'}: ${issue.message}`,
    );
  }
  const file = parsed.data ?? {};
  // This schema takes every scalar for text, so `1.10` and `007` reach Pulumi as they were typed.
  const document = (await readYaml(path, 'failsafe')) ?? new Document('', { schema: 'failsafe' });
  if (!isMap(document.contents)) document.contents = new YAMLMap();
  // A value that is replaced may have had the anchor.
  visit(document, { Alias: (_, alias) => alias.resolve(document)?.clone() as Scalar });

  const encryption = encryptionOf(file, request.secretsProvider, inUse);
  for (const field of ENCRYPTION_FIELDS) {
    if (encryption[field]) document.set(field, encryption[field]);
    else document.delete(field);
  }

  if (request.environment?.length) {
    const own = file.environment ?? [];
    const joined = (names: unknown[] = []): unknown[] => [...new Set([...names, ...request.environment!])];
    document.set(
      'environment',
      quoted(Array.isArray(own) ? joined(own) : { ...own, imports: joined(own.imports) }),
    );
  }

  const { config, secrets } = request.inputs;
  const replaced = new Set([config, secrets].flatMap(Object.keys).map((key) => fullKey(key, project)));
  const given = document.get('config');
  const values = isMap(given) ? given : new YAMLMap();
  values.items = values.items.filter(
    ({ key }) => !replaced.has(fullKey(String(isScalar(key) ? key.value : key), project)),
  );
  const plain = new Map(Object.entries(config).map(([key, value]) => [fullKey(key, project), value]));
  for (const [key, value] of plain) values.items.push(document.createPair(quoted(key), quoted(value ?? '')));
  document.set('config', values);
  return document.toString({ lineWidth: 0, doubleQuotedAsJSON: true });
}

/** JSON as a node of the failsafe schema. All text is quoted, since Pulumi gives bare words such as `no` a meaning. */
function quoted(value: unknown): unknown {
  const document = new Document(value, { aliasDuplicateObjects: false });
  visit(document, {
    Scalar(_, scalar) {
      scalar.type = typeof scalar.value === 'string' ? Scalar.QUOTE_DOUBLE : Scalar.PLAIN;
      scalar.value = String(scalar.value);
    },
  });
  return document.contents;
}

/** A run's directory is new each time, so what the source does not say of the key is taken from the state. */
function encryptionOf(
  file: StackFile,
  asked: string | undefined,
  inUse: State['secretsProvider'],
): Encryption {
  const named = (provider: string | null | undefined): string | undefined =>
    provider && provider !== 'default' ? provider : undefined;
  const ofFile = named(file.secretsprovider) ?? (file.encryptionsalt ? PASSPHRASE : undefined);
  const ofState =
    inUse?.type === PASSPHRASE ? PASSPHRASE : inUse?.type === 'cloud' ? inUse.state?.url : undefined;
  const wanted = named(asked) ?? ofFile ?? ofState;
  const [fromFile, fromState] = [wanted === ofFile ? file : {}, wanted === ofState ? inUse?.state : {}];
  if (wanted !== PASSPHRASE) {
    return { secretsprovider: wanted, encryptedkey: fromFile.encryptedkey ?? fromState?.encryptedkey };
  }
  const encryptionsalt = fromFile.encryptionsalt ?? fromState?.salt;
  if (!encryptionsalt && inUse?.type === 'service') {
    throw invalid(
      'spec.secretsProvider cannot move this stack to a passphrase. Run pulumi stack change-secrets-provider',
    );
  }
  return { encryptionsalt };
}
