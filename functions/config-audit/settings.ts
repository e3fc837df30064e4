import { type Environment, parseFlag, parseList, readSetting } from 'longshore';
import { parseNamespacePatterns, readScope, type Scope } from '../reports/index.ts';
import { type Check, defineCheck } from './check.ts';
import { BUILT_IN_CHECKS } from './checks/index.ts';
import { STANDARDS } from './standards.ts';
import { ALL, type Exemption, type ExemptionRules, parseExemption } from './exemptions.ts';
import { canonicalId } from './ids.ts';

export interface Settings extends ExemptionRules {
  /** The checks that are enabled. */
  checks: Check[];
  listPasses: boolean;
  scope: Scope;
  auditsRoles: boolean;
  /** Roles get ConfigAuditReports, in place of RBAC assessments. */
  mergesRoles: boolean;
  compliance: boolean;
  /** The IDs of the bundled standards that get a compliance report. */
  standards: string[];
}

const PREFIX = 'LONGSHORE_CONFIG_AUDIT_';
export const SELF_EXEMPT_VARIABLE = `${PREFIX}SELF_EXEMPT`;

/** Starboard switches its own scanner on with `BUILTIN`, while `ENABLED` is false. trivy-operator has only the latter. */
export function isEnabled(env: Environment): boolean {
  const read = (name: string): boolean | undefined => readSetting(env, [name], parseFlag);
  const aliases = ['ENABLED', 'BUILTIN'].map((name) => read(`OPERATOR_CONFIG_AUDIT_SCANNER_${name}`));
  return read(`${PREFIX}ENABLED`) ?? (aliases.includes(true) || !aliases.includes(false));
}

const STANDARD_IDS = STANDARDS.map(({ id }) => id);

function parseStandards(text: string): string[] {
  const ids = parseList(text).filter((id) => id !== 'none');
  const wrong = ids.find((id) => !STANDARD_IDS.includes(id));
  if (wrong)
    throw new Error(`has ${JSON.stringify(wrong)}. Write none, or some of ${STANDARD_IDS.join(', ')}`);
  return ids;
}

/** Validates a user's check, and gives it a copy of each object so that it cannot change what the other checks see. */
function guarded(check: Check): Check {
  return { ...defineCheck(check), run: (object) => check.run(structuredClone(object)) };
}

/** A user's check replaces the bundled one of its ID, so that bundling another check breaks no program. */
function withBundled(own: Check[]): Check[] {
  const ids = own.map(({ id }) => canonicalId(id));
  const repeated = ids.find((id, position) => ids.indexOf(id) !== position);
  if (repeated) throw new TypeError(`Two of your checks have the ID ${repeated}`);
  return [...BUILT_IN_CHECKS.filter(({ id }) => !ids.includes(canonicalId(id))), ...own];
}

export function readSettings(env: Environment, added: readonly Check[]): Settings {
  const all = withBundled(added.map(guarded));
  const ids = all.map(({ id }) => canonicalId(id));

  function known(given: string): string {
    const id = canonicalId(given);
    if (id === ALL || ids.includes(id)) return id;
    throw new Error(`has ${JSON.stringify(given)}, which is the ID of no check`);
  }
  const parseIds = (text: string): string[] => parseList(text).map(known);
  const parseExemptions = (text: string): Exemption[] =>
    parseList(text)
      .map(parseExemption)
      .map((exemption) => ({ ...exemption, checks: exemption.checks.map(known) }));

  const enabled = readSetting(env, [`${PREFIX}ENABLE`], parseIds) ?? [];
  const disabled = readSetting(env, [`${PREFIX}DISABLE`], parseIds) ?? [];
  function runs({ id: given, optIn }: Check): boolean {
    const id = canonicalId(given);
    if (disabled.includes(id)) return false;
    return enabled.includes(id) || (!disabled.includes(ALL) && (!optIn || enabled.includes(ALL)));
  }
  const flag = (own: string, alias: string): boolean | undefined =>
    readSetting(env, [PREFIX + own, `OPERATOR_${alias}`], parseFlag);
  return {
    checks: all.filter(runs),
    exemptions: readSetting(env, [`${PREFIX}EXEMPT`], parseExemptions) ?? [],
    selfExempt: readSetting(env, [SELF_EXEMPT_VARIABLE], parseNamespacePatterns) ?? [],
    listPasses: readSetting(env, [`${PREFIX}LIST_PASSES`], parseFlag) ?? false,
    scope: readScope(env, 'CONFIG_AUDIT'),
    auditsRoles: flag('ROLES', 'RBAC_ASSESSMENT_SCANNER_ENABLED') ?? true,
    mergesRoles: flag('MERGE_ROLES', 'MERGE_RBAC_FINDING_WITH_CONFIG_AUDIT') ?? false,
    compliance: flag('COMPLIANCE', 'CLUSTER_COMPLIANCE_ENABLED') ?? true,
    standards: readSetting(env, [`${PREFIX}STANDARDS`], parseStandards) ?? STANDARD_IDS,
  };
}
