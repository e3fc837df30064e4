// Which of a container's reports is about which of its images.
import { containerOfReport, numberOfReport } from '../reports/index.ts';
import { isAbout, type StoredReport } from './report.ts';
import type { Target } from './targets.ts';

/** A target's place among the reports of one kind on its container, and the report that is there now. */
export interface Slot {
  target: Target;
  number: number;
  report: StoredReport | undefined;
}

/**
 * A target stays with the report that is about it, so that nothing swings. The others take the lowest free numbers.
 * Number 1 has trivy-operator's name, so it is never left empty: a target then gets it beside its own slot.
 */
export function slotsFor(targets: Target[], reports: StoredReport[]): Slot[] {
  return [...new Set(targets.map(({ container }) => container))].flatMap((container) => {
    const own = reports
      .filter((report) => containerOfReport(report) === container)
      .sort((a, b) => numberOfReport(a) - numberOfReport(b));
    const ofContainer = targets.filter((target) => target.container === container);
    const placed = new Map<number, Target>();
    const unplaced: Target[] = [];
    for (const target of ofContainer) {
      const report = own.find((one) => isAbout(one, target));
      if (!report) unplaced.push(target);
      else if (!placed.has(numberOfReport(report))) placed.set(numberOfReport(report), target);
    }
    if (unplaced.length === 0 && !placed.has(1)) unplaced.push(ofContainer[0]!);
    for (let number = 1; unplaced.length > 0; number++)
      if (!placed.has(number)) placed.set(number, unplaced.shift()!);
    return [...placed]
      .sort(([a], [b]) => a - b)
      .map(([number, target]) => ({
        target,
        number,
        report: own.find((one) => numberOfReport(one) === number),
      }));
  });
}

/** Whether a report with a lower number has turned out to be about the same image. */
export function isRedundant({ target, number }: Slot, slots: Slot[]): boolean {
  return slots.some(
    (other) =>
      other.number < number &&
      other.target.container === target.container &&
      other.report !== undefined &&
      isAbout(other.report, target),
  );
}
