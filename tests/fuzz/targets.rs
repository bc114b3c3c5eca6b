//! The two fuzz targets. They test private modules, so this crate compiles those modules from source.

#![no_main]
#![allow(
    dead_code,
    unused_imports,
    reason = "only a part of each layer is fuzzed"
)]

#[path = "../internal/invariants.rs"]
mod invariants;
#[path = "../../src/error/mod.rs"]
mod error;
#[path = "../../src/store"]
mod store {
    mod options;
    pub mod scan;

    pub use options::{ProgressMeter, Options};
}
#[path = "../../src/json/mod.rs"]
mod json;
#[path = "../../src/model/mod.rs"]
mod model;
#[path = "../../src/text/mod.rs"]
mod text;

use std::sync::LazyLock;

use store::scan::WindowSizes;

static TARGET: LazyLock<String> = LazyLock::new(|| std::env::var("FUZZ_TARGET").unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match TARGET.as_str() {
    "canonicalizer" => invariants::check_canonicalizer(bytes),
    _ => {
        let window_sizes = WindowSizes {
            small: 1 + bytes.len() % 47,
            large: 1 + bytes.len() % 601,
            large_after: (bytes.len() % 7 * 100) as u64,
        };
        invariants::check_reader(bytes, window_sizes);
    }
});
