//! The size of a dimension, or an element of a shape, as a formula in what is not known before a request.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Longer products are of no use, and squaring one again and again would take all the memory.
const MAX_SYMBOLS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Symbol {
    /// The number of rows in the batch.
    Rows,
    /// Something else that depends on that number, such as half of it.
    OfRows(u64),
    /// An input's dynamic dimension.
    Named(String),
    /// Whatever it is, it does not depend on the batch.
    Unknown(u64),
    /// It ends a shape whose rank is not known, and stands for any number of dimensions without rows.
    Rest,
}

/// Tells a symbol from every other.
fn new_id() -> u64 {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    COUNT.fetch_add(1, Relaxed)
}

/// A whole number, times some symbols.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Size {
    factor: i64,
    /// Sorted.
    symbols: Vec<Symbol>,
}

impl From<i64> for Size {
    fn from(factor: i64) -> Self {
        Self { factor, symbols: Vec::new() }
    }
}

impl Size {
    fn of(symbol: Symbol) -> Self {
        Self { factor: 1, symbols: vec![symbol] }
    }

    pub(super) fn rows() -> Self {
        Self::of(Symbol::Rows)
    }

    pub(super) fn named(name: &str) -> Self {
        Self::of(Symbol::Named(name.into()))
    }

    /// One that equals no other.
    pub(super) fn unknown() -> Self {
        Self::of(Symbol::Unknown(new_id()))
    }

    /// Likewise, but it depends on the number of rows.
    pub(super) fn of_rows() -> Self {
        Self::of(Symbol::OfRows(new_id()))
    }

    pub(super) fn rest() -> Self {
        Self::of(Symbol::Rest)
    }

    /// The result of a computation on these that has no formula here.
    pub(super) fn function_of<'a>(operands: impl IntoIterator<Item = &'a Self>) -> Self {
        if operands.into_iter().any(Self::depends_on_rows) { Self::of_rows() } else { Self::unknown() }
    }

    pub(super) fn product<'a>(sizes: impl IntoIterator<Item = &'a Self>) -> Self {
        sizes.into_iter().fold(1.into(), |product, size| product.times(size))
    }

    pub(super) fn number(&self) -> Option<i64> {
        self.symbols.is_empty().then_some(self.factor)
    }

    pub(super) fn is(&self, number: i64) -> bool {
        self.number() == Some(number)
    }

    pub(super) fn is_rest(&self) -> bool {
        self.symbols.contains(&Symbol::Rest)
    }

    pub(super) fn is_unknown(&self) -> bool {
        self.symbols.iter().any(|symbol| matches!(symbol, Symbol::Unknown(_) | Symbol::Rest))
    }

    pub(super) fn depends_on_rows(&self) -> bool {
        matches!(self.symbols.first(), Some(Symbol::Rows | Symbol::OfRows(_)))
    }

    /// What it is for each row, if it is in proportion to their number.
    pub(super) fn per_row(&self) -> Option<Self> {
        self.exactly_over(&Self::rows()).filter(|each| !each.depends_on_rows())
    }

    pub(super) fn times(&self, other: &Self) -> Self {
        let mut symbols = [&self.symbols[..], &other.symbols].concat();
        symbols.iter_mut().filter(|symbol| **symbol == Symbol::Rest).for_each(|symbol| {
            *symbol = Symbol::Unknown(new_id());
        });
        symbols.sort();
        match self.factor.checked_mul(other.factor) {
            Some(0) => 0.into(),
            Some(factor) if symbols.len() <= MAX_SYMBOLS => Self { factor, symbols },
            _ => Self::function_of([self, other]),
        }
    }

    pub(super) fn plus(&self, other: &Self) -> Self {
        match self.factor.checked_add(other.factor).filter(|_| self.symbols == other.symbols) {
            Some(factor) => Self { factor: 1, symbols: self.symbols.clone() }.times(&factor.into()),
            None if self.is(0) => other.clone(),
            None if other.is(0) => self.clone(),
            None => Self::function_of([self, other]),
        }
    }

    /// Both, without the symbols that they share.
    fn cancel(&self, other: &Self) -> (Self, Self) {
        let (mut above, mut below) = (self.clone(), other.clone());
        below.symbols.retain(|symbol| {
            let shared = above.symbols.iter().position(|own| own == symbol);
            shared.map(|at| above.symbols.remove(at)).is_none()
        });
        (above, below)
    }

    pub(super) fn exactly_over(&self, other: &Self) -> Option<Self> {
        let (above, below) = self.cancel(other);
        let divisor = below.number().filter(|&divisor| above.factor.checked_rem(divisor) == Some(0))?;
        Some(Self { factor: above.factor / divisor, ..above })
    }

    /// Where symbols hide whether it divides evenly, it is taken to.
    pub(super) fn over(&self, other: &Self) -> Self {
        self.exactly_over(other).unwrap_or_else(|| {
            let (above, below) = self.cancel(other);
            match above.per_row() {
                Some(each) if !below.depends_on_rows() && (each.number().is_none() || below.number().is_none()) => {
                    Self::rows().times(&Self::unknown())
                }
                _ => Self::function_of([&above, &below]),
            }
        })
    }

    /// False where it is plain that `other` does not divide it, or would only if its symbols were all 1.
    pub(super) fn may_be_multiple_of(&self, other: &Self) -> bool {
        let (above, below) = self.cancel(other);
        match (above.number(), below.number()) {
            (Some(above), Some(below)) => above.checked_rem(below).is_none_or(|rest| rest == 0),
            (Some(above), None) => above > below.factor,
            _ => true,
        }
    }

    /// Whether each may be a multiple of the other.
    pub(super) fn may_match(&self, other: &Self) -> bool {
        self.may_be_multiple_of(other) && other.may_be_multiple_of(self)
    }

    /// The same, but an unknown size may be 1 too. It suits sizes that must be equal for the model to run at all.
    pub(super) fn may_equal(&self, other: &Self) -> bool {
        let (own, others) = self.cancel(other);
        own.is_unknown() || others.is_unknown() || self.may_match(other)
    }
}
