//! A progress bar that appears only on a terminal, and only once the work has proved to be long.

use std::sync::Once;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const QUIET_FOR: Duration = Duration::from_millis(400);

pub struct Progress {
    bar: Option<ProgressBar>,
    revealed: Once,
}

impl Progress {
    /// A bar that counts up to `total`, in any unit. It is cleared when dropped.
    pub fn new(wanted: bool, label: impl Into<String>, total: u64) -> Self {
        let bar = wanted.then(|| {
            ProgressBar::with_draw_target(Some(total), ProgressDrawTarget::hidden()).with_message(label.into())
        });
        Self { bar, revealed: Once::new() }
    }

    pub fn advance(&self, amount: u64) {
        let Some(bar) = &self.bar else { return };
        if bar.elapsed() > QUIET_FOR {
            self.revealed.call_once(|| {
                if let Ok(style) = ProgressStyle::with_template("{msg} [{wide_bar}] {percent:>3}% {eta} left") {
                    bar.set_style(style.progress_chars("=> "));
                }
                bar.set_draw_target(ProgressDrawTarget::stderr());
            });
        }
        bar.inc(amount);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}
