//! The one source of randomness in a run.

use std::ops::RangeInclusive;

use basis_tasks_core::Span;

pub struct Chance(fastrand::Rng);

impl Chance {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// Never, for 0.
    pub fn one_in(&mut self, times: u64) -> bool {
        times != 0 && self.0.u64(..times) == 0
    }

    pub fn number(&mut self, range: RangeInclusive<u64>) -> u64 {
        self.0.u64(range)
    }

    pub fn index(&mut self, length: usize) -> usize {
        self.0.u64(..length as u64) as usize
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.index(choices.len())].clone()
    }

    pub fn any<T: Clone>(&mut self, choices: &[T]) -> Option<T> {
        (!choices.is_empty()).then(|| self.pick(choices))
    }

    /// Up to `millis`, and mostly far less, so that both close races and long waits are common.
    pub fn span(&mut self, millis: u64) -> Span {
        let most = millis >> self.pick(&[0, 0, 2, 5, 9]);
        Span::from_millis(self.number(0..=most))
    }
}
