//! Which random machines a test takes, and what is promised of its figures over them.
//!
//! Each promise is in the docs, in a column beside what `make scheduler-report` measures.

/// `make scheduler-report` asks for others, and more.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().and_then(|text| text.parse().ok());
    let first = number("FIRST_SEED").unwrap_or(0);
    first..first + number("MACHINES").unwrap_or(usual)
}

#[derive(Default)]
pub struct Spread {
    /// Each figure with its seed, least first.
    figures: Vec<(f64, u64)>,
}

impl FromIterator<(f64, u64)> for Spread {
    fn from_iter<I: IntoIterator<Item = (f64, u64)>>(figures: I) -> Self {
        let mut spread = Self::default();
        figures.into_iter().for_each(|(figure, seed)| spread.add(seed, figure));
        spread
    }
}

impl Spread {
    pub fn add(&mut self, seed: u64, figure: f64) {
        self.figures.insert(self.figures.partition_point(|(other, _)| *other < figure), (figure, seed));
    }

    fn at(&self, percent: usize) -> f64 {
        self.figures[(self.figures.len() - 1) * percent / 100].0
    }

    /// Prints how it is spread, and returns what is wrong with that, if anything.
    fn check(
        &self,
        title: &str,
        share: Share,
        is_on_target: impl Fn(f64) -> bool,
        is_bearable: impl Fn(f64) -> bool,
    ) -> Option<String> {
        let misses = Vec::from_iter(self.figures.iter().filter(|(figure, _)| !is_on_target(*figure)));
        let on_target = 100.0 * (1.0 - misses.len() as f64 / self.figures.len() as f64);
        let percentiles =
            [0, 1, 5, 25, 50, 75, 95, 99, 100].map(|percent| format!("p{percent} {:.3}", self.at(percent)));
        println!("{title}: {on_target:.1}% of {} on target\n  {}", self.figures.len(), percentiles.join(", "));
        let worst = Vec::from_iter(misses.iter().filter(|(figure, _)| !is_bearable(*figure)));
        if !worst.is_empty() {
            return Some(format!("{title}: these figures and seeds are beyond the worst case: {worst:.2?}"));
        }
        let allowed = self.figures.len().div_ceil(share as usize);
        (misses.len() > allowed).then(|| format!("{title}: more than {allowed} miss the target: {misses:.2?}"))
    }

    /// The promise that this share of the machines reach `target`, and that none falls below `worst`.
    #[must_use]
    pub fn at_least(&self, title: &str, target: f64, share: Share, worst: f64) -> Option<String> {
        self.check(title, share, |figure| figure >= target, |figure| figure >= worst)
    }

    /// The same for a figure that should be small.
    #[must_use]
    pub fn at_most(&self, title: &str, target: f64, share: Share, worst: f64) -> Option<String> {
        self.check(title, share, |figure| figure <= target, |figure| figure <= worst)
    }
}

/// How many machines a promise holds for. All but one in so many.
#[derive(Clone, Copy)]
pub enum Share {
    NinetyNineInAHundred = 100,
    NineteenInTwenty = 20,
    NineInTen = 10,
    ThreeInFour = 4,
}

/// Fails if any of these promises is broken. All of them have been printed by then.
#[track_caller]
pub fn keep<const N: usize>(promises: [Option<String>; N]) {
    assert!(promises.iter().all(Option::is_none), "{}", Vec::from_iter(promises.into_iter().flatten()).join("\n"));
}
