"""Find the base images of a Dockerfile, so that they enter the recipe's hash."""

import os
from textwrap import dedent

import pytest

from dunnage import Image
from dunnage.errors import ImageError
from dunnage_images.plans import DockerfilePlan
from tests.engines import IMAGE, make_busybox_layer
from tests.engines.registry import publish_index
from tests.support import write_file

NATIVE_ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(os.uname().machine, os.uname().machine)


def find_bases(text, required_only=False):
    write_file("Dockerfile", dedent(text))
    references = DockerfilePlan("Dockerfile").get_base_references({"TARGETARCH": "riscv64"}.get)
    return [reference.name for reference in references if reference.is_required or not required_only]


def test_dockerfile_bases_exclude_stages_comments_and_heredocs():
    text = """
        ARG V="1.2"
        ARG NAME=tool:${V}
        # FROM comment
        from --platform=linux/amd64 \\
            $NAME as First
        RUN cat <<'END'
        FROM heredoc
        END
        ARG V=3
        FROM first
        COPY --link --from=other:$V /a /a
        COPY --from=0 /a /a
        RUN --mount=type=bind,from=mounted,target=/m true
        FROM scratch
    """
    assert find_bases(text) == ["tool:1.2", "other:1.2", "mounted"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# escape=`\nFROM `\n\n# comment\n  a\nRUN dir c:\\\nCOPY --from=b / /", ["a", "b"]),
        ("FROM a\nRUN --mount=from=b,target=/b --mount='type=bind,From=c' echo --from=d", ["a", "b", "c"]),
        ("FROM a\nRUN echo '<<END' $((1 <<2))\nCOPY --from=b / /\nRUN <<-END\nFROM c\n\tEND", ["a", "b"]),
        ("FROM a\nRUN cat <<A <<B\nA\n B\nFROM c\nB\nCOPY --from=b / /", ["a", "b"]),
        ("FROM a AS first\nONBUILD COPY --from=b / /\nFROM first\nONBUILD COPY --from=c / /", ["a", "b"]),
        ("ARG V=1\nFROM a\nARG V=2\nCOPY --from=b:$V / /", ["a", "b:2"]),
    ],
)
def test_dockerfile_bases_follow_instruction_syntax(text, expected):
    assert find_bases(text) == expected


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("${UNSET:-a}${EMPTY:-b}${V:-c}", "ab1.2.3"),
        ("${UNSET-a}${EMPTY-b}", "a"),
        ("${UNSET:+a}${EMPTY:+b}${V:+c}${EMPTY+d}", "cd"),
        ("${UNSET:-${EMPTY:-$V}}$UNSET", "1.2.3"),
        ("${V:?}-${V%.*}-${V%%.*}-${V#*.}-${V##*.}", "1.2.3-1.2-1-2.3-3"),
        ("${V/./_}-${V//./_}", "1_2.3-1_2_3"),
        ("\"$V\"'-a'\\-b", "1.2.3-a-b"),
        ("$TARGETARCH", "riscv64"),
    ],
)
def test_variables_in_base_reference_are_expanded(word, expected):
    assert find_bases(f'ARG UNSET TARGETARCH\nARG EMPTY="" V=1.2.3\nFROM base:{word}') == [f"base:{expected}"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("FROM $UNSET", "does not name one image"),
        ("FROM a:${V:?}", "V has no value"),
        ("FROM a:${V:-1", "closing } is missing"),
        ("FROM a:${V^^}", "unsupported syntax"),
        ("FROM a\nCOPY --from=b:${V:-1} / /", "V must get its value from an ARG"),
        ("ARG V=1\nFROM a\nENV V=2\nCOPY --from=b:$V / /", "V must get its value from an ARG"),
    ],
)
def test_undeterminable_base_raises_image_error(text, message):
    with pytest.raises(ImageError, match=f"base images of Dockerfile: .*{message}"):
        find_bases(text)


