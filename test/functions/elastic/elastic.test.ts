// The function `elastic` on a real control plane, which its parts share.
import { describe } from 'vitest';
import { objects } from './objects.ts';
import { useRig } from './rig.ts';
import { takeover } from './takeover.ts';

useRig();

describe('an Elasticsearch', objects);
describe("under ECK's CRD", takeover);
