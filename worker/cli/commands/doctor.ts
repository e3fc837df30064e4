import { pause } from '../../../infra/primitives/waiting.ts';
import { createLogger } from '../../../infra/telemetry/log.ts';
import { refText } from '../../fleet/entry.ts';
import { LiveFleet } from '../../fleet/live-fleet.ts';
import { openRuntime } from '../../manager/open-runtime.ts';
import { readRedisSettings } from '../../manager/settings/redis.ts';
import { type Given, readSettings } from '../../manager/settings/setting.ts';
import type { Fleet } from '../../model/cluster.ts';
import type { Section } from '../../tools/doctor/finding.ts';
import { examineHome } from '../../tools/doctor/home.ts';
import { type Examination, examineMember } from '../../tools/doctor/member.ts';
import { examineRedis } from '../../tools/doctor/redis.ts';
import { formatReport, reportOf } from '../../tools/doctor/report.ts';
import { DOCTOR } from '../../tools/doctor/settings.ts';
import { print, renderJson } from '../../tools/output.ts';

/** A cluster's login may be a process of its own. */
const CLUSTERS_AT_ONCE = 32;
const POLL_MS = 20;

export async function doctor(given: Given): Promise<number> {
  const settings = readSettings(DOCTOR, given, process.env);
  const redis = readRedisSettings(given, process.env);
  const { fleet, definitions } = await openRuntime(settings, await createLogger('silent', false), {
    isBrief: true,
  });
  const examination = { settings, definitions };
  const known = awaitRegistrations(fleet, settings.timeout);
  const sections = await Promise.all([
    examineRedis(redis, AbortSignal.timeout(settings.timeout)),
    examineHome(examination, fleet, known),
    known.then(() => examineMembers(examination, fleet)),
  ]);
  const report = reportOf(sections.flat());
  await print(settings.output === 'json' ? renderJson(report) : formatReport(report));
  return report.errors > 0 || (settings.strict && report.warnings > 0) ? 1 : 0;
}

/** Resolves to why they are not known, if so. A refusal is not waited out. */
async function awaitRegistrations(fleet: Fleet, timeout: number): Promise<string | undefined> {
  const deadline = performance.now() + timeout;
  let previous: string | undefined;
  for (let reason = fleet.unready(); reason; previous = reason, reason = fleet.unready()) {
    if ((reason === previous && reason.startsWith('cannot read')) || performance.now() > deadline)
      return reason;
    await pause(POLL_MS);
  }
  return undefined;
}

async function examineMembers(examination: Examination, fleet: Fleet): Promise<Section[]> {
  if (!(fleet instanceof LiveFleet) || fleet.unready()) return [];
  const listed = (fleet as LiveFleet).directory.read();
  const configs = new Map(listed.map(({ listing, target }) => [refText(listing.ref), target?.config]));
  const waiting = fleet
    .registrations()
    .filter(({ member }) => !member?.isHub)
    .entries();
  const sections: Section[] = [];
  const examineNext = async (): Promise<void> => {
    for (const [index, registration] of waiting) {
      sections[index] = await examineMember(
        examination,
        registration,
        configs.get(refText(registration.ref)),
      );
    }
  };
  await Promise.all(Array.from({ length: CLUSTERS_AT_ONCE }, examineNext));
  return sections;
}
