import { SEVERITIES, sumTotals } from '../../sdk/severity.ts';
import type { Registration } from '../../model/cluster.ts';
import { type FindingsStatus, readFindingsStatus } from '../../store/health.ts';
import type { FindingsSummary, Tally } from './findings-schemas.ts';
import { type FleetData, membersOf } from './fleet-data.ts';
import type { Lane } from './lanes.ts';
import { Answers } from './answers.ts';
import { Refusal } from './refusal.ts';

const FRESH_MS = 1000;
const MOST_GAPS = 20;

/** The lanes that publish findings in some clusters, and why those may not be all. */
export interface Survey {
  lanes: (Lane & FindingsStatus)[];
  gaps: FindingsSummary['gaps'];
  complete: boolean;
}

/** Callers share each read of a cluster. */
export class Surveyor {
  private readonly standings = new Answers<FindingsStatus[]>(10_000);

  constructor(private readonly data: FleetData) {}

  /** A controller that publishes in none of the clusters is refused, whether or not it exists. */
  async survey(
    clusters: Registration[],
    only: { controller?: string | undefined; namespace?: string | undefined },
  ): Promise<Survey> {
    const read = await Promise.all(
      membersOf(clusters).map(async (member) => {
        const standings = await this.standings.get(
          `${only.namespace ?? ''} ${member.id}`,
          () => FRESH_MS,
          async () => readFindingsStatus(this.data.stored(member), only.namespace),
        );
        return standings.map((standing) => ({ member, ...standing }));
      }),
    );
    const lanes = read.flat().filter(({ controller }) => controller === (only.controller ?? controller));
    if (only.controller !== undefined && lanes.length === 0) {
      const names = [...new Set(read.flat().map(({ controller }) => controller))].sort().join(', ') || 'none';
      const given = JSON.stringify(only.controller);
      throw new Refusal('missing', `The controller ${given} publishes no findings there. These do: ${names}`);
    }
    const gaps = [
      ...clusters.flatMap(({ ref, member }) =>
        member
          ? []
          : {
              tenant: ref.tenant,
              cluster: ref.name,
              controller: null,
              reason: 'The registration is refused',
            },
      ),
      ...lanes.flatMap(({ member: { ref }, controller, gap }) =>
        gap === undefined ? [] : { tenant: ref.tenant, cluster: ref.name, controller, reason: gap },
      ),
    ];
    return { lanes, gaps, complete: lanes.length > 0 && gaps.length === 0 };
  }
}

export function tallyOf(lanes: FindingsStatus[]): Tally {
  const all = lanes.map(({ counts }) => counts);
  const sum = (name: keyof FindingsStatus['counts']): number =>
    all.reduce((total, counts) => total + counts[name], 0);
  return {
    totals: sumTotals(all),
    subjects: sum('subjects'),
    failed: sum('failed'),
    pending: sum('pending'),
    cut: sum('cut'),
  };
}

function groupsOf(lanes: Survey['lanes'], nameOf: (lane: Lane) => string): Survey['lanes'][] {
  const groups = new Map<string, Survey['lanes']>();
  for (const lane of lanes) {
    const group = groups.get(nameOf(lane)) ?? [];
    groups.set(nameOf(lane), group);
    group.push(lane);
  }
  return [...groups.keys()].sort().map((name) => groups.get(name)!);
}

const worstFirst = (a: Tally, b: Tally): number =>
  SEVERITIES.map((severity) => b.totals[severity] - a.totals[severity]).find(Boolean) ?? b.failed - a.failed;

export function summaryOf({ lanes, gaps, complete }: Survey): FindingsSummary {
  const clusters = groupsOf(lanes, ({ member: { ref } }) => `${ref.tenant}\n${ref.name}`).map((group) => ({
    tenant: group[0]!.member.ref.tenant,
    cluster: group[0]!.member.ref.name,
    ...tallyOf(group),
    complete: group.every(({ gap }) => gap === undefined),
  }));
  return {
    complete,
    ...tallyOf(lanes),
    controllers: groupsOf(lanes, ({ controller }) => controller).map((group) => ({
      name: group[0]!.controller,
      ...tallyOf(group),
    })),
    clusters: clusters.sort(worstFirst),
    gaps: gaps.slice(0, MOST_GAPS),
  };
}
