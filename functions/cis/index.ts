import { parseFlag, readSetting } from 'longshore';
import { CISKubeBenchReport } from '../reports/index.ts';
import { cisController } from './controller.ts';
import { readCisSettings } from './settings.ts';

const ENABLED = ['LONGSHORE_CIS_ENABLED', 'OPERATOR_CIS_KUBERNETES_BENCHMARK_ENABLED'];

export default (readSetting(process.env, ENABLED, parseFlag) ?? true)
  ? [cisController(readCisSettings(process.env))]
  : [CISKubeBenchReport];
