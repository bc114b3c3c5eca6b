//! Builds the two programs for the wheel. maturin builds either a module or programs, not both,
//! and an entry point that started Python first would be twenty times as slow.

use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    for source in ["../../src", "../../Cargo.toml", "../../Cargo.lock"] {
        println!("cargo::rerun-if-changed={source}");
    }
    if env::var_os("CARGO_FEATURE_COMMAND").is_none() {
        return Ok(());
    }
    let (output_directory, target) = (env::var("OUT_DIR")?, env::var("TARGET")?);
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--release", "--locked", "--all-features"])
        .args(["--manifest-path", "../../Cargo.toml"])
        .args(["--target", &target, "--target-dir", &output_directory])
        .status()?;
    if !status.success() {
        return Err(format!("`cargo build` of the programs failed: {status}").into());
    }

    // An installer copies the files in a wheel's `.data/scripts` directory to the PATH.
    let output_directory = Path::new(&output_directory);
    let version = env!("CARGO_PKG_VERSION");
    let scripts_directory =
        output_directory.join(format!("idempotency_check-{version}.data/scripts"));
    fs::create_dir_all(&scripts_directory)?;
    let release_directory = output_directory.join(target).join("release");
    for program in ["idempotency-check", "idempotency-gate"] {
        fs::copy(
            release_directory.join(program),
            scripts_directory.join(program),
        )?;
    }
    Ok(())
}
