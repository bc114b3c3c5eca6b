"""Tests the artifacts that `release/build` wrote to target/dist, in an empty environment without Rust."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

PROJECT = Path(__file__).resolve().parents[2]
PROGRAMS = ["idempotency-check", "idempotency-gate"]
# Phrases that occur in the full text of a licence, but not in a mere reference to one.
LICENSE_TEXT_PATTERN = "Permission is hereby|Permission to use|Redistribution and|TERMS AND CONDITIONS"
VERSION = re.findall(r'^package.version = "(.*)"', (PROJECT / "Cargo.toml").read_text(), re.MULTILINE)[0]


def read_output(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def read_readme_blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", (PROJECT / "README.md").read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    [file] = PROJECT.glob(f"target/dist/idempotency-check-{VERSION}-*-gnu.tar.gz")
    directory = tmp_path_factory.mktemp("archive")
    read_output("tar", "-xzf", file, "-C", directory, "--strip-components=1")
    return directory


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    [file] = PROJECT.glob(f"target/dist/idempotency_check-{VERSION}-cp310-abi3-manylinux_2_28_*.whl")
    directory = tmp_path_factory.mktemp("wheel")
    read_output(os.environ.get("OLDEST_PYTHON", "python3"), "-m", "venv", directory)
    read_output(directory / "bin/pip", "install", "--no-index", file)
    return directory


@pytest.fixture(params=["archive", "wheel"])
def installation(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def run_shell(installation, tmp_path):
    """A function that runs a script whose PATH has only the installed programs and `echo`."""
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/echo").symlink_to(shutil.which("echo"))
    shutil.copytree(PROJECT / "fixtures", tmp_path / "fixtures")
    options = {"cwd": tmp_path, "env": {"PATH": f"{installation}/bin:{tmp_path}/tools"}, "text": True}
    return lambda script, *arguments: subprocess.run(
        ["/bin/sh", "-c", script, *arguments], capture_output=True, check=False, **options
    )


def test_the_readme_commands_print_the_documented_output(run_shell):
    steps = [
        step for block in read_readme_blocks("console") for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]
    ]
    assert len(steps) == 5
    for step in steps:
        command, expected = step.split("\n", 1)
        result = run_shell(command.replace("cargo run --release --", "idempotency-check"))
        assert (result.stdout, result.stderr) == (expected, "")

    gate_command, monitor_command = read_readme_blocks("sh")
    first, repeat = run_shell(gate_command), run_shell(gate_command)
    assert (first.returncode, first.stdout) == (0, "msg_82\n") and "running" in first.stderr
    assert (repeat.returncode, repeat.stdout) == (0, "msg_82\n") and "skipped" in repeat.stderr
    assert run_shell(monitor_command).returncode == 0


@pytest.mark.parametrize("installation", ["wheel"], indirect=True)
def test_the_readmes_python_pays_once(run_shell):
    [program] = read_readme_blocks("python")
    run_shell("idempotency-check init receipts/")
    runs = [run_shell('python -c "$0"', program) for _ in range(2)]
    assert [(result.returncode, result.stdout) for result in runs] == [(0, "paying\n"), (0, "")]


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_programs_have_the_crates_version(run_shell, program):
    assert run_shell(f"{program} --version").stdout.split()[:2] == [program, VERSION]


def test_only_the_wheel_supports_postgresql(run_shell, installation, wheel, tmp_path):
    unreachable_url = f"postgresql:///receipts?host={tmp_path}"
    for command in ['idempotency-check list "$0"', 'idempotency-gate --id pay --succeeded paid "$0" echo paid']:
        result = run_shell(command, unreachable_url)
        assert (result.returncode, result.stdout) == (2, "")
        assert ("[postgres-unsupported]" in result.stderr) == (installation != wheel), result.stderr


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_archives_programs_are_static_and_have_completions(archive, program):
    headers = read_output("readelf", "--program-headers", archive / "bin" / program)
    assert "LOAD" in headers and "INTERP" not in headers and "DYNAMIC" not in headers
    for name in [f"bash/{program}", f"fish/{program}.fish", f"zsh/_{program}"]:
        assert "lock-timeout" in (archive / "completions" / name).read_text()


def test_each_subcommand_and_flag_is_in_a_man_page(archive):
    usage = read_output(archive / "bin/idempotency-check", "--help")
    subcommands = set(re.findall(r"^  (\w+) ", usage.split("Commands:")[1].split("\n\n")[0], re.MULTILINE)) - {"help"}
    assert {"check", "claim", "status"} < subcommands
    for program, *subcommand in [[name] for name in PROGRAMS] + [["idempotency-check", name] for name in subcommands]:
        page = archive / f"man/man1/{'-'.join([program, *subcommand])}.1"
        rendered_page = re.sub(".\b", "", read_output("mandoc", "-Tascii", "-Werror", "-Owidth=1000", page))
        for flag in re.findall(r"--[\w-]+", read_output(archive / "bin" / program, *subcommand, "--help")):
            assert flag in rendered_page, page


def test_the_notices_name_every_crate_that_is_linked(archive, wheel):
    tree_command = ["cargo", "tree", "--workspace", "--all-features", "--edges=normal,no-proc-macro", "--prefix=none"]
    crates = re.findall(
        r"^(\S+) v(\S+)$", read_output(*tree_command, "--manifest-path", PROJECT / "Cargo.toml"), re.MULTILINE
    )
    assert {"clap", "pyo3", "ring"} < {name for name, _ in crates}
    [wheel_licenses] = wheel.glob("lib/*/site-packages/idempotency_check-*.dist-info/licenses")
    for directory in [archive, wheel_licenses]:
        libraries = yaml.safe_load((directory / "LICENSE-third-party-crates.yml").read_text())["third_party_libraries"]
        notices = {(library["package_name"], library["package_version"]): library["licenses"] for library in libraries}
        for crate in crates:
            texts = [entry["text"] for entry in notices[crate]]
            assert crate[0] == "ring" or (texts and all(re.search(LICENSE_TEXT_PATTERN, text) for text in texts)), crate
        assert "The Rust Project Developers" in (directory / "LICENSE-third-party-rust.html").read_text()
    assert "Brian Smith" in (wheel_licenses / "LICENSE-third-party-ring.txt").read_text()
    assert "Zig" in (wheel_licenses / "LICENSE-third-party-zig.txt").read_text()


def test_the_sources_archive_allows_relinking_with_another_glibc(archive, tmp_path):
    assert "GNU LESSER GENERAL PUBLIC LICENSE" in (archive / "LICENSE-glibc.txt").read_text()
    [name] = re.findall(r"\S+-sources.tar.gz", (archive / "README-glibc.txt").read_text())
    read_output("tar", "-xzf", PROJECT / "target/dist" / name, "-C", tmp_path, "--strip-components=1")
    assert list(tmp_path.glob("glibc/glibc-*.tar.*"))
    packages = subprocess.check_output(["cargo", "tree", "--frozen"], cwd=tmp_path / "idempotency-check", text=True)
    assert "serde_json" in packages and (tmp_path / "idempotency-check/vendor/serde_json").is_dir()
