// pod-policy.ts
import { defineAdmission, Namespace, Pod } from 'longshore';

function imagesOf(pod?: Pod): string[] {
  const { containers = [], initContainers = [], ephemeralContainers = [] } = pod?.spec ?? {};
  return [...containers, ...initContainers, ...ephemeralContainers].map(({ image = '' }) => image);
}

/** In a team's namespaces, a Pod gets the team's label, and new images must come from the team's registry. */
export default defineAdmission({
  name: 'pod-policy',
  for: Pod,
  namespaceSelector: { matchExpressions: [{ key: 'team', operator: 'Exists' }] },
  readsLive: [Namespace],
  async mutate(pod, ctx) {
    const team = (await ctx.get(Namespace, ctx.namespace))?.metadata.labels?.team;
    if (team) pod.metadata.labels = { ...pod.metadata.labels, team };
  },
  async validate(pod, ctx) {
    const team = (await ctx.get(Namespace, ctx.namespace))?.metadata.labels?.team;
    const registry = `registry.example.com/${team}/`;
    return imagesOf(pod)
      .filter((image) => !image.startsWith(registry) && !imagesOf(ctx.old).includes(image))
      .map((image) => ({ message: `${image} is not from ${registry}` }));
  },
});
