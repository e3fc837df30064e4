const moduleOf = (code: string) => `data:text/javascript,${encodeURIComponent(code)}`;
const HIDE_SDK = moduleOf(`export function resolve(name, context, next) {
  return next(name.replace('@pulumi/', '@absent/'), context);
}`);
/** The variables of a process for which neither Pulumi nor its SDK is installed. */
export const WITHOUT_PULUMI = {
  LONGSHORE_PULUMI: '/nonexistent',
  NODE_OPTIONS: `--import=${moduleOf(`import { register } from "node:module"; register(${JSON.stringify(HIDE_SDK)})`)}`,
};
