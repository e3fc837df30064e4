// The types of the built-in kinds, taken from `@kubernetes/client-node` and corrected to what is on the wire. Only its
// types may be imported: loading the library would cost every role 0.75 s and 65 MB at its start.

import type { KubeObject } from './types.ts';

/** The models that the official Kubernetes client generates. */
export type * as models from '@kubernetes/client-node/dist/gen/models/all.js';

/** The generator renames fields that are reserved words or not identifiers. */
interface JsonNames {
  _continue: 'continue';
  _default: 'default';
  _enum: 'enum';
  _from: 'from';
  _int: 'int';
  x_kubernetes_embedded_resource: 'x-kubernetes-embedded-resource';
  x_kubernetes_int_or_string: 'x-kubernetes-int-or-string';
  x_kubernetes_list_map_keys: 'x-kubernetes-list-map-keys';
  x_kubernetes_list_type: 'x-kubernetes-list-type';
  x_kubernetes_map_type: 'x-kubernetes-map-type';
  x_kubernetes_preserve_unknown_fields: 'x-kubernetes-preserve-unknown-fields';
  x_kubernetes_validations: 'x-kubernetes-validations';
}

/** `schema` and `ref` stand for `$schema` and `$ref` in the JSON Schema model alone. */
type JsonName<Model, Field> = Field extends keyof JsonNames
  ? JsonNames[Field]
  : Field extends 'ref' | 'schema'
    ? 'x_kubernetes_list_type' extends keyof Model
      ? `$${Field}`
      : Field
    : Field;

/** A generated model as it is in JSON: times are text, and fields have their real names. */
export type Wire<Model> = unknown extends Model
  ? unknown
  : Model extends Date
    ? string
    : Model extends (infer Item)[]
      ? Wire<Item>[]
      : Model extends object
        ? { [Field in keyof Model as JsonName<Model, Field>]: Wire<Model[Field]> }
        : Model;

/** The model of a whole object, with the `apiVersion`, `kind` and name that every real one has. */
export type WireObject<Model> = KubeObject & Wire<Omit<Model, keyof KubeObject>>;
