import { defineController, onRequest, onSchedule } from 'longshore';
import { expect, test } from 'vitest';
import { chartValuesOf } from '../../../../worker/manifests/chart-values.ts';
import { podOf, render } from '../../../support/chart.ts';

const triggers = [onSchedule('@daily'), onRequest('push', { secret: { env: 'SECRET' }, map: () => [] })];
const job = defineController({ name: 'job', triggers, reconcile() {} });
const values = chartValuesOf(new Map([['./job.ts', [job]]]), false);

test.each([
  ['standard', 'longshore-gateway', 'longshore-watcher'],
  ['small', 'longshore', 'longshore'],
])(
  'the %s profile opens the triggers without the API, and lets schedules be recorded',
  async (profile, gateway, watcher) => {
    const from = [{ podSelector: { matchLabels: { app: 'ingress' } } }];
    const objects = await render({
      ...values,
      profile,
      deployedFunctions: { enabled: false },
      networkPolicy: { metricsFrom: [], triggersFrom: from },
    });
    const named = (kind: string, name: string) =>
      objects.find((each) => each.kind === kind && each.metadata.name === name);
    const pod = podOf(named('Deployment', gateway));
    const { selector, ports } = named('Service', 'longshore-triggers').spec;
    expect(pod.metadata.labels).toMatchObject(selector);
    expect(ports).toEqual([{ name: 'triggers', port: 80, targetPort: 'triggers' }]);
    expect(pod.spec.containers[0].ports).toContainEqual({ name: 'triggers', containerPort: 8081 });
    expect(pod.spec.containers[0].env).toContainEqual({ name: 'LONGSHORE_TRIGGER_LISTEN', value: ':8081' });
    expect(named('NetworkPolicy', gateway).spec.ingress).toEqual([{ from, ports: [{ port: 8081 }] }]);

    const writers = objects.filter(({ rules = [] }) =>
      rules.some(({ resources }: any) => resources.includes('configmaps')),
    );
    expect(writers).toMatchObject([
      { kind: 'Role', metadata: { namespace: 'longshore-system', name: `longshore-system:${watcher}` } },
    ]);
    expect(writers[0].rules).toMatchObject([{ resourceNames: ['longshore-schedules'] }]);
  },
);
