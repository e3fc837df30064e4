import { ClusterRole, ConfigMap, defineKind, Ingress, Secret, Service } from 'longshore';
import { describe, expect, it } from 'vitest';
import { auditedKinds } from '../../../../functions/config-audit/audited-kinds.ts';
import { resultsOf } from '../../../../functions/config-audit/compliance/results.ts';
import { exemptionsOf } from '../../../../functions/config-audit/exemptions.ts';
import {
  BUILT_IN_CHECKS,
  configAudit,
  defineCheck,
  evaluate,
} from '../../../../functions/config-audit/library.ts';
import { findingsOf } from '../../../../functions/config-audit/report.ts';
import { readSettings } from '../../../../functions/config-audit/settings.ts';
import { hardenedContainer, hardenedPod, workload, WORKLOAD_VERSIONS } from '../../../support/workloads.ts';

const own = (fields: object = {}): any => ({
  id: 'OWN1',
  title: 'Own',
  severity: 'LOW',
  kinds: [Service],
  run: () => [],
  ...fields,
});
const settingsOf = (variables: Record<string, string>, added: any[] = []) =>
  readSettings(
    Object.fromEntries(
      Object.entries(variables).map(([name, value]) => [`LONGSHORE_CONFIG_AUDIT_${name}`, value]),
    ),
    added,
  );
const service = Service.of({
  metadata: { name: 'web', namespace: 'shop' },
  spec: { externalName: 'example.com' },
});
const failedBy = (object: any) =>
  evaluate(object, BUILT_IN_CHECKS).flatMap(({ check, messages }) => (messages.length > 0 ? check.id : []));

describe('checks', () => {
  it.each(Object.keys(WORKLOAD_VERSIONS))('pass a hardened %s', (kind) => {
    const outcomes = evaluate(workload(kind, 'shop/web', hardenedPod()), settingsOf({}).checks);
    expect(outcomes.length).toBeGreaterThan(30);
    expect(outcomes.flatMap(({ messages }) => messages)).toEqual([]);
  });

  it('cope with an object that has nothing but a name', () => {
    for (const kind of auditedKinds(settingsOf({ ENABLE: 'all' }))) {
      const object = { ...kind.of({ metadata: { name: 'a' } }), roleRef: {} };
      expect(evaluate(object, BUILT_IN_CHECKS).filter(({ isBroken }) => isBroken)).toEqual([]);
    }
  });

  it.each([
    ['*/exec', ['KSV053']],
    ['*/proxy', ['KSV047']],
    ['*/status', []],
  ])('read %s in a role as that subresource of any resource', (resource, ids) => {
    const rules = [{ apiGroups: [''], resources: [resource], verbs: ['create'] }];
    expect(failedBy(ClusterRole.of({ metadata: { name: 'a' }, rules }))).toEqual(ids);
  });

  it.each([
    [{ AWS_SECRET_ACCESS_KEY: 'a' }, ['KSV109']],
    [{ 'api-key': 'a' }, ['KSV109']],
    [{ 'app.yaml': 'store:\n  secret-key: a' }, ['KSV109']],
    [{ credentials: 'aws_secret_access_key = a' }, ['KSV109']],
    [{ 'app.yaml': 'api-key: ${API_KEY}', 'sort-key': 'name', 'api-key-file': '/key' }, []],
  ])('look for a credential in %o', (data, ids) => {
    expect(failedBy(ConfigMap.of({ metadata: { name: 'a' }, data }))).toEqual(ids);
  });

  it('keep their messages short and few', () => {
    const [outcome] = evaluate(service, [own({ run: () => Array(500).fill('a'.repeat(5000)) })]);
    expect(outcome!.messages.map(({ length }) => length)).toEqual([...Array(10).fill(300), 12]);
    expect(outcome!.messages.at(-1)).toBe('and 490 more');
  });

  it.each([
    [{ run: () => JSON.parse('hunter2') }, /not valid JSON/],
    [{ run: () => JSON.parse('hunter2'), live: true }, /run: it threw a SyntaxError$/],
    [{ run: () => Promise.reject(new Error('late')) }, /cannot be async/],
    [{ run: () => false }, /must return an array of strings/],
  ])("of one's own fail alone when they break", (fields, message) => {
    const outcomes = evaluate(service, settingsOf({}, [own(fields), own({ id: 'OWN2' })]).checks);
    expect(outcomes).toMatchObject([
      { isBroken: false, messages: ['It leads to example.com'] },
      { isBroken: true, messages: [expect.stringMatching(message)] },
      { isBroken: false, messages: [] },
    ]);
  });

  it("of one's own cannot change what the next one sees", () => {
    const vandal = own({ run: (object: any) => [String(delete object.spec)] });
    const witness = own({ id: 'OWN2', run: (object: any) => [object.spec.externalName] });
    expect(evaluate(service, settingsOf({}, [vandal, witness]).checks).at(-1)!.messages).toEqual([
      'example.com',
    ]);
  });

  it.each([
    [{ id: 'two words' }, 'id: must be up to 63'],
    [{ id: 'All' }, 'stands for every check'],
    [{ severity: 'high' }, 'severity:'],
    [{ kinds: ['Service'] }, 'kinds.0: must be a kind'],
    [{ kinds: [Secret] }, 'Secrets are not audited'],
    [{ remedy: 'a' }, 'remedy'],
    [{ run: undefined }, 'run: must be a function'],
  ])('are refused with %o', (fields, cause) => {
    expect(() => defineCheck(own(fields))).toThrow(cause);
  });

  it('replace the bundled check of the same ID', () => {
    const { checks } = settingsOf({}, [own({ id: 'KSV-0121' })]);
    expect(checks.map(({ id }) => id).filter((id) => id.endsWith('121'))).toEqual(['KSV-0121']);
  });

  it('are refused with a repeated ID, or a kind that has the name of another', () => {
    const twins = [own({ id: 'ksv-0001' }), own({ id: 'KSV001' })];
    expect(() => configAudit({ env: {}, checks: twins })).toThrow('the ID KSV001');
    const knative = defineKind({ ...Service, group: 'serving.knative.dev' });
    expect(() => configAudit({ env: {}, checks: [own({ kinds: [knative] })] })).toThrow(
      'cannot tell a Service',
    );
  });
});

