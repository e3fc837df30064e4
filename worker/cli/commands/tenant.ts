// `tenant add`: its operand and what it prints. It works directly on the hub, with the user's own access.
import { type Given, readSettings } from '../../manager/settings/settings.ts';
import { applyObject } from '../../manifests/account.ts';
import { toYaml } from '../../manifests/yaml.ts';
import { dnsLabel, parseNamed } from '../../sdk/parsers.ts';
import { openHub } from '../../tools/onboarding/hub.ts';
import { tenantChanges, tenantObjects } from '../../tools/onboarding/tenant.ts';
import { describeObject, print } from '../../tools/output.ts';
import { TENANT_ADD } from '../../tools/settings.ts';

export async function add(given: Given, [operand = '']: string[]): Promise<void> {
  const settings = readSettings(TENANT_ADD, given, process.env);
  const { access, subjects, dryRun, tenants } = settings;
  const name = parseNamed('The tenant', operand, dnsLabel);
  if (name === settings.systemNamespace || name.startsWith('kube-')) {
    throw new Error(
      `${name} cannot be a tenant: it is the hub's own, and its users would have power over the hub`,
    );
  }
  if (!subjects)
    throw new Error('Say who may use the tenant, such as --subjects group:shop,serviceaccount:ci');
  const request = { name, access, subjects, installation: settings };
  const advice = tenants?.includes(name)
    ? ''
    : `${tenants ? 'Longshore does not read this namespace yet' : 'If Longshore runs with --tenants'}: ` +
      `add ${name} to the chart's hub.tenants, or to --tenants of every process and of \`longshore manifests rbac\`.\n`;
  if (settings.output === 'yaml') {
    process.stderr.write(advice);
    return print(
      tenantObjects(request)
        .map(({ body }) => `---\n${toYaml(body)}`)
        .join(''),
    );
  }
  const { client } = await openHub(settings);
  const changes = await tenantChanges(client, request);
  if (changes.length === 0) await print(`The tenant ${name} is up to date.\n`);
  else await print(dryRun ? 'A dry run, which would have:\n' : 'In the hub:\n');
  for (const { type, body } of changes) {
    if (!dryRun) await applyObject(client, type, body);
    await print(`  applied ${describeObject(body)}\n`);
  }
  await print(advice);
}
