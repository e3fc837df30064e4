// The README's controller, as `longshore init` writes it.
export { default } from '../../worker/cli/template/controller.ts';
