import { expect, test } from 'vitest';
import { podOf, render } from '../../../support/chart.ts';

const URL = 'https://agents.example.com';

test.each([
  ['standard', 'longshore-gateway', URL, 443],
  ['small', 'longshore', `${URL}:9000`, 9000],
])(
  'the %s profile exposes one port to agents, and the relay only to itself',
  async (profile, gateway, url, port) => {
    const objects = await render({
      profile,
      hub: { enabled: true, agents: { url, service: { type: 'LoadBalancer' } } },
      networkPolicy: { metricsFrom: [], egress: [{ ports: [{ port: 443 }] }] },
    });
    const named = (kind: string, name: string) =>
      objects.find((each) => each.kind === kind && each.metadata.name === name);
    const variablesOf = (deployment: any) =>
      Object.fromEntries(
        podOf(deployment).spec.containers[0].env.map(({ name, value }: any) => [name, value]),
      );
    const pod = podOf(named('Deployment', gateway));
    const [agents, relay] = ['agents', 'relay'].map((name) => named('Service', `longshore-${name}`).spec);
    expect(agents).toMatchObject({ type: 'LoadBalancer', ports: [{ port, targetPort: 'agents' }] });
    expect(relay).toMatchObject({ selector: agents.selector, ports: [{ port: 8444, targetPort: 'relay' }] });
    expect(pod.metadata.labels).toMatchObject(agents.selector);
    expect(pod.spec.containers[0].ports).toEqual(
      expect.arrayContaining([
        { name: 'agents', containerPort: 8443 },
        { name: 'relay', containerPort: 8444 },
      ]),
    );
    expect(variablesOf(named('Deployment', gateway))).toMatchObject({
      LONGSHORE_AGENT_URL: url,
      LONGSHORE_AGENT_LISTEN: ':8443',
      LONGSHORE_RELAY_LISTEN: ':8444',
      LONGSHORE_AGENT_IMAGE: pod.spec.containers[0].image,
    });

    const [open, closed] = named('NetworkPolicy', gateway).spec.ingress.slice(-2);
    expect([open, closed.ports]).toEqual([{ ports: [{ port: 8443 }] }, [{ port: 8444 }]]);
    for (const deployment of objects.filter(
      (each) => each.kind === 'Deployment' && !each.metadata.name.includes('redis'),
    )) {
      expect(variablesOf(deployment).LONGSHORE_AGENT_RELAYS).toBe(
        'longshore-relay.longshore-system.svc:8444',
      );
      expect(podOf(deployment).metadata.labels).toMatchObject(closed.from[0].podSelector.matchLabels);
      expect(named('NetworkPolicy', deployment.metadata.name).spec.egress).toContainEqual({
        to: closed.from,
        ports: closed.ports,
      });
    }
  },
);

test('agents need a hub', async () => {
  await expect(render({ hub: { agents: { url: URL } } })).rejects.toThrow('hub.agents.url needs hub.enabled');
});