describe('findings', () => {
  it('carry their container, their remedy and the other spellings of their ID', () => {
    const init = hardenedContainer('init');
    init.securityContext.privileged = true;
    const pod = workload('Pod', 'shop/web', hardenedPod({ hostPID: true, initContainers: [init] }));
    const remedy = 'Remove securityContext.privileged.';
    expect(findingsOf(evaluate(pod, settingsOf({}).checks))).toMatchObject([
      { name: undefined, findings: [{ id: 'KSV010' }] },
      {
        name: 'init',
        findings: [{ id: 'KSV017', remedy, aliases: ['KSV0017', 'KSV-0017', 'AVD-KSV-0017'] }],
      },
    ]);
  });

  it('in more containers than can be published go to the object as a whole', () => {
    const run = () => Array.from({ length: 150 }, (_, index) => ({ message: 'a', container: `c${index}` }));
    const parts = findingsOf(evaluate(service, [own({ run })]));
    expect(parts.map(({ findings }) => findings.length)).toEqual(Array(100).fill(1));
  });
});

it.each([
  [1, 10],
  [100, 1],
  [1000, undefined],
])('a compliance report of %i failing controls details %s failures of each', (length, shown) => {
  const examples = Array(10).fill({ target: 'a', messages: Array(10).fill('a'.repeat(300)) });
  const census = new Map([['OWN1', { check: own(), hasObjects: true, failed: 50, examples }]]);
  const controls = Array(length).fill({ id: '1', checks: [{ id: 'own1' }] });
  const { summaryReport, detailReport } = resultsOf(
    { reportType: 'all', compliance: { controls } } as any,
    census,
  );
  expect(detailReport?.results[0].checks.length).toBe(shown);
  expect(summaryReport.controlCheck[0].totalFail).toBe(50);
});

it('lets the census of a big cluster take minutes without counting as stuck', () => {
  const compliance: any = configAudit({ env: {} }).find(
    ({ name }: any) => name === 'config-audit-compliance',
  );
  expect(compliance.timeout).toBeGreaterThan(60_000);
});

