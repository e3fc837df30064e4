// The options of `defineResource`, and the type of the objects that they describe.
import type { z } from 'zod';
import type { KubeObject } from '../../infra/kube/types.ts';
import type { Condition } from './context.ts';
import type { CelRule } from './markers.ts';

/** A column of `kubectl get`. */
export interface PrinterColumn {
  name: string;
  /** Such as `.spec.replicas`. */
  jsonPath: string;
  /** Default: that of the field, or `string` for a path with a filter. */
  type?: 'string' | 'integer' | 'number' | 'boolean' | 'date';
  description?: string;
  /** Above 0, the column is shown only by `-o wide`. */
  priority?: number;
}

/** The fields behind `kubectl scale` and the HorizontalPodAutoscaler. */
export interface ScalePaths {
  /** Default: `.spec.replicas`. */
  specReplicasPath?: string;
  /** Default: `.status.replicas`. */
  statusReplicasPath?: string;
  /** A string field with the Pods' selector, which an autoscaler needs. */
  labelSelectorPath?: string;
}

/** What all versions of a resource share. */
export interface ResourceNames {
  /** A domain name of yours, such as `example.com`. */
  group: string;
  /** In UpperCamelCase. */
  kind: string;
  /** Default: the singular with an English plural ending. */
  plural?: string;
  /** Default: the kind in lower case. */
  singular?: string;
  /** Default: `Namespaced`. */
  scope?: 'Namespaced' | 'Cluster';
  shortNames?: string[];
  categories?: string[];
  /**
   * Another project ships a CRD of this name too, and the functions work with either. One that Longshore did not
   * generate is then neither replaced nor reported as outdated. Default: false.
   */
  sharedCrd?: boolean;
}

/** One version of a resource. */
export interface VersionDefinition<
  Spec extends z.ZodType | undefined = z.ZodType | undefined,
  Status extends z.ZodObject | undefined = z.ZodObject | undefined,
  Fields extends z.ZodObject | undefined = z.ZodObject | undefined,
  Version extends string = string,
> {
  /** Such as `v1` or `v1beta1`. */
  version: Version;
  description?: string;
  spec?: Spec;
  /** Top-level fields, for a kind that has them in place of a `spec` or beside it. */
  fields?: Fields;
  /** Gains `conditions` and `observedGeneration`. Its fields are optional, since a first run may fail. */
  status?: Status;
  /** CEL rules on the whole object. A rule on a part is `.check(cel(...))` on its schema. */
  rules?: CelRule[];
  /** With a status, `Ready` comes before these. `Age` comes last. A column of the same name replaces either. */
  columns?: PrinterColumn[];
  /** Adds the scale subresource. */
  scale?: boolean | ScalePaths;
  /** Warns every client that uses this version, with this text if it is one. */
  deprecated?: boolean | string;
  /** Default: true. */
  served?: boolean;
}

/** What Longshore adds to a resource's status. */
export interface StandardStatus {
  conditions?: Condition[];
  observedGeneration?: number;
}

type Side = 'input' | 'output';
type Value<Schema, S extends Side> = S extends 'input' ? z.input<Schema> : z.output<Schema>;
/** Zod types an object with no fields as one that can have none, which would forbid those added to it. */
type Extensible<T> = T extends Record<string, never> ? (string extends keyof T ? unknown : T) : T;
type Flat<T> = { [K in keyof T]: T[K] } & {};

type SpecField<Spec, S extends Side> = [Spec] extends [z.ZodType]
  ? undefined extends Value<Spec, S>
    ? { spec?: Value<Spec, S> }
    : { spec: Value<Spec, S> }
  : unknown;

/** The type of a version's objects: as written (`input`), or as read, with defaults filled in (`output`). */
export type ResourceObject<Spec, Status, Fields, S extends Side = 'output'> = Flat<
  KubeObject &
    SpecField<Spec, S> &
    ([Fields] extends [z.ZodObject] ? Extensible<Value<Fields, S>> : unknown) &
    ([Status] extends [z.ZodObject]
      ? { status?: Flat<Partial<Extensible<Value<Status, S>>> & StandardStatus> }
      : unknown)
>;
