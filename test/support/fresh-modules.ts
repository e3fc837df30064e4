// Runs before each test file. A worker keeps its libraries from file to file, but no module of ours and no variable.
import { afterAll, vi } from 'vitest';

vi.resetModules();

const variables = { ...process.env };
afterAll(() => {
  for (const name of Object.keys(process.env)) if (!(name in variables)) delete process.env[name];
  Object.assign(process.env, variables);
});
