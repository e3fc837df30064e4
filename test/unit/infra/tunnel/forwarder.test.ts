import { expect, it } from 'vitest';
import { objectionTo } from '../../../../infra/tunnel/forwarder.ts';

const objection = (request: string) =>
  objectionTo(...(request.split(' ') as [string, string]), { namespace: 'agents', name: 'own' });

it.each([
  'GET /livez',
  'GET /version/',
  'GET /apis/',
  'GET /api/v1/pods?watch=true&labelSelector=a%2F..%2Fproxy',
  'GET /api/v1/namespaces/proxy',
  'PUT /api/v1/namespaces/shop/finalize',
  'GET /api/v1/namespaces/exec/pods/proxy',
  'GET /api/v1/namespaces/shop/pods/web/log',
  'POST /api/v1/namespaces/shop/pods/web/eviction',
  'PATCH /apis/rbac.authorization.k8s.io/v1/clusterroles/a%3Ab',
  'GET /api/v1/namespaces/shop/secrets/own',
  'GET /api/v1/namespaces/agents/serviceaccounts/own',
  'POST /api/v1/namespaces/agents/serviceaccounts/other/token',
])('carries %s', (request) => expect(objection(request)).toBeUndefined());

it.each([
  ['GET https://other.test/api/v1/pods', 'only requests to the Kubernetes API'],
  ['GET //other.test/api/v1/pods', 'only requests'],
  ['GET %2Fapi/v1/pods', 'only requests'],
  ['CONNECT /api/v1/pods', 'only requests'],
  ['GET /logs/syslog', 'only requests'],
  ['GET /api/../logs/syslog', 'only requests'],
  ['GET /api/v1/namespaces/shop//pods/web/exec', 'only requests'],
  ['GET /api/v1/nodes/one/proxy/pods', 'does not carry'],
  ['GET /api/v1/proxy/nodes/one', 'does not carry'],
  ['GET /api/v1/namespaces/shop/services/web%2Fpr%6Fxy/', 'does not carry'],
  ['POST /api/v1/namespaces/shop/pods/web/exec?command=sh', 'does not carry'],
  [
    'GET /apis/subresources.kubevirt.io/v1/namespaces/shop/virtualmachines/one/portforward/22',
    'does not carry',
  ],
  ['GET /api/v1/namespaces/agents/secrets/own', 'own credentials'],
  ['GET /api/v1/watch/namespaces/agents/secrets/%6Fwn', 'own credentials'],
  ['POST /api/v1/namespaces/agents/serviceaccounts/own/token', 'own credentials'],
])('refuses %s', (request, reason) => expect(objection(request)).toContain(reason));
