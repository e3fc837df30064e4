import { posix } from 'node:path';
import {
  type Environment,
  isDnsSubdomain,
  type LabelSelector,
  messageOf,
  parseList,
  parsePeriod,
  type Parser,
  readSetting,
  selectorProblem,
  z,
} from 'longshore';
import { isLabelValue, parseNamespace, readScanLimits, type ScanLimits } from '../reports/index.ts';
import { IMAGE } from './platforms.ts';

export interface CisSettings extends ScanLimits {
  /** Where the Jobs run. */
  namespace: string;
  image: string;
  pullSecrets: string[];
  serviceAccount: string | undefined;
  resources: z.output<typeof Resources>;
  tolerations: z.output<typeof Tolerations>;
  nodeSelector: LabelSelector;
  /** Without these three, each node gets those of its platform. */
  hostPaths: string[] | undefined;
  benchmark: string | undefined;
  targets: string[];
  skip: string[];
  /** Milliseconds after which a node is scanned again. 0 is never. */
  ttl: number;
}

const Quantities = z.record(
  z.string(),
  z
    .union([z.string(), z.number()])
    .transform(String)
    .pipe(z.string().regex(/^(\d+\.?\d*|\.\d+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?\d+)?$/, 'not a quantity')),
);
const Resources = z.strictObject({ requests: Quantities.optional(), limits: Quantities.optional() });
const Tolerations = z.array(
  z.strictObject({
    key: z.string().optional(),
    operator: z.enum(['Exists', 'Equal']).optional(),
    value: z.string().optional(),
    effect: z.enum(['NoSchedule', 'PreferNoSchedule', 'NoExecute']).optional(),
    tolerationSeconds: z.int().optional(),
  }),
);
const Selector = z.strictObject({
  matchLabels: z.record(z.string(), z.string()).optional(),
  matchExpressions: z
    .array(
      z.strictObject({
        key: z.string(),
        operator: z.enum(['In', 'NotIn', 'Exists', 'DoesNotExist']),
        values: z.array(z.string()).optional(),
      }),
    )
    .optional(),
});

function json<T>(schema: z.ZodType<T>): Parser<T> {
  return (text) => {
    let value: unknown;
    try {
      value = JSON.parse(text);
    } catch (cause) {
      throw new Error(`must be JSON: ${messageOf(cause)}`, { cause });
    }
    const result = schema.safeParse(value);
    if (result.success) return result.data;
    const { path, message } = result.error.issues[0]!;
    throw new Error(`is wrong${path.length > 0 ? ` at ${path.join('.')}` : ''}: ${message}`);
  };
}

function checked(wanted: string, isValid: (text: string) => boolean): Parser<string> {
  return (text) => {
    if (isValid(text)) return text;
    throw new Error(`has ${JSON.stringify(text)}, which is not ${wanted}`);
  };
}

const listOf =
  (parse: Parser<string>): Parser<string[]> =>
  (text) => [...new Set(parseList(text).map(parse))];

const parseImage = checked('the name of an image', (text) => /^[a-z\d[][\w.:/@[\]-]*$/i.test(text));
const parseName = checked('the name of an object', isDnsSubdomain);
const parseWord = checked('one word of letters, digits, dots and dashes', isLabelValue);
const parsePath = checked('an absolute path below /, without a colon', (text) =>
  /^\/[^:]+$/.test(posix.normalize(text)),
);

const parseSelector: Parser<LabelSelector> = (text) => {
  const selector = json(Selector)(text);
  const problem = selectorProblem(selector);
  if (problem) throw new Error(`is no valid selector: ${problem}`);
  return selector;
};

/** Throws an error that names the variable at fault. */
export function readCisSettings(env: Environment): CisSettings {
  const read = <T>(name: string, parse: Parser<T>, ...aliases: string[]): T | undefined =>
    readSetting(env, [`LONGSHORE_CIS_${name}`, ...aliases], parse);
  return {
    ...readScanLimits(env, 'LONGSHORE_CIS'),
    namespace: read('NAMESPACE', parseNamespace, 'OPERATOR_NAMESPACE') ?? 'longshore-system',
    image: read('IMAGE', parseImage) ?? IMAGE,
    pullSecrets: read('PULL_SECRETS', listOf(parseName)) ?? [],
    serviceAccount: read('SERVICE_ACCOUNT', parseName),
    resources: read('RESOURCES', json(Resources)) ?? {
      requests: { cpu: '50m', memory: '64Mi' },
      limits: { cpu: '500m', memory: '300Mi' },
    },
    tolerations: read('TOLERATIONS', json(Tolerations)) ?? [{ operator: 'Exists' }],
    nodeSelector: read('NODE_SELECTOR', parseSelector) ?? {},
    hostPaths: read(
      'HOST_PATHS',
      listOf((text) => posix.resolve(parsePath(text))),
    ),
    benchmark: read('BENCHMARK', parseWord),
    targets: read('TARGETS', listOf(parseWord)) ?? [],
    skip: read('SKIP', listOf(parseWord)) ?? [],
    ttl: read('REPORT_TTL', parsePeriod) ?? 0,
  };
}
