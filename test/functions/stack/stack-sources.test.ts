// Git, Flux, Program and inputs share this file, and so one control plane. Their cases are in stack-sources/.
import { afterAll, beforeAll, describe } from 'vitest';
import { type Rig, startRig } from './stack-sources/rig.ts';
import { fluxCases } from './stack-sources/flux.ts';
import { gitAuthCases } from './stack-sources/git-auth.ts';
import { gitCases } from './stack-sources/git.ts';
import { inputCases } from './stack-sources/inputs.ts';
import { programCases } from './stack-sources/program.ts';

const rig = {} as Rig;
beforeAll(async () => void Object.assign(rig, await startRig()));
afterAll(() => rig.stop());

describe('git', () => gitCases(rig));
describe('git with credentials', () => gitAuthCases(rig));
describe('Flux', () => fluxCases(rig));
describe('Program', () => programCases(rig));
describe('inputs', () => inputCases(rig));
