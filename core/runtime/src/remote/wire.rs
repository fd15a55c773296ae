//! What the host and its child say to each other.

use crate::compiling::{CompileArgs, ModelInfo};
use crate::memory::arena::Region;
use crate::plugin::Origin;
use crate::spin::Spinner;
use infermux_types::{DType, DeviceName, Phases, Result, Shape};
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, BufReader, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

/// The first argument that makes the `infermux` command a child. The second is the protocol's version.
pub const CHILD_ARGUMENT: &str = "__isolated-device";

/// The child may come from another installation than the host. So a message never changes: new ones are
/// added at the end of their enum, and an older child hangs up on them.
pub(crate) const PROTOCOL: &str = "1";

/// A child that has corrupted its own memory must not make the host allocate gigabytes.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// The first message on a new socket.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// The answer is a `Result<()>`.
    List(Origin, String),
    /// The socket is then the model's.
    Compile(Origin, DeviceName, CompileArgs),
    /// The answer is a `Result<Vec<Listed>>`, with each one's `DeviceCapabilities` in an appendix.
    Describe(Origin, String),
    /// It has no answer.
    Stop(StopOrder),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct StopOrder {
    /// The number that the child appended to its answer when it made the slot. It appends none if it cannot stop it.
    pub(crate) slot: u64,
    /// Counted from 1 for each slot.
    pub(crate) run: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Compiling {
    Progress(String, f32),
    /// With the model's precision in an appendix.
    Done(Result<ModelInfo>),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub(crate) dtype: DType,
    pub(crate) shape: Shape,
    pub(crate) len: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Run {
    /// Those of each request in turn, as in every list of tensors here.
    pub(crate) inputs: Vec<(Region, Contents)>,
    pub(crate) outputs: Vec<Region>,
    pub(crate) freed: Vec<u64>,
    pub(crate) costs: Vec<Cost>,
}

/// A request's copied bytes, and where its time went.
pub(crate) type Cost = (u64, Option<Phases>);

#[derive(Serialize, Deserialize)]
pub(crate) enum Ran {
    /// Some output did not fit. The host answers with a `Result<Vec<Region>>` that has room for all of these.
    Needs(Vec<Contents>),
    Done {
        outputs: Result<Vec<Contents>>,
        costs: Vec<Cost>,
    },
}

pub(crate) struct Channel {
    socket: BufReader<UnixStream>,
    buffer: Vec<u8>,
}

impl Channel {
    pub(crate) fn new(socket: impl Into<UnixStream>) -> Self {
        Self { socket: BufReader::new(socket.into()), buffer: Vec::new() }
    }

    pub(crate) fn socket(&self) -> &UnixStream {
        self.socket.get_ref()
    }

    pub(crate) fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.buffer.clear();
        self.buffer.extend([0; 4]);
        postcard::to_io(message, &mut self.buffer).map_err(io::Error::other)?;
        let length = self.buffer.len() as u32 - 4;
        self.buffer[..4].copy_from_slice(&length.to_ne_bytes());
        let mut rest = &self.buffer[..];
        while !rest.is_empty() {
            // A plain write to a dead child would raise SIGPIPE, which a C application does not ignore.
            rest = &rest[rustix::io::retry_on_intr(|| rustix::net::send(self.socket(), rest, SendFlags::NOSIGNAL))?..];
        }
        Ok(())
    }

    /// As [`receive`](Self::receive), for a message that may be about to come.
    pub(crate) fn receive_soon<T: DeserializeOwned>(&mut self, spinner: &Spinner) -> io::Result<T> {
        if self.socket.buffer().is_empty() {
            let socket = self.socket.get_ref();
            let peek = |flags| rustix::net::recv(socket, &mut [0], RecvFlags::PEEK | flags);
            // An error will come again.
            let _ = spinner.wait(|| peek(RecvFlags::DONTWAIT) != Err(Errno::AGAIN), || peek(RecvFlags::empty()));
        }
        self.receive()
    }

    pub(crate) fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        postcard::from_bytes(self.receive_bytes()?).map_err(io::Error::other)
    }

    /// A message, and what a newer child appends to it. An older host does not look at that.
    pub(crate) fn receive_with_appendix<T: DeserializeOwned, A: DeserializeOwned + Default>(
        &mut self,
    ) -> io::Result<(T, A)> {
        let (message, rest) = postcard::take_from_bytes(self.receive_bytes()?).map_err(io::Error::other)?;
        Ok((message, postcard::from_bytes(rest).unwrap_or_default()))
    }

    fn receive_bytes(&mut self) -> io::Result<&[u8]> {
        let mut length = [0; 4];
        self.socket.read_exact(&mut length)?;
        let length = u32::from_ne_bytes(length) as usize;
        if length > MAX_MESSAGE_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.buffer.resize(length, 0);
        self.socket.read_exact(&mut self.buffer)?;
        Ok(&self.buffer)
    }
}

pub(crate) fn send_descriptor(socket: &UnixStream, descriptor: BorrowedFd) -> io::Result<()> {
    send_descriptor_with(socket, descriptor, SendFlags::empty())
}

/// Gives an order that has no answer, and fails rather than wait for a child that is not listening.
pub(crate) fn post(socket: &UnixStream, order: &Order) -> io::Result<()> {
    let (ours, theirs) = UnixStream::pair()?;
    Channel::new(ours).send(order)?;
    send_descriptor_with(socket, theirs.as_fd(), SendFlags::DONTWAIT)
}

fn send_descriptor_with(socket: &UnixStream, descriptor: BorrowedFd, flags: SendFlags) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let descriptors = [descriptor];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::io::retry_on_intr(|| {
        rustix::net::sendmsg(socket, &[IoSlice::new(&[0])], &mut control, flags | SendFlags::NOSIGNAL)
    })?;
    Ok(())
}

pub(crate) fn receive_descriptor(socket: &UnixStream) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC;
    rustix::io::retry_on_intr(|| rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, flags))?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    descriptor.ok_or(io::ErrorKind::UnexpectedEof.into())
}

/// Opens a new channel to whoever reads `socket`.
/// The outer error is this process's own, and says nothing of the child.
pub(crate) fn open_channel(socket: &UnixStream) -> infermux_types::Result<io::Result<Channel>> {
    let (ours, theirs) = UnixStream::pair()
        .map_err(|why| infermux_types::error!(Exhausted, "cannot open a channel to its process: {why}"))?;
    Ok(send_descriptor(socket, theirs.as_fd()).map(|()| Channel::new(ours)))
}