def test_expanded_dockerfile_changes_only_from_instructions():
    text = "ARG V=1\n\nfrom --platform=linux/$TARGETARCH \\\n# comment\n  a:$V as First\nRUN <<END\nFROM $V\nEND\n"
    expected = "ARG V=1\n\nFROM --platform=linux/riscv64 a:1 as First\n\n\nRUN <<END\nFROM $V\nEND\n"
    assert DockerfilePlan("Dockerfile").expand_dockerfile(text, {"TARGETARCH": "riscv64"}.get) == (expected, True)


@pytest.mark.parametrize(
    ("word", "tag"), [("${TAG:-v}", "v"), ("v${SET:+1}$TAG", "v1"), ("$TARGETARCH", NATIVE_ARCHITECTURE)]
)
def test_image_is_rebuilt_after_base_with_variable_changes(make_task, engines, backend, buildkit, word, tag):
    repository = f"localhost/retagged-{os.urandom(4).hex()}"
    write_file("Dockerfile", f"ARG TAG\nARG SET=yes\nFROM {repository}:{word}\nENV LAYER=1")
    task = make_task(Image.from_dockerfile("Dockerfile"), "echo $V")
    for version in "12":
        engines.add_image(backend, f"{repository}:{tag}", Env=[f"V={version}", f"NAME={repository}"])
        assert task() == version


def test_only_dependencies_of_final_stage_are_required():
    text = """
        FROM indexed
        FROM unused AS test
        COPY --from=also-unused / /
        FROM mounted AS Tools
        FROM inherited AS parent
        RUN --mount=from=tools,target=/t true
        FROM parent
        COPY --from=0 / /
    """
    assert find_bases(text, required_only=True) == ["indexed", "mounted", "inherited"]


def test_base_is_resolved_for_platform_of_its_stage(make_task, engines):
    repository = f"foreign-{os.urandom(4).hex()}"
    base = publish_index(engines, repository, make_busybox_layer(), {"s390x": {"Env": [f"NAME={repository}"]}})
    write_file("Dockerfile", f"FROM --platform=linux/s390x {base} AS a\nFROM {IMAGE}\nCOPY --from=a /bin/busybox /copy")
    assert make_task(Image.from_dockerfile("Dockerfile"), "ls /copy")() == "/copy"


def test_base_of_unused_stage_is_not_pulled(make_task, buildkit, monkeypatch):
    monkeypatch.setenv("DOCKER_BUILDKIT", "1")
    write_file("Dockerfile", f"FROM 127.0.0.1:5000/absent AS unused\nRUN false\nFROM {IMAGE}\nENV V=built")
    assert make_task(Image.from_dockerfile("Dockerfile"), "echo $V")() == "built"


def test_stage_that_only_onbuild_trigger_reads_is_hashed(make_task, engines, backend):
    repository = f"localhost/onbuild-{os.urandom(4).hex()}"
    engines.add_image(backend, f"{repository}:parent", OnBuild=["COPY --from=data /version /version"])
    write_file("Dockerfile", f"FROM {repository}:data AS data\nRUN echo $V >/version\nFROM {repository}:parent")
    task = make_task(Image.from_dockerfile("Dockerfile"), "cat /version")
    for version in "12":
        engines.add_image(backend, f"{repository}:data", Env=[f"V={version}"])
        if backend == "docker":
            assert task() == version
        else:  # Podman skips the stage, so its build fails.
            with pytest.raises(ImageError, match="COPY --from=data"):
                task()


def test_cross_build_uses_build_and_target_platforms_of_one_base(make_task, engines, buildkit):
    repository = f"cross-{os.urandom(4).hex()}"
    configs = {name: {"Env": [f"ARCH={name}", f"NAME={repository}"]} for name in (NATIVE_ARCHITECTURE, "s390x")}
    base = publish_index(engines, repository, make_busybox_layer(), configs)
    first_stages = f"FROM --platform=$BUILDPLATFORM {base} AS tools\nFROM tools AS compiler\nRUN echo $ARCH >/arch"
    write_file("Dockerfile", f"{first_stages}\nFROM {base}\nCOPY --from=compiler /arch /arch")
    task = make_task(Image.from_dockerfile("Dockerfile", platform="linux/s390x"), "echo $(cat /arch) $ARCH")
    assert task() == f"{NATIVE_ARCHITECTURE} s390x"
