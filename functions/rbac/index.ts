// The function `rbac`, configured from the environment. controllers.ts explains how it works.
import { rbacControllers } from './controllers.ts';
import { ALLOWED_ROLES_VARIABLE, parseAllowedRoles } from './limits.ts';

export { rbacControllers, type RbacOptions } from './controllers.ts';
export { definitionProblems } from './parse.ts';
export { type Limits, parseAllowedRoles, type RoleName } from './limits.ts';
export type { Problem } from './problems.ts';
export { RBACDefinition } from './resource.ts';

export default rbacControllers({
  allowedRoles: parseAllowedRoles(process.env[ALLOWED_ROLES_VARIABLE]),
  confined: Boolean(process.env.WATCH_NAMESPACE),
});
