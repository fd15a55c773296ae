//! Lending. A lease is a permit and a set of input blobs in one memory domain. It holds no slot, and outputs are
//! taken only when a run starts, in the domain of the device that runs it.

mod allocation;
mod lease;
mod outputs;
mod pool;
mod shelf;

pub(crate) use allocation::{Allocation, Waiter};
pub(crate) use lease::{Answer, Ending, Failure, Filling, Input, Inputs, Lease, Lender};
pub(crate) use outputs::{Outputs, OwnOutputs, PartAnswers};
pub(crate) use pool::{BufferPool, Holder, LARGE, Sweep};
