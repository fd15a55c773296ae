//! Which random machines a test takes, and how its ratios are spread over them.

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

    pub fn at(&self, percent: usize) -> f64 {
        self.figures[(self.figures.len() - 1) * percent / 100].0
    }

    /// Prints it, and returns the share for which `is_good` holds.
    pub fn report(&self, title: &str, is_good: impl Fn(f64) -> bool) -> f64 {
        let misses = || self.figures.iter().filter(|(figure, _)| !is_good(*figure));
        let share = 1.0 - misses().count() as f64 / self.figures.len() as f64;
        let percentiles =
            [0, 1, 5, 25, 50, 75, 95, 99, 100].map(|percent| format!("p{percent} {:.3}", self.at(percent)));
        println!("{title}: {:.1}% of {} on target\n  {}", share * 100.0, self.figures.len(), percentiles.join(", "));
        let mut misses: Vec<_> = misses().map(|(figure, seed)| format!("{seed}: {figure:.2}")).collect();
        if misses.len() > 10 {
            misses.drain(5..misses.len() - 5);
        }
        println!("  missed by seeds {misses:?}");
        share
    }

    /// Reports it, and holds it to the share that the docs give for 1,000 machines. Fewer may fall short of
    /// that by chance, by up to two standard errors.
    #[track_caller]
    pub fn hold_to(&self, published: f64, title: &str, is_good: impl Fn(f64) -> bool) {
        let share = self.report(title, is_good);
        let by_chance = 2.0 * (published * (1.0 - published) / self.figures.len() as f64).sqrt();
        let slack = if std::env::var("MACHINES").is_ok() { 0.001 } else { by_chance };
        assert!(share >= published - slack, "{title}: {share}, where the docs say {published}");
    }
}
