// Writes YAML for Kubernetes. It is a module of its own so that `--help` does not load the library.
import { stringify } from 'yaml';

/** Kubernetes reads YAML 1.1, in which a bare `no` or `on` is a boolean. */
export function toYaml(value: object, options: { sortMapEntries?: boolean } = {}): string {
  return stringify(value, { compat: 'yaml-1.1', aliasDuplicateObjects: false, lineWidth: 0, ...options });
}
