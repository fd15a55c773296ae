//! Counts what passes on one connection, for its watchdog.

use super::PATIENCE;
use crate::budget::{Budget, Charge};
use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

#[derive(Default)]
pub(super) struct Traffic {
    begun: AtomicUsize,
    open: AtomicUsize,
    unsent: AtomicUsize,
    written: AtomicUsize,
    has_stray_bytes: AtomicBool,
}

/// A connection at one moment.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    /// How many requests it has ever had.
    pub(super) begun: usize,
    /// Whether one is being read, computed or answered.
    pub(super) is_busy: bool,
    /// Whether a piece of an answer waits for the socket.
    pub(super) has_unsent: bool,
    pub(super) written: usize,
    /// Whether bytes have come that have not yet made a request.
    pub(super) has_stray_bytes: bool,
}

/// A request. It is over when the last part of it and of its answer has been dropped.
pub(super) struct Exchange(Arc<Traffic>);

impl Traffic {
    pub(super) fn begin(self: &Arc<Self>) -> Arc<Exchange> {
        self.begun.fetch_add(1, Relaxed);
        self.open.fetch_add(1, Relaxed);
        self.has_stray_bytes.store(false, Relaxed);
        Arc::new(Exchange(self.clone()))
    }

    pub(super) fn read(&self) -> Reading {
        Reading {
            begun: self.begun.load(Relaxed),
            is_busy: self.open.load(Relaxed) > 0,
            has_unsent: self.unsent.load(Relaxed) > 0,
            written: self.written.load(Relaxed),
            has_stray_bytes: self.has_stray_bytes.load(Relaxed),
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
    }
}

pub(super) struct Socket {
    pub(super) stream: TcpStream,
    pub(super) traffic: Arc<Traffic>,
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        if self.traffic.open.load(Relaxed) == 0 {
            self.traffic.has_stray_bytes.store(true, Relaxed);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        pieces: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(Pin::new(&mut self.stream).poll_write_vectored(context, pieces))?;
        self.traffic.written.fetch_add(count, Relaxed);
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

/// The body of a request over HTTP/1.
///
/// If it is refused unread, the rest is read and thrown away for a while. Most clients send all of a request before
/// they read, and would otherwise see a broken connection in the place of the error.
pub(super) struct RequestBody {
    /// `None` once it has ended.
    pub(super) body: Option<Incoming>,
    pub(super) exchange: Arc<Exchange>,
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(context));
        self.body.take_if(|_| !matches!(frame, Some(Ok(_))));
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        let Some(mut body) = self.body.take().filter(|body| !body.is_end_stream()) else { return };
        let exchange = self.exchange.clone();
        tokio::spawn(tokio::time::timeout(PATIENCE, async move {
            while let Some(Ok(_)) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {}
            drop(exchange);
        }));
    }
}

/// The body of an answer. Each piece counts against the budget until the socket has taken it.
pub(super) struct ResponseBody {
    pub(super) body: axum::body::Body,
    pub(super) exchange: Arc<Exchange>,
    pub(super) budget: Arc<Budget>,
}

struct Unsent {
    bytes: Bytes,
    exchange: Arc<Exchange>,
    _charge: Charge,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.exchange.0.unsent.fetch_sub(1, Relaxed);
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(context).map_ok(|frame| {
            frame.map_data(|bytes| {
                let mut charge = self.budget.charge();
                charge.set(bytes.len());
                self.exchange.0.unsent.fetch_add(1, Relaxed);
                Bytes::from_owner(Unsent { bytes, exchange: self.exchange.clone(), _charge: charge })
            })
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
