//! A progress bar that appears on a terminal once a command has run for one second.
//!
//! The `indicatif` crate is not used, because it makes every command load libm, which takes a tenth
//! of the run time of `check`.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const DISPLAY_DELAY: Duration = Duration::from_secs(1);
const BAR_COLUMNS: usize = 40;
const CLEAR_LINE: &str = "\r\x1b[K";

pub fn update_progress_bar(completed: u64, total: u64) {
    static START_TIME: LazyLock<Instant> = LazyLock::new(Instant::now);
    /// Zero while no bar is drawn.
    static DISPLAYED_PERCENT: AtomicU64 = AtomicU64::new(0);

    let percent = completed * 100 / total;
    if completed == total && DISPLAYED_PERCENT.swap(0, Relaxed) > 0 {
        draw_bar("");
    } else if completed < total
        && START_TIME.elapsed() >= DISPLAY_DELAY
        && DISPLAYED_PERCENT.fetch_max(percent, Relaxed) < percent
    {
        let filled_bar = "#".repeat(percent as usize * BAR_COLUMNS / 100);
        draw_bar(&format!("[{filled_bar:-<BAR_COLUMNS$}] {percent}%"));
    }
}

fn draw_bar(bar: &str) {
    if io::stderr().is_terminal() {
        // A failure to draw the bar must not fail the command.
        let _ = io::stderr().write_all([CLEAR_LINE, bar].concat().as_bytes());
    }
}
