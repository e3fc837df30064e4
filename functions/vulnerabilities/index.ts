import { ExposedSecretReport, VulnerabilityReport } from '../reports/index.ts';
import { vulnerabilitiesController } from './controller.ts';
import { checkRegistries } from './network.ts';
import { readSettings } from './settings.ts';

const settings = readSettings(process.env);
await checkRegistries(settings.registries);

export default [
  VulnerabilityReport,
  ExposedSecretReport,
  ...(settings.scanners.length > 0 ? [vulnerabilitiesController(settings)] : []),
];
