import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { z } from 'longshore';
import { type ExposedSecret, SEVERITIES, type Severity, type Vulnerability } from '../reports/index.ts';
import { ScanFailure } from './failure.ts';
import type { Release } from './releases.ts';
import { splitJson } from './split-json.ts';

/** What one image has. It names no registry, repository or workload, so it can be shared. */
export interface ScanResult {
  os: { family?: string; name?: string; eosl?: boolean };
  /** Why some or all of its packages were not compared with any advisory. */
  uncovered: string | undefined;
  vulnerabilities: Found<Vulnerability>;
  secrets: Found<ExposedSecret>;
}

export interface Found<Entry = unknown> {
  /** Counts everything that was found, including what did not fit. */
  totals: Record<Severity, number>;
  /** The most severe that fit the budget, in that order. */
  entries: Entry[];
}

/** Room for a report's metadata, its heading and its notices. */
const RESERVED_BYTES = 10_000;
const MAX_OUTPUT_BYTES = 500e6;
/** How deep a finding lies: the document, `Results`, one result, its `Vulnerabilities`, the finding. */
const FINDING_DEPTH = 5;

/** An image's maker chooses much of this text, so it is cut. */
const text = (length: number): z.ZodType<string> =>
  z
    .string()
    .default('')
    .transform((value) => Buffer.from(value.slice(0, length)).toString());
const score = z.number().optional();

const Finding = z.object({
  VulnerabilityID: z.string().min(1).max(128),
  PkgName: text(300),
  PkgPath: text(500),
  InstalledVersion: text(200),
  FixedVersion: text(200),
  Severity: z.enum(SEVERITIES).catch('UNKNOWN'),
  SeveritySource: text(100),
  Title: text(300),
  PrimaryURL: text(300),
  PublishedDate: text(40),
  LastModifiedDate: text(40),
  CVSS: z.record(z.string(), z.object({ V40Score: score, V3Score: score, V2Score: score })).default({}),
});

/** Without `Match` and `Code`: Trivy masks only what a rule matched, and the rest of those lines may be secret too. */
const Secret = z.object({
  RuleID: z.string().min(1).max(128),
  Category: text(100),
  Severity: z.enum(SEVERITIES).exclude(['UNKNOWN']).catch('LOW'),
  Title: text(300),
  StartLine: z.int(),
});

const positions = z.array(z.int()).nullish();
const Outline = z.object({
  SchemaVersion: z.literal(2),
  Metadata: z.object({
    OS: z.object({ Family: text(100), Name: text(100), EOSL: z.boolean().optional() }).optional(),
  }),
  Results: z
    .array(
      z.object({
        Target: text(500),
        Class: text(50),
        Type: text(50),
        Packages: positions,
        Vulnerabilities: positions,
        Secrets: positions,
      }),
    )
    .nullish(),
});

/**
 * Reads Trivy's JSON. Whatever is not understood fails the scan, since leaving it out could read as clean. `lacks`
 * tells whether the database that was used has no advisories for a release.
 */
export async function readResult(
  file: string,
  lacks: (release: Release) => Promise<boolean>,
  maxReportBytes: number,
): Promise<ScanResult> {
  const unreadable = new ScanFailure('ScannerFailed', "Trivy's output is not a report of schema version 2");
  const refuse = (): never => {
    throw unreadable;
  };
  if ((await stat(file).catch(refuse)).size > MAX_OUTPUT_BYTES) {
    throw new ScanFailure('ImageTooLarge', `Trivy's output has over ${MAX_OUTPUT_BYTES} bytes`);
  }
  const { outline, pieces } = await splitJson(createReadStream(file, 'utf8'), FINDING_DEPTH, reduce).catch(
    refuse,
  );
  const { Metadata, Results } = Outline.safeParse(outline).data ?? refuse();

  const vulnerabilities = (Results ?? []).flatMap(({ Target, Class, Type, Vulnerabilities }) =>
    (Vulnerabilities ?? []).map((position) =>
      Object.assign(pieces[position]?.vulnerability ?? refuse(), {
        // For system packages it is the path of the download.
        target: Class === 'os-pkgs' ? '' : Target,
        class: Class,
        packageType: Type,
      }),
    ),
  );
  const secrets = (Results ?? []).flatMap(({ Target, Secrets }) =>
    (Secrets ?? []).map((position): ExposedSecret => {
      const { RuleID, Title, Category, Severity, StartLine } = pieces[position]?.secret ?? refuse();
      // A file's path starts with a slash. For the config, Trivy gives the path of the download.
      const target = Target.startsWith('/') ? Target : 'the image config';
      return {
        target,
        ruleID: RuleID,
        title: Title,
        category: Category,
        severity: Severity,
        match: `line ${StartLine}`,
      };
    }),
  );
  const { OS } = Metadata;
  return {
    os: OS ? { family: OS.Family, name: OS.Name, ...(OS.EOSL && { eosl: true }) } : {},
    uncovered: await whyUncovered(OS, Results ?? [], lacks),
    vulnerabilities: foundOf(vulnerabilities, maxReportBytes),
    secrets: foundOf(secrets, maxReportBytes),
  };
}

