import { programController, stackController } from './controllers.ts';
import { readSettings } from './settings.ts';

export default [stackController(readSettings(process.env)), programController];
