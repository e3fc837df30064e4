// The README's controller, as `longshore init` writes it.
export { default } from '../../worker/tools/init/template/controller.ts';
