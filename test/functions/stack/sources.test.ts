// Git, Flux, Program and inputs share this file, and so one control plane. Their cases are in sources/.
import { afterAll, beforeAll, describe } from 'vitest';
import { fluxCases } from './sources/flux.ts';
import { gitAuthCases } from './sources/git-auth.ts';
import { gitCases } from './sources/git.ts';
import { inputCases } from './sources/inputs.ts';
import { programCases } from './sources/program.ts';
import { type Rig, startRig } from './sources/rig.ts';

const rig = {} as Rig;
beforeAll(async () => void Object.assign(rig, await startRig()));
afterAll(() => rig.stop());

describe('git', () => gitCases(rig));
describe('git with credentials', () => gitAuthCases(rig));
describe('Flux', () => fluxCases(rig));
describe('Program', () => programCases(rig));
describe('inputs', () => inputCases(rig));
