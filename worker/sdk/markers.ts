// Markers add to a zod schema what only a CRD can say, as kubebuilder's markers do for a Go type.
import { z } from 'zod';
import type { models, Wire } from '../../infra/kube/models.ts';

/** One node of a CRD's schema. */
export interface JsonSchema extends Omit<Wire<models.V1JSONSchemaProps>, 'items' | 'additionalProperties'> {
  properties?: Record<string, JsonSchema>;
  items?: JsonSchema;
  additionalProperties?: JsonSchema;
}

/** A CEL rule that the API server enforces. `self` is the value, and `oldSelf` the value before an update. */
export interface CelRule {
  rule: string;
  message?: string;
  /** A CEL expression that gives the message. */
  messageExpression?: string;
  reason?: 'FieldValueInvalid' | 'FieldValueForbidden' | 'FieldValueRequired' | 'FieldValueDuplicate';
  /** The field to blame, relative to `self`: `.replicas`. */
  fieldPath?: string;
  /** Also run the rule on creation, with `oldSelf` as a CEL optional. */
  optionalOldSelf?: boolean;
}

/** An argument of a zod schema's `check` that adds to the CRD. Only the API server enforces it; `parse` does not. */
export type Marker<T = unknown> = z.core.$ZodCheck<T>;

/** A check, unlike `meta`, survives `extend`, and makes `pick` and `omit` throw where they would drop it. */
function marker<T>(keywords: JsonSchema): Marker<T> {
  return z.refine<T>(() => true, { params: { kubernetes: keywords } });
}

/** The keywords that a check adds to the CRD, if it is a marker. */
export function markerKeywords(check: z.core.$ZodCheckDef): JsonSchema | undefined {
  return (check as { params?: { kubernetes?: JsonSchema } }).params?.kubernetes;
}

/** A CEL rule for any schema: `z.string().check(cel('self == oldSelf', 'is immutable'))`. */
export function cel(rule: string | CelRule, message?: string): Marker {
  const given = typeof rule === 'string' ? { rule } : rule;
  return marker({ 'x-kubernetes-validations': [{ ...given, ...(message && { message }) }] });
}

/** Makes an array of objects unique by these fields, and lets several writers each own some items. */
export function listMap(key: string, ...moreKeys: string[]): Marker<readonly object[]> {
  return marker({ 'x-kubernetes-list-type': 'map', 'x-kubernetes-list-map-keys': [key, ...moreKeys] });
}

/** Makes an array's values unique, and lets several writers each own some. */
export function listSet(): Marker<readonly unknown[]> {
  return marker({ 'x-kubernetes-list-type': 'set' });
}

/** Has server-side apply replace an object or record whole, as it does an array. */
export function atomic(): Marker<object> {
  return marker({ 'x-kubernetes-map-type': 'atomic' });
}

/** Marks an object as a whole Kubernetes object, whose `apiVersion`, `kind` and `metadata` the API server checks. */
export function embeddedResource(): Marker<object> {
  return marker({ 'x-kubernetes-embedded-resource': true });
}

/** A whole number or a string, such as a port or `25%`. */
export function intOrString(): z.ZodUnion<readonly [z.ZodInt, z.ZodString]> {
  return z.union([z.int(), z.string()]);
}
