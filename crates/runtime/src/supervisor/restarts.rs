//! When a dead agent gets a successor.

use std::time::Duration;

use basis_tasks_core::Seq;

/// Deaths in a row, with no progress in the log between them, that make a crash loop.
pub const CRASH_LOOP: u32 = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct Deaths {
    pub count: u32,
    progress: Seq,
}

impl Deaths {
    pub fn add(&mut self, progress: Seq) {
        self.count = if progress == self.progress { self.count.saturating_add(1) } else { 1 };
        self.progress = progress;
    }

    /// Whether something has happened since, such as a `resume`.
    pub fn are_past(&self, progress: Seq) -> bool {
        progress != self.progress
    }

    /// Nothing after the first, then doubling up to a minute.
    pub fn delay(&self) -> Duration {
        match self.count {
            0 | 1 => Duration::ZERO,
            count => Duration::from_millis(50 << (count - 2).min(20)).min(Duration::from_secs(60)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_loop_is_reached_well_within_a_minute_and_progress_starts_it_over() {
        let (mut deaths, mut waited) = (Deaths::default(), Duration::ZERO);
        while deaths.count < CRASH_LOOP {
            waited += deaths.delay();
            deaths.add(7);
        }
        assert!(waited > Duration::ZERO && waited < Duration::from_secs(30));

        deaths.add(8);
        assert_eq!((deaths.count, deaths.delay()), (1, Duration::ZERO));
    }
}
