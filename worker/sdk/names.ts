/** RFC 1123: lower-case letters, digits and inner hyphens, at most 63 characters. */
export function isDnsLabel(text: unknown): text is string {
  return typeof text === 'string' && text.length <= 63 && /^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/.test(text);
}

/** Dot-separated labels, at most 253 characters. Kubernetes does not limit the length of each label. */
export function isDnsSubdomain(text: unknown): text is string {
  return (
    typeof text === 'string' &&
    text.length <= 253 &&
    text.split('.').every((label) => /^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/.test(label))
  );
}
