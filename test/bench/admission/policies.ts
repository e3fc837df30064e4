// What the gateway loads for the benchmark: the manual's policy, and one that does the same without a read.
import { defineAdmission, Pod } from 'longshore';
import podPolicy from '../../examples/pod-policy.ts';

const REGISTRY = 'registry.example.com/shop/';

const withoutRead = defineAdmission({
  name: 'without-read',
  for: Pod,
  mutate(pod) {
    pod.metadata.labels = { ...pod.metadata.labels, team: 'shop' };
    pod.spec!.containers.push({ name: 'proxy', image: `${REGISTRY}proxy:1` });
  },
  validate: ({ spec }) =>
    [...spec!.containers, ...(spec!.initContainers ?? [])]
      .filter(({ image }) => !image?.startsWith(REGISTRY))
      .map(({ image }) => ({ message: `${image} is not from ${REGISTRY}` })),
});

export default [podPolicy, withoutRead];
