//! Gets an input's buffer from a device, without ever holding the application behind one that hangs.

use super::Engine;
use super::threads::Kind;
use infermux_runtime::{Domain, Tensor};
use infermux_types::{DType, Result, Shape};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

/// Allocating takes milliseconds. This is for a device whose `hang_ms` was not set.
const PATIENCE: Duration = Duration::from_secs(1);

impl Engine {
    /// Makes `buffer` fit an input, in the memory of `domain` if that can be had, or else in ordinary memory: a device
    /// that cannot lend must not stop the request, which may yet be copied or go to another.
    #[inline]
    pub(crate) fn lend_buffer(
        self: &Arc<Self>,
        domain: usize,
        input: usize,
        buffer: &mut Tensor,
        dtype: DType,
        shape: &[usize],
    ) -> Result<()> {
        let member = &self.members[domain];
        let is_lent = if member.watched && member.domain.must_ask_plugin(buffer, dtype, shape) {
            self.allocate_aside(domain, input, dtype, Shape::new(shape)?).map(|fresh| *buffer = fresh).is_some()
        } else {
            member.domain.fit_for(buffer, dtype, shape, &|| self.usage(domain, input)).is_ok()
        };
        if is_lent { Ok(()) } else { Domain::HOST.fit(buffer, dtype, shape) }
    }

    #[cold]
    fn allocate_aside(self: &Arc<Self>, domain: usize, input: usize, dtype: DType, shape: Shape) -> Option<Tensor> {
        let member = &self.members[domain];
        if member.late_allocations.load(Relaxed) > 0 {
            return None;
        }
        let (engine, (sender, receiver)) = (self.clone(), mpsc::sync_channel(0));
        let allocate = move || {
            let (member, mut buffer) = (&engine.members[domain], Tensor::default());
            let fitted = member.domain.fit_for(&mut buffer, dtype, &shape, &|| engine.usage(domain, input));
            if sender.send(fitted.map(|()| buffer)).is_err() {
                member.late_allocations.fetch_sub(1, Relaxed);
            }
        };
        self.threads.spawn(format!("{}/lend", member.label), Kind::MayHang(domain), allocate).ok()?;
        let patience =
            member.config.hang_after.map_or(PATIENCE, |time| Duration::from_nanos(time.min(member.config.timeout)));
        match receiver.recv_timeout(patience.min(self.options.deadline.unwrap_or(patience))) {
            Ok(fitted) => fitted.ok(),
            Err(mpsc::RecvTimeoutError::Disconnected) => None,
            Err(mpsc::RecvTimeoutError::Timeout) => {
                // Before the receiver is dropped, and so before the thread can count it off.
                member.late_allocations.fetch_add(1, Relaxed);
                tracing::warn!("{} is slow to allocate, so requests are lent ordinary memory meanwhile", member.label);
                None
            }
        }
    }
}
