//! Which sizes a model's requests have.

use super::curve::class;

/// The mix is that of about this many requests, so that a size which one request in a hundred has stays in it.
const MEMORY: f64 = 2048.0;

#[derive(Clone, Copy, Debug)]
struct Class {
    size: f64,
    count: f64,
}

/// The sizes of a model's recent requests.
#[derive(Debug, Default)]
pub(super) struct Mix {
    classes: Vec<Class>,
    count: f64,
    largest_ever: f64,
}

impl Mix {
    pub(super) fn add(&mut self, size: f64) {
        match self.classes.iter_mut().find(|known| class(known.size) == class(size)) {
            Some(known) => {
                known.count += 1.0;
                if known.size != size {
                    known.size += (size - known.size) / known.count;
                }
            }
            None => self.classes.push(Class { size, count: 1.0 }),
        }
        self.largest_ever = self.largest_ever.max(size);
        self.count += 1.0;
        if self.count > MEMORY {
            self.classes.iter_mut().for_each(|class| class.count /= 2.0);
            self.classes.retain(|class| class.count > 0.1);
            self.count = self.classes.iter().map(|class| class.count).sum();
        }
    }

    pub(super) fn largest_ever(&self) -> f64 {
        self.largest_ever
    }

    pub(super) fn is_varied(&self) -> bool {
        self.classes.len() > 1
    }

    /// The mean over recent requests of a function of their size.
    pub(super) fn mean(&self, of: impl Fn(f64) -> f64) -> f64 {
        match self.classes[..] {
            [] => of(1.0),
            [only] => of(only.size),
            _ => self.classes.iter().map(|class| class.count * of(class.size)).sum::<f64>() / self.count,
        }
    }
}
