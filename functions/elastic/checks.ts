// The checks that an Elasticsearch and a Kibana share. A stored spec may not fit our schema, since ECK's CRD has more.
import { isIP } from 'node:net';
import { type FieldProblem, isDnsLabel, schemas, z } from 'longshore';
import { type Http, metadata, type PodTemplate } from './schema.ts';

const MAX_NAME = 36;

export const problemAt = (field: string, message: string | false | undefined): FieldProblem[] =>
  message ? [{ field, message }] : [];

export const describeProblem = ({ field, message }: FieldProblem): string => `${field}: ${message}`;

/** ECK writes back the parts that a user left out, as in `monitoring: { logs: {}, metrics: {} }`. */
export function isBlank(value: unknown): boolean {
  return typeof value === 'object' && value ? Object.values(value).every(isBlank) : !value;
}

/** A copy as Go reads it: a null is no value, and `cpu: 0.5` is a quantity. */
export function normalized<T>(value: T, key?: string): T {
  if (key === 'cpu' && typeof value === 'number') return String(value) as T;
  if (typeof value !== 'object' || !value) return value;
  const entries = Object.entries(value).filter(([, inner]) => inner !== null);
  const copied = entries.map(([name, inner]): [string, unknown] => [name, normalized(inner, name)]);
  return (Array.isArray(value) ? copied.map(([, item]) => item) : Object.fromEntries(copied)) as T;
}

/** The name starts those of Services, which are DNS labels. */
export function nameProblems(name: string): FieldProblem[] {
  const isRight = isDnsLabel(name) && /^[a-z]/.test(name) && name.length <= MAX_NAME;
  const message = `must start with a letter, and have no dot and at most ${MAX_NAME} characters`;
  return problemAt('metadata.name', !isRight && message);
}

/** Refuses each of these fields that has a value. */
export function unsupported(fields: Record<string, unknown>): FieldProblem[] {
  return Object.entries(fields).flatMap(([field, value]) =>
    problemAt(field, !isBlank(value) && 'is not supported by Longshore'),
  );
}

/** The values that do not fit a schema, or else the fields that it lacks. */
export function shapeProblems(schema: z.ZodType, value: unknown, root: string): FieldProblem[] {
  const { data, error } = schema.safeParse(value);
  const fieldAt = (path: PropertyKey[]): string => z.core.toDotPath(['_', ...path]).replace('_', root);
  if (error) return error.issues.map(({ path, message }) => ({ field: fieldAt(path), message }));
  function dropped(given: unknown, kept: unknown, path: PropertyKey[]): FieldProblem[] {
    if (kept === undefined) return problemAt(fieldAt(path), !isBlank(given) && 'is not a known field');
    return Object.entries(typeof given === 'object' ? (given ?? {}) : {}).flatMap(([key, inner]) =>
      dropped(inner, Reflect.get(Object(kept), key), [...path, Array.isArray(given) ? Number(key) : key]),
    );
  }
  return dropped(value, data, []);
}

let podSchema: z.ZodType | undefined;

export function podTemplateProblems(template: PodTemplate | undefined, field: string): FieldProblem[] {
  podSchema ??= z.object({ metadata, spec: schemas.PodSpec.partial() }).partial().optional();
  return shapeProblems(podSchema, template, field);
}

export function httpProblems(http: Http): FieldProblem[] {
  const names = http?.tls?.selfSignedCertificate?.subjectAltNames ?? [];
  return [
    ...unsupported({ 'spec.http.tls.client': http?.tls?.client }),
    ...names.flatMap(({ dns }, index) =>
      problemAt(
        `spec.http.tls.selfSignedCertificate.subjectAltNames[${index}].dns`,
        dns && !/^(\*\.)?[\w-]+(\.[\w-]+)*\.?$/.test(dns) && `${JSON.stringify(dns)} is not a DNS name`,
      ),
    ),
    ...names.flatMap(({ ip }, index) =>
      problemAt(
        `spec.http.tls.selfSignedCertificate.subjectAltNames[${index}].ip`,
        ip && !isIP(ip) && `${JSON.stringify(ip)} is not an IP address`,
      ),
    ),
  ];
}
