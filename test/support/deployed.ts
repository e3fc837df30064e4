import { transformSync } from 'esbuild';
import type { Definition } from '../../worker/manifests/crds.ts';
import { encodeDeclarations } from '../../worker/manifests/declarations.ts';
import { bundleConfigMap, packBundle } from '../../worker/model/bundle.ts';
import { DeployedFunction, type FunctionSpec } from '../../worker/model/deployed.ts';

/**
 * A bundle's digest and ConfigMap, and a Function whose current version it is. The source is one TypeScript module, which
 * is not run. The bundle declares `definitions`, which only the administrator's commands read.
 */
export function deployedFrom(
  name: string,
  source: string,
  { namespace = 'longshore-system', installation = 'longshore', definitions = [] as Definition[] } = {},
) {
  const script = transformSync(source, { loader: 'ts', format: 'cjs' }).code;
  const packed = packBundle({ script, declarations: encodeDeclarations(definitions) });
  /** The Function with another spec, such as one in which this version is the candidate. */
  const withSpec = (spec: Partial<FunctionSpec>) =>
    DeployedFunction.of({ metadata: { name, namespace }, spec: { installation, ...spec } });
  return {
    digest: packed.digest,
    configMap: bundleConfigMap(packed, { name, namespace }),
    function: withSpec({ current: packed.digest }),
    withSpec,
  };
}
