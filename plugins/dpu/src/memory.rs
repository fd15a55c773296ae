//! The card memory that the application holds, as inputs and as results.
//!
//! Each row has a buffer to itself. A sync of a runner's own buffer covers the whole batch, so lending rows of those
//! would let one request's sync overwrite another's bytes.

#![allow(unsafe_code, reason = "blobs point into the vendor's memory")]

use crate::card::Claim;
use crate::facts::Core;
use crate::locked;
use crate::vart::{Buffer, Vart};
use infermux_sdk::Blob;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

const PAGE: usize = 4096;
/// Free buffers beyond this go back to the card, where other models can have them.
const MAX_SHELVED: usize = 64;

/// What a buffer takes of the card's memory. VART 3 pads the larger ones, and cannot be asked whether it does.
fn footprint(bytes: usize) -> usize {
    bytes + if bytes > 16 << 10 { 128 << 10 } else { 0 }
}

/// Bytes, by card.
static IN_USE: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

/// One model's source of card memory.
pub(crate) struct Allocator {
    vart: &'static Vart,
    core: Core,
    /// For the whole card. VART aborts when memory runs out, so it must not come to that.
    limit: usize,
    has_warned: AtomicBool,
    claim: Arc<Claim>,
}

pub(crate) struct CardBuffer {
    pub(crate) buffer: Buffer,
    card: usize,
    _claim: Arc<Claim>,
}

/// The owner of an input's blob.
pub(crate) struct Lent {
    pub(crate) memory: CardBuffer,
    /// Where the blob starts.
    pub(crate) offset: usize,
}

impl Allocator {
    pub(crate) fn new(vart: &'static Vart, core: &Core, limit: usize, claim: Claim) -> Self {
        Self { vart, core: core.clone(), limit, has_warned: false.into(), claim: Arc::new(claim) }
    }

    /// `None` at the limit. The caller then copies.
    fn allocate(&self, bytes: usize) -> Option<CardBuffer> {
        let (bytes, card) = (bytes.next_multiple_of(PAGE), self.core.card);
        let mut in_use = locked(&IN_USE);
        let in_use = in_use.entry(card).or_default();
        let buffer = match *in_use + footprint(bytes) <= self.limit {
            true => self.vart.allocate(bytes, &self.core).map_err(|why| why.to_string()),
            false => Err("the lent buffers have reached the limit that the setting lend_mb gives".into()),
        };
        match buffer {
            Ok(buffer) => {
                *in_use += footprint(bytes);
                return Some(CardBuffer { buffer, card, _claim: self.claim.clone() });
            }
            Err(_) if self.limit == 0 || self.has_warned.swap(true, Ordering::Relaxed) => {}
            Err(why) => tracing::warn!("some tensors for card {card} will be copied: {why}"),
        }
        None
    }

    /// A blob of `bytes`, at `offset` in a buffer that can be a register of `room` bytes.
    pub(crate) fn lend(&self, room: usize, offset: usize, bytes: usize) -> Option<Blob> {
        let memory = self.allocate(room.max(offset + bytes))?;
        let blob = memory.buffer.memory(offset, bytes);
        // SAFETY: the buffer is mapped until its owner is dropped, and the card reads it only for the blob's requests.
        blob.addr().get().is_multiple_of(256).then(|| unsafe { Blob::from_raw(blob, Lent { memory, offset }) })
    }
}

impl CardBuffer {
    pub(crate) fn is_from(&self, allocator: &Allocator) -> bool {
        self.card == allocator.core.card
    }
}

impl Drop for CardBuffer {
    fn drop(&mut self) {
        *locked(&IN_USE).entry(self.card).or_default() -= footprint(self.buffer.bytes);
    }
}

/// The free buffers for one register that holds outputs.
#[derive(Default)]
pub(crate) struct Shelf(Mutex<Vec<CardBuffer>>);

/// Goes back to its shelf when the application has let go of every output in it.
pub(crate) struct Taken {
    /// `None` only while it is being dropped.
    memory: Option<CardBuffer>,
    shelf: Weak<Shelf>,
}

impl Shelf {
    pub(crate) fn take(self: &Arc<Self>, allocator: &Allocator, bytes: usize) -> Option<Arc<Taken>> {
        let shelved = locked(&self.0).pop();
        let memory = shelved.or_else(|| allocator.allocate(bytes))?;
        Some(Arc::new(Taken { memory: Some(memory), shelf: Arc::downgrade(self) }))
    }
}

impl Taken {
    pub(crate) fn buffer(&self) -> &Buffer {
        &self.memory.as_ref().expect("it is not being dropped").buffer
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        if let Some(shelf) = self.shelf.upgrade()
            && let mut free = locked(&shelf.0)
            && free.len() < MAX_SHELVED
        {
            free.extend(self.memory.take());
        }
    }
}
