import { expect, test } from 'vitest';
import { chartValuesOf } from '../../../../worker/manifests/chart-values.ts';
import podPolicy from '../../../examples/pod-policy.ts';
import { render } from '../../../support/chart.ts';

const values = chartValuesOf(new Map([['./pod-policy.ts', [podPolicy]]]), false);
const readers = (objects: any[]) =>
  objects.flatMap(({ rules = [], metadata }) =>
    rules
      .filter(({ resources }: any) => resources.includes('namespaces'))
      .map(({ verbs }: any) => `${metadata.name} ${verbs}`),
  );

test.each([
  ['standard', 'longshore-gateway'],
  ['small', 'longshore'],
])('the %s profile serves an admission with no pool, and %s alone may read for it', async (profile, name) => {
  const objects = await render({ ...values, profile });
  expect(readers(objects)).toEqual([`longshore-system:${name} get,list`]);
  const names = objects.map(({ kind, metadata }) => `${kind} ${metadata.name}`);
  expect(names).toEqual(
    expect.arrayContaining([
      'MutatingWebhookConfiguration longshore.longshore-system.longshore.dev',
      'ValidatingWebhookConfiguration longshore.longshore-system.longshore.dev',
      'Service longshore-webhooks',
    ]),
  );
  expect(names.join()).not.toMatch('worker');
});

test('a gateway that serves no webhooks may not read for them', async () => {
  expect(readers(await render({ ...values, webhooks: { enabled: false } }))).toEqual([]);
});
