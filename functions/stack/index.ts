import { stackControllers } from './controllers.ts';
import { readSettings } from './settings.ts';

export default stackControllers(readSettings(process.env));
