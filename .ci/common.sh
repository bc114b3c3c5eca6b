# shellcheck shell=bash
# Shared by all stages. Each stage installs its own dependencies: Debian packages system-wide, and the
# rest under target/. Stages run in parallel, so every step that changes shared state holds a lock.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
project=$PWD
stage=$(basename "$0")
export CARGO_TARGET_DIR=$project/target
# A clean checkout gains nothing from incremental builds or debug info, which take a third of the build time.
export CARGO_INCREMENTAL=0 CARGO_PROFILE_{DEV,TEST}_DEBUG=0
export PIP_DISABLE_PIP_VERSION_CHECK=1
tools_directory=$CARGO_TARGET_DIR/ci-tools
dist_directory=$CARGO_TARGET_DIR/dist
# Third-party test data, which the repository may not redistribute.
external_data_directory=$project/../shared
mkdir -p "$tools_directory"
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT

# For a stage that only builds, so that the tests of other stages get the CPU first.
lower_priority() {
    renice -n 19 -p $$ >/dev/null
}

# Usage: check_external_data NAME
# The tests that read NAME are skipped if it is missing. This function reports the skip, and makes it
# an error if CI is set and ALLOW_MISSING_EXTERNAL_DATA is not.
check_external_data() {
    local path=$external_data_directory/$1
    [ ! -e "$path" ] || return 0
    if [[ -v CI && ! -v ALLOW_MISSING_EXTERNAL_DATA ]]; then
        echo "error: $path is missing; set ALLOW_MISSING_EXTERNAL_DATA=1 to skip the tests that read it" >&2
        return 1
    fi
    echo "warning: $path is missing, so the tests that read it are skipped" >&2
}

# Usage: run_apt_install PACKAGE...
run_apt_install() {
    local wrapper=(flock "$tools_directory/apt.lock")
    [ "$(id -u)" -eq 0 ] || wrapper+=(sudo)
    "${wrapper[@]}" apt-get update -qq
    "${wrapper[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -o DPkg::Lock::Timeout=300 install -y -qq --no-install-recommends "$@" >/dev/null
}

# Usage: install_debian_packages PACKAGE...
install_debian_packages() {
    # Without the lock, `dpkg -s` would succeed for a package that another stage is still installing.
    flock "$tools_directory/apt.lock" dpkg -s "$@" >/dev/null 2>&1 || run_apt_install "$@"
}

# Usage: install_conda_packages NAME PACKAGE...
# Creates the conda environment $tools_directory/NAME, unless it exists.
install_conda_packages() (
    flock 9
    local prefix=$tools_directory/$1
    [ -d "$prefix/bin" ] || micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "${@:2}"
) 9>"$tools_directory/conda.lock"

install_npm() {
    command -v npm >/dev/null || install_debian_packages npm
}

install_uv() (
    flock 9
    [ ! -x "$tools_directory/uv/bin/uv" ] || return 0
    python3 -c 'import ensurepip' 2>/dev/null || install_debian_packages python3-venv
    python3 -m venv "$tools_directory/uv"
    "$tools_directory/uv/bin/pip" install --quiet uv==0.13.8
) 9>"$tools_directory/uv.lock"

# Usage: activate_venv NAME PYTHON REQUIREMENTS_FILE...
# Creates a virtual environment for the interpreter PYTHON, prepends it to PATH, and installs the requirements.
activate_venv() {
    local requirements_files=("${@:3}")
    install_uv
    export VIRTUAL_ENV=$tools_directory/venv-$1
    [ -d "$VIRTUAL_ENV" ] || "$tools_directory/uv/bin/uv" venv --quiet --python "$(command -v "$2")" "$VIRTUAL_ENV"
    PATH=$VIRTUAL_ENV/bin:$PATH
    install_python_packages "${requirements_files[@]/#/--requirements=}"
}

# Usage: activate_stage_venv REQUIREMENTS_FILE...
# Activates a virtual environment that is private to the stage, and includes pytest.
activate_stage_venv() {
    activate_venv "$stage" python3 .ci/requirements.txt "$@"
}

install_python_packages() {
    "$tools_directory/uv/bin/uv" pip install --quiet --system-certs "$@"
}

# Builds the archive and the wheel into $dist_directory, at most once for each CI_RUN_ID, so that all
# stages test the same artifacts.
build_artifacts_once() (
    flock 9
    local status_file=$tools_directory/release-status run_id=${CI_RUN_ID:-$$}
    case $(cat "$status_file" 2>/dev/null) in
    "$run_id passed") return ;;
    "$run_id") echo "error: .ci/build-release failed in another stage; see that stage's log" >&2 && return 1 ;;
    esac
    echo "$run_id" >"$status_file"
    bash .ci/build-release
    echo "$run_id passed" >"$status_file"
) 9>"$tools_directory/release.lock"

install_wheel() {
    build_artifacts_once
    install_python_packages --reinstall "$dist_directory"/*.whl
}

# Points CARGO_TARGET_DIR at the extracted archive, so that the tests run its programs instead of cargo's.
install_archive() {
    build_artifacts_once
    export CARGO_TARGET_DIR=$tools_directory/programs-$stage
    mkdir -p "$CARGO_TARGET_DIR"
    tar -xzf "$dist_directory"/*-linux-gnu.tar.gz -C "$CARGO_TARGET_DIR" --strip-components=1
    ln -sfT bin "$CARGO_TARGET_DIR/debug"
    ln -sfT bin "$CARGO_TARGET_DIR/release"
}

# Most tests wait for a process or a timeout, so two run in parallel.
run_pytest() {
    pytest -q -rfEs -p no:cacheprovider --numprocesses 2 --dist worksteal --durations 5 "$@"
}
