"""`dunnage build`. Its imports are lazy, so that `--help` is fast."""

import click

lazy from dunnage import runtime
lazy from dunnage.backends import ImageMonitor, ResolvedImage
lazy from dunnage.errors import BackendUnavailable, DefinitionError
lazy from dunnage_cli import load_task, tell, write
lazy from dunnage_images.builder import BuildEngineUnavailable, EngineBuilder
lazy from dunnage_images.plans import make_build_plans


@click.command()
@click.argument("task")
@click.option("--backend", metavar="NAME", help="The backend to build for, such as docker, podman or apptainer.")
@click.option("--push", is_flag=True, help="Push the image to its registry if it is missing, and print its reference.")
@click.option("--dockerfile", is_flag=True, help="Only print the Dockerfile. No engine is required.")
def build(task: str, backend: str | None, push: bool, dockerfile: bool) -> None:
    """Build the image of TASK ahead of its first call, and print its id.

    TASK is FILE.py:NAME or MODULE:NAME.
    """
    loaded_task = load_task(task)
    if backend:
        loaded_task = loaded_task.override(backend=backend)
    if not loaded_task.image.is_recipe:
        raise DefinitionError(
            f"nothing to build: the image {loaded_task.image} of task {loaded_task.name} is not a recipe"
        )
    if dockerfile:
        output = "\n".join(plan.render_dockerfile() for plan in make_build_plans(loaded_task.image))
    else:
        builder = EngineBuilder(loaded_task.image, loaded_task.options)
        monitor = ImageMonitor(lambda: None, tell, loaded_task.engine.plugins)
        output = f"{builder.push(monitor) if push else _build_image(builder, monitor).id}\n"
    write(output.encode(errors="surrogateescape"))


def _build_image(builder: EngineBuilder, monitor: ImageMonitor) -> ResolvedImage:
    """Build with Docker or Podman or, if there is neither, as a call on the task's backend would."""
    try:
        return builder.build(monitor)
    except BuildEngineUnavailable as error:
        try:
            backend = runtime.connect(builder.options.backend, monitor.plugins).backend
        except BackendUnavailable:
            raise error from None
        return backend.resolve_recipe(builder, builder.options, monitor)
