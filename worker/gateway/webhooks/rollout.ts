// Answers for an admission that this release lacks. A new replica registers its admissions at once, while the API
// server still reaches the older replicas too. Those allow the write, as they did a moment before, since under
// `failurePolicy: Fail` a 404 would refuse writes for as long as the rollout takes.

import { admissionAt, type AdmissionVerb } from '../../manifests/admission.ts';
import { encodeResponse, MOST_BYTES, parseRequest } from './admission-request.ts';
import type { AdmissionConfiguration } from './registrations.ts';
import { noWebhook, type WebhookEndpoint } from './review.ts';

const TIMEOUT_MS = 5000;

/** Undefined if no admission can have the path. */
export function rolloutEndpoint(
  path: string,
  configurations: Record<AdmissionVerb, AdmissionConfiguration>,
): WebhookEndpoint | undefined {
  const asked = admissionAt(path);
  if (!asked) return undefined;
  return unreviewedEndpoint(async (signal) => {
    if (!(await configurations[asked.verb].isBeingAdded(asked.entry, signal))) throw noWebhook();
    return `${asked.entry} did not review this write, because its rollout is not finished`;
  });
}

/** Allows a write with the warning that `explain` gives, unless that throws. */
export function unreviewedEndpoint(
  explain: (signal: AbortSignal) => string | Promise<string>,
): WebhookEndpoint {
  return {
    // The caller chooses the path, so it must not become the label of a metric.
    path: '',
    timeout: TIMEOUT_MS,
    mostBytes: MOST_BYTES,
    async answer(body, { signal }) {
      const warnings = [await explain(signal)];
      return { result: 'allowed', json: encodeResponse(parseRequest(body), { allowed: true, warnings }) };
    },
  };
}
