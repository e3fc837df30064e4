import { expect, it } from 'vitest';
import { clusterName } from '../../../worker/cli/api-client.ts';

it.each([
  ['east', undefined, undefined, 'east'],
  ['shop/east', undefined, 'shop', 'east'],
  ['shop/east', 'shop', 'shop', 'east'],
  ['default/api:6443/admin', 'system', 'system', 'default/api:6443/admin'],
  ['arn:aws:eks:eu:1:cluster/prod', undefined, undefined, 'arn:aws:eks:eu:1:cluster/prod'],
])('reads the cluster %s with the tenant %s', (operand, given, tenant, cluster) => {
  expect(clusterName(operand, given)).toEqual({ tenant, cluster });
});