describe('settings', () => {
  it('choose the checks, and with them the kinds that are watched', () => {
    const off = (variables: Record<string, string>) => {
      const { checks } = settingsOf(variables);
      return BUILT_IN_CHECKS.filter((check) => !checks.includes(check)).map(({ id }) => id);
    };
    expect(off({})).toEqual(['KSV01011', 'KSV032', 'KSV033', 'KSV034', 'KSV035', 'KSV109', 'KSV125']);
    expect(off({ ENABLE: 'all', DISABLE: 'AVD-KSV-0001, ksv12' })).toEqual(['KSV001', 'KSV012']);
    expect(off({ ENABLE: 'all', DISABLE: 'KSV-0116 avd-kcv-0093 AVD-KSV-01011' })).toEqual([
      'KCV0093',
      'KSV01011',
      'KSV029',
    ]);
    const few = settingsOf({ DISABLE: 'all', ENABLE: 'KSV109,own1' }, [own({ kinds: [Ingress] })]);
    expect(auditedKinds(few)).toMatchObject([
      { kind: 'ConfigMap', dropped: expect.arrayContaining([['data'], ['binaryData']]) },
      { kind: 'Ingress' },
    ]);
  });

  it.each([
    ['DISABLE', 'KSV999', 'DISABLE has "KSV999", which is the ID of no check'],
    ['EXEMPT', 'shop/*/*=KSV999', 'EXEMPT has "KSV999"'],
    ['STANDARDS', 'k8s-cis-1.23', 'Write none, or some of k8s-nsa-1.0'],
    ['EXEMPT', 'shop/web', 'Write it like shop/Deployment/web'],
    ['EXEMPT', 'shop/Pod/web=', 'Write it like'],
  ])('refuse %s=%s', (name, value, cause) => {
    expect(() => settingsOf({ [name]: value })).toThrow(cause);
  });

  it.each([
    [{}, 3],
    [{ OPERATOR_CLUSTER_COMPLIANCE_ENABLED: 'false' }, 2],
    [{ WATCH_NAMESPACE: 'shop' }, 1],
    [{ OPERATOR_CONFIG_AUDIT_SCANNER_ENABLED: 'false' }, 0],
    [{ OPERATOR_CONFIG_AUDIT_SCANNER_ENABLED: 'false', OPERATOR_CONFIG_AUDIT_SCANNER_BUILTIN: 'true' }, 3],
    [{ OPERATOR_CONFIG_AUDIT_SCANNER_BUILTIN: 'false' }, 0],
    [{ OPERATOR_CONFIG_AUDIT_SCANNER_ENABLED: 'false', LONGSHORE_CONFIG_AUDIT_ENABLED: 'true' }, 3],
  ])('%o make %i controllers', (env, count) => {
    expect(configAudit({ env }).filter((one) => 'reconcile' in one)).toHaveLength(count);
  });
});

describe('exemptions', () => {
  const asking = (object: any, ids: string) => ({
    ...object,
    metadata: { ...object.metadata, annotations: { 'longshore.dev/audit-exempt': ids } },
  });
  const spared = (variables: Record<string, string>, object: any, deployment?: any) => [
    ...exemptionsOf(settingsOf(variables), object, deployment).ids,
  ];
  const [set, deployment] = [
    workload('ReplicaSet', 'shop/web-1', {}),
    workload('Deployment', 'shop/web', {}),
  ];
  const role = ClusterRole.of({ metadata: { name: 'system:node' } });

  it("by the operator reach a Deployment's ReplicaSets, and keep namespaces and the cluster apart", () => {
    const EXEMPT = 'shop/Deployment/web=KSV001+KSV-0012, */*/*=KSV013\nClusterRole/system:*';
    expect(spared({ EXEMPT }, set, deployment)).toEqual(['KSV001', 'KSV012', 'KSV013']);
    expect(spared({ EXEMPT }, set)).toEqual(['KSV013']);
    expect(spared({ EXEMPT }, role)).toEqual(['ALL']);
  });

  it('by annotation count only where the operator allows them', () => {
    expect(exemptionsOf(settingsOf({}), asking(set, 'all'))).toEqual({ ids: new Set(), isRefused: true });
    expect(spared({ SELF_EXEMPT: 'sh*' }, asking(set, 'ksv1, KSV012'))).toEqual(['KSV001', 'KSV012']);
    expect(spared({ SELF_EXEMPT: 'sh*' }, asking(role, 'all'))).toEqual([]);
    expect(spared({ SELF_EXEMPT: '*' }, asking(role, 'all'))).toEqual(['ALL']);
    expect(spared({ SELF_EXEMPT: '*' }, asking(set, 'all'), deployment)).toEqual([]);
  });
});
