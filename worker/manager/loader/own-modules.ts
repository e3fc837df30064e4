const pathOf = (path: string): URL => new URL(`../../../${path}.js`, import.meta.url);

/** The entry points that a user's function imports, each at its place in the running copy of Longshore. */
export const OWN_MODULES = new Map([
  ['longshore', pathOf('worker/sdk/index')],
  ['longshore/config-audit', pathOf('functions/config-audit/library')],
]);
