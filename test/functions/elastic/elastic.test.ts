// The function `elastic` on a real control plane, which its parts share.
import { describe } from 'vitest';
import { identity } from './identity.ts';
import { kibana } from './kibana.ts';
import { objects } from './objects.ts';
import { useRig } from './rig.ts';
import { running } from './running.ts';
import { takeover } from './takeover.ts';

useRig();

describe('an Elasticsearch', objects);
describe('certificates and users', identity);
describe('a Kibana', kibana);
describe('a running Elasticsearch', running);
describe("under ECK's CRD", takeover);
