"""A plugin's own command syntax, through `dunnage_command_compilers`."""

from string import Template

import pytest

from dunnage import ContainerTask, Offer, Plugins, Stdout, TypeEngine, container_task
from dunnage.errors import DefinitionError
from dunnage.hookspecs import CommandCompiler, CompiledCommand


class TemplateCommand(CompiledCommand):
    def render(self, inputs, options, image_entrypoint, rewrite):
        argv, variables = super().render(inputs, options, image_entrypoint, rewrite)
        texts = {name: planned.get_template_text() for name, planned in inputs.items()}
        return [Template(token).substitute(texts) for token in argv], variables


class TemplateCompiler(CommandCompiler):
    """Uses the `$name` placeholders of `string.Template`."""

    def compile_script(self, script):
        return ["env", "COMPILER=template", "sh", "-c", script]

    def compile_command(self, spec):
        for token in spec.tokens:
            for name in set(Template(token).get_identifiers()) - spec.input_types.keys():
                raise DefinitionError(f"${name} is not an input")
        return TemplateCommand(spec)


@pytest.fixture
def task_options():
    plugins = Plugins()
    plugins.add("dunnage_command_compilers", Offer("default", TemplateCompiler))
    return {"image": "unused", "backend": "host", "engine": TypeEngine(plugins)}


def test_plugin_compiler_outranks_built_in_compiler(task_options):
    command = ["echo", "$name", "{{.inputs.name}}"]
    task = ContainerTask("t", command=command, inputs={"name": str}, outputs={"o": Stdout}, **task_options)
    assert task("world") == "world {{.inputs.name}}"


def test_plugin_compiler_compiles_script(task_options):
    @container_task(script="echo $name; printenv COMPILER", **task_options)
    def greet(name: str) -> Stdout: ...

    assert greet("world") == "world\ntemplate"


def test_plugin_compiler_error_is_raised_at_definition(task_options):
    with pytest.raises(DefinitionError, match=r"\$missing is not an input"):
        ContainerTask("t", command=["echo", "$missing"], **task_options)