type Outline = z.infer<typeof Outline>;

/** Trivy succeeds in each of these cases, and lists no vulnerability. */
async function whyUncovered(
  os: Outline['Metadata']['OS'],
  results: NonNullable<Outline['Results']>,
  lacks: (release: Release) => Promise<boolean>,
): Promise<string | undefined> {
  // It lists conda's packages, and has no advisories for them.
  const examined = results.filter(({ Packages, Type }) => Packages?.length && !Type.startsWith('conda'));
  if (!os) return examined.length > 0 ? undefined : 'Trivy recognises no packages in the image';
  const system = os.Family === 'none' ? 'an unknown distribution' : `${os.Family} ${os.Name}`.trim();
  const ofSystem = results.find(({ Class }) => Class === 'os-pkgs');
  if (ofSystem?.Vulnerabilities?.length) return undefined;
  // Advisories are filed by release number, which Debian's testing and unstable lack.
  if (!ofSystem || os.Name.endsWith('/sid') || (await lacks({ family: os.Family, version: os.Name })))
    return `Trivy has no advisories for the system packages of ${system}`;
  return ofSystem.Packages?.length
    ? undefined
    : `Trivy finds no list of system packages in this image of ${system}`;
}

function foundOf<Entry extends Rated>(all: Entry[], maxReportBytes: number): Found<Entry> {
  const totals = { CRITICAL: 0, HIGH: 0, MEDIUM: 0, LOW: 0, UNKNOWN: 0 };
  for (const { severity } of all) totals[severity]++;
  return { totals, entries: withinBudget(all.sort(bySeverity), maxReportBytes) };
}

/** The first entries, as many as a report of `maxReportBytes` has room for. */
export function withinBudget<Entry>(entries: Entry[], maxReportBytes: number): Entry[] {
  let room = maxReportBytes - RESERVED_BYTES;
  const firstCut = entries.findIndex((entry) => (room -= storedSize(entry) + 1) < 0);
  return firstCut < 0 ? entries : entries.slice(0, firstCut);
}

/** The API server writes these five characters as six bytes each. */
function storedSize(entry: unknown): number {
  return Buffer.byteLength(JSON.stringify(entry).replace(/[<>&\u2028\u2029]/g, '\\u0000'));
}

type Rated = Pick<Vulnerability, 'severity' | 'score'>;

/** Among equals, Trivy's order stays. */
function bySeverity(a: Rated, b: Rated): number {
  return SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity) || (b.score ?? 0) - (a.score ?? 0);
}

/** Packages are only counted, so nothing of them is kept. */
function reduce(
  piece: unknown,
): { vulnerability?: Vulnerability; secret?: z.infer<typeof Secret> } | undefined {
  if ('RuleID' in (piece as object)) return { secret: Secret.safeParse(piece).data };
  return 'VulnerabilityID' in (piece as object) ? { vulnerability: entryFor(piece) } : undefined;
}

function entryFor(piece: unknown): Vulnerability | undefined {
  const found = Finding.safeParse(piece).data;
  if (!found) return undefined;
  const scores = [found.CVSS[found.SeveritySource], found.CVSS.nvd, ...Object.values(found.CVSS)];
  const best = scores.map((one) => one?.V3Score ?? one?.V40Score ?? one?.V2Score).find(Boolean);
  return {
    vulnerabilityID: found.VulnerabilityID,
    resource: found.PkgName,
    installedVersion: found.InstalledVersion,
    fixedVersion: found.FixedVersion,
    severity: found.Severity,
    title: found.Title,
    primaryLink: found.PrimaryURL,
    links: [],
    publishedDate: found.PublishedDate,
    lastModifiedDate: found.LastModifiedDate,
    ...(best !== undefined && { score: best }),
    ...(found.PkgPath && { packagePath: found.PkgPath }),
  };
}
