// A node set's volume claims, and the one edit that they allow.
import { isDeepStrictEqual } from 'node:util';
import { DATA_VOLUME } from './names.ts';
import type { ClaimTemplate, NodeSet } from './schema.ts';

const DEFAULT_CLAIM: ClaimTemplate = {
  metadata: { name: DATA_VOLUME },
  spec: { resources: { requests: { storage: '1Gi' } } },
};

/** The number that a quantity such as `1.5Gi`, `500M` or `1e9` stands for. */
export function bytesOf(quantity: string | number = 0): number {
  const [, digits, unit, binary] = /^(.*?)(?:([mkKMGTPE])(i)?)?$/.exec(String(quantity))!;
  const power = unit === 'm' ? -1 : unit ? 'KMGTPE'.indexOf(unit.toUpperCase()) + 1 : 0;
  return Number(digits) * (binary ? 1024 : 1000) ** power;
}

export function claimsOf({ volumeClaimTemplates: given = [], podTemplate }: NodeSet): ClaimTemplate[] {
  const hasData = given.length > 0 || podTemplate?.spec?.volumes?.some(({ name }) => name === DATA_VOLUME);
  return (hasData ? given : [DEFAULT_CLAIM]).map(({ metadata: { name, labels, annotations }, spec }) => ({
    metadata: { name, ...(labels && { labels }), ...(annotations && { annotations }) },
    spec: { accessModes: ['ReadWriteOnce'], ...spec },
  }));
}

/** Whether `whole` has every field of `part`, at any depth. */
function contains(whole: unknown, part: unknown): boolean {
  if (typeof part !== 'object' || !part || Array.isArray(part)) return isDeepStrictEqual(whole, part);
  return Object.entries(part).every(([key, inner]) => contains(Reflect.get(Object(whole), key), inner));
}

/** With `mayHaveMore`, a field that only `before` has is no edit. */
export function claimEditProblem(
  before: ClaimTemplate[],
  after: ClaimTemplate[],
  mayHaveMore = false,
): string | undefined {
  const sizeOf = (claim?: ClaimTemplate): string | undefined => claim?.spec.resources?.requests?.storage;
  const fixedPart = ({ metadata: { name, labels, annotations }, spec }: ClaimTemplate): [string, object] => {
    const { resources, volumeMode = 'Filesystem', ...rest } = spec;
    return [
      name,
      {
        labels: { ...labels },
        annotations: { ...annotations },
        volumeMode,
        limit: bytesOf(resources?.limits?.storage),
        ...rest,
      },
    ];
  };
  const [old, next] = [before, after].map((claims) => Object.fromEntries(claims.map(fixedPart)));
  if (before.length !== after.length || !contains(old, next) || !(mayHaveMore || contains(next, old)))
    return 'claims can only grow. For any other change, rename the node set';
  for (const claim of after) {
    const { name } = claim.metadata;
    const was = sizeOf(before.find(({ metadata }) => metadata.name === name));
    if (bytesOf(sizeOf(claim)) < bytesOf(was))
      return `${name} cannot shrink from ${was} to ${sizeOf(claim)}. Rename the node set instead`;
  }
  return undefined;
}
