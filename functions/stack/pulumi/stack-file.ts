// A stack's settings for one run: the project's Pulumi.STACK.yaml with the Stack's own on top. Writing the file takes
// the place of a `pulumi config` for each value.
import { z } from 'longshore';
import { Document, isMap, isScalar, Scalar, visit, YAMLMap } from 'yaml';
import { invalid } from './early-exit.ts';
import { passphraseCipher } from './passphrase.ts';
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

function fullKey(key: string, project: string): string {
  return key.includes(':') ? key.replace(':config:', ':') : `${project}:${key}`;
}

export interface StackFileSetup {
  /** The project's own file. */
  path: string;
  project: string;
  request: Pick<PulumiRequest, 'inputs' | 'environment' | 'secretsProvider'>;
  /** The one that the state is encrypted with. */
  inUse: State['secretsProvider'];
  passphrase: string | undefined;
}

/** The file's text, and the secrets that are missing from it because Pulumi has to encrypt them. */
export async function composeStackFile(
  setup: StackFileSetup,
): Promise<{ text: string; left: Map<string, string> }> {
  const { path, project, request, inUse, passphrase } = setup;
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
  // Aliases are expanded first, since a value that is replaced below may carry their anchor.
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

  const byFullKey = <T>(values: Record<string, T>): Map<string, T> =>
    new Map(Object.entries(values).map(([key, value]) => [fullKey(key, project), value]));
  const [own, secrets] = [byFullKey(request.inputs.config), byFullKey(request.inputs.secrets)];
  const encrypt = secrets.size > 0 && (await passphraseCipher(passphrase, encryption.encryptionsalt));
  // Pulumi replaces an empty value later.
  for (const [key, secret] of secrets) own.set(key, encrypt ? { secure: encrypt(secret) } : '');

  const given = document.get('config');
  const values = isMap(given) ? given : new YAMLMap();
  values.items = values.items.filter(
    ({ key }) => !own.has(fullKey(String(isScalar(key) ? key.value : key), project)),
  );
  for (const [key, value] of own) values.items.push(document.createPair(quoted(key), quoted(value ?? '')));
  document.set('config', values);
  const text = document.toString({ lineWidth: 0, doubleQuotedAsJSON: true });
  return { text, left: encrypt ? new Map() : secrets };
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
