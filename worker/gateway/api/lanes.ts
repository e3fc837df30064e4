import type { Member, Registration } from '../../model/cluster.ts';
import type { Controller } from '../../sdk/controller.ts';
import { isCursor, type Page, type PageRequest } from '../../store/workqueue/lanes.ts';
import { type FleetData, membersOf } from './fleet-data.ts';
import { Refusal } from './refusal.ts';

/** One controller in one cluster. */
export interface Lane {
  member: Member;
  controller: string;
}

/** The lanes of some clusters. A controller that runs in none of them is refused, whether or not it exists. */
export function lanesOf(data: FleetData, clusters: Registration[], only: string | undefined): Lane[] {
  const lanes = membersOf(clusters).flatMap((member) =>
    data.controllersOf(member).map((controller) => ({ member, controller })),
  );
  if (only === undefined) return lanes;
  const chosen = lanes.filter(({ controller }) => controller === only);
  if (chosen.length > 0) return chosen;
  const names = [...new Set(lanes.map(({ controller }) => controller))].join(', ') || 'none';
  throw new Refusal(
    'missing',
    `The controller ${JSON.stringify(only)} is not enabled there. These are: ${names}`,
  );
}

/** Throws if a request for one cluster matches several, or one that cannot be used. */
export function onlyMember(clusters: Registration[]): Member {
  const [{ ref, member, problem }, ...others] = clusters as [Registration, ...Registration[]];
  if (others.length > 0) {
    const tenants = clusters.map((cluster) => cluster.ref.tenant).join(', ');
    throw new Refusal(
      'invalid',
      `Several tenants have a cluster ${JSON.stringify(ref.name)}. Name one of: ${tenants}`,
    );
  }
  if (!member) throw new Refusal('conflict', `The registration is refused: ${problem}`);
  return member;
}

export function definitionOf({ runtime }: FleetData, name: string): Controller {
  return runtime.controllers.find(({ controller }) => controller.name === name)!.controller;
}

/** Orders lanes by tenant, cluster and controller. */
export const placeOf = ({ member: { ref }, controller }: Lane): string =>
  `${ref.tenant}\n${ref.name}\n${controller}`;

/** One page of a listing over lanes. Its cursor names a place among them, and so is no way into any other. */
export async function pageOver<Item>(
  lanes: Lane[],
  { limit, cursor }: PageRequest,
  read: (lane: Lane, request: PageRequest) => Promise<Page<Item>>,
): Promise<{ items: (Lane & Item)[]; next: string | null }> {
  const [start, within] = cursor === undefined ? [''] : parseCursor(cursor);
  const ahead = lanes
    .filter((lane) => placeOf(lane) >= start)
    .sort((a, b) => (placeOf(a) < placeOf(b) ? -1 : 1));
  const items: (Lane & Item)[] = [];
  for (const lane of ahead) {
    if (items.length === limit) return { items, next: cursorOf(lane, '') };
    const page = await read(lane, {
      limit: limit - items.length,
      cursor: placeOf(lane) === start ? within : undefined,
    });
    items.push(...page.items.map((item) => ({ ...lane, ...item })));
    if (page.next) return { items, next: cursorOf(lane, page.next) };
  }
  return { items, next: null };
}

function cursorOf(lane: Lane, within: string): string {
  return `${Buffer.from(placeOf(lane)).toString('base64url')}.${within}`;
}

export function badCursor(): Refusal {
  return new Refusal('invalid', 'Invalid query: the cursor is not the `next` of a page');
}

function parseCursor(cursor: string): [place: string, within?: string] {
  const [, place, within] = /^([\w-]+)\.(.*)$/.exec(cursor) ?? [];
  if (!place || (within && !isCursor(within))) {
    throw badCursor();
  }
  return [Buffer.from(place, 'base64url').toString(), within || undefined];
}
