//! The child's side of an isolated device.

use crate::device::{Device, Listed};
use crate::lock;
use crate::memory::arena::{Mapping, Region};
use crate::memory::blob::{Blob, Owner};
use crate::memory::domain::Domain;
use crate::memory::tensor::Tensor;
use crate::model::Model;
use crate::plugin::{Origin, Plugin};
use crate::remote::stops::{Entry, Stops};
use crate::remote::wire::{self, Channel, Compiling, Contents, Order, PROTOCOL, Ran, Run};
use crate::rows::{Output, Row};
use crate::slot::Slot;
use crate::spin::{self, Spinner};
use crate::wiring::Wiring;
use infermux_types::{DType, DeviceName, Result, Shape, error};
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

/// Starts the plugin that the host asks for.
type Start = Box<dyn Fn(&Origin) -> Result<Arc<Plugin>> + Send + Sync>;

struct Server {
    arena: OwnedFd,
    start: Start,
    /// One instance serves the whole fault domain.
    plugin: OnceLock<Result<Arc<Plugin>>>,
    /// Each blob that has been mapped, by its offset.
    blobs: Mutex<HashMap<u64, Imports>>,
    stops: Stops,
}

/// One blob, as each domain sees it in each role.
type Imports = Vec<(Domain, Role, Arc<Blob>)>;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Input,
    Output,
}

/// Serves the host at the other end of standard input, and exits when it has gone.
pub fn serve(protocol: &str, start: Start) -> ! {
    if protocol == PROTOCOL {
        let _ = accept_models(start);
    } else {
        tracing::error!(
            "this infermux command and the program that started it have different versions of infermux: \
             set INFERMUX_COMMAND to a matching command"
        );
    }
    // SAFETY: `_exit` is always safe to call. `exit` would run a vendor's destructors under its hung threads.
    unsafe { libc::_exit(i32::from(protocol != PROTOCOL)) }
}

fn accept_models(start: Start) -> io::Result<()> {
    let host = std::os::unix::process::parent_id();
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // A plugin that read standard input would take the host's orders.
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    let arena = wire::receive_descriptor(&socket)?;
    let server =
        Arc::new(Server { arena, start, plugin: OnceLock::new(), blobs: Mutex::default(), stops: Stops::default() });
    // A process that the host forked may keep the socket open after the host has died.
    socket.set_read_timeout(Some(Duration::from_secs(1)))?;
    while std::os::unix::process::parent_id() == host {
        match wire::receive_descriptor(&socket) {
            Ok(socket) => {
                let server = server.clone();
                thread::Builder::new()
                    .name("infermux-model".into())
                    .spawn(move || server.serve_model(Channel::new(socket)))?;
            }
            Err(why) if why.kind() == io::ErrorKind::WouldBlock => {}
            Err(why) => return Err(why),
        }
    }
    Ok(())
}

impl Server {
    fn devices(&self, origin: &Origin, family: &str) -> Result<Vec<Arc<Device>>> {
        Device::list(&self.plugin.get_or_init(|| (self.start)(origin)).clone()?, family)
    }

    fn device(&self, origin: &Origin, name: &DeviceName) -> Result<Arc<Device>> {
        let found = self.devices(origin, &name.family)?.into_iter().find(|device| device.name == *name);
        found.ok_or_else(|| error!(Lost, "its plugin no longer lists the device"))
    }

    fn serve_model(self: Arc<Self>, mut channel: Channel) -> io::Result<()> {
        let (origin, name, args) = match channel.receive()? {
            Order::List(origin, family) => return channel.send(&self.devices(&origin, &family).map(drop)),
            Order::Describe(origin, family) => {
                let devices = self.devices(&origin, &family);
                let stated = Vec::from_iter(devices.iter().flatten().map(|device| &device.stated));
                let listed = devices.as_ref().map(|devices| Vec::from_iter(devices.iter().map(|it| Listed::clone(it))));
                return channel.send(&(listed, stated));
            }
            Order::Stop(order) => {
                self.stops.stop(order);
                return Ok(());
            }
            Order::Compile(origin, name, args) => (origin, name, args),
        };
        let shared = Mutex::new(&mut channel);
        let progress = |step: &str, done| lock(&shared).send(&Compiling::Progress(step.into(), done)).is_ok();
        let model =
            self.device(&origin, &name).and_then(|device| Model::compile_untried(&device, &args, None, &progress));
        let precision = model.as_ref().ok().and_then(|model| model.info.precision);
        channel.send(&(Compiling::Done(model.clone().map(|model| model.info.clone())), precision))?;
        let model = model.map_err(io::Error::other)?;
        loop {
            let slot_channel = Channel::new(wire::receive_descriptor(channel.socket())?);
            let server = self.clone();
            let model = model.clone();
            thread::Builder::new()
                .name("infermux-slot".into())
                .spawn(move || server.serve_slot(&model, slot_channel))?;
        }
    }

    fn serve_slot(&self, model: &Arc<Model>, mut channel: Channel) -> io::Result<()> {
        let slot = Slot::new(model, Wiring::straight(&model.info.signature));
        let stoppable = slot.as_ref().ok().and_then(Slot::stopper).map(|stopper| self.stops.add(stopper));
        channel.send(&(slot.as_ref().map(drop), stoppable.as_ref().map(|entry| entry.id)))?;
        let mut slot = slot.map_err(io::Error::other)?;
        // For a domain that cannot import: the device's own output buffers, kept from run to run.
        let mut outputs = Vec::new();
        let spinner = Spinner::default();
        let mut was_short = false;
        loop {
            let mut run: Run = if was_short { channel.receive_soon(&spinner) } else { channel.receive() }?;
            let began = Instant::now();
            stoppable.iter().for_each(Entry::begin_run);
            for offset in &run.freed {
                let _unmapped_outside_the_lock = lock(&self.blobs).remove(offset);
            }
            let count = run.outputs.len();
            outputs.resize_with(count.max(outputs.len()), Output::default);
            let result = self.run(&model.domain, &mut slot, &mut run, &mut outputs[..count], &mut channel);
            was_short = began.elapsed() < spin::SHORT;
            channel.send(&Ran::Done { outputs: result, costs: run.costs })?;
        }
    }

    fn run(
        &self,
        domain: &Domain,
        slot: &mut Slot,
        run: &mut Run,
        outputs: &mut [Output],
        channel: &mut Channel,
    ) -> Result<Vec<Contents>> {
        let empty = Contents { dtype: DType::U8, shape: Shape::new(&[0])?, len: 0 };
        let inputs_each = run.inputs.len() / run.costs.len();
        let outputs_each = outputs.len() / run.costs.len();
        let mut views = run.inputs.iter().map(|&(region, contents)| self.view(domain, Role::Input, region, contents));
        let inputs = run.costs.iter().map(|_| views.by_ref().take(inputs_each).collect());
        let inputs = inputs.collect::<Result<Vec<Vec<_>>>>()?;
        for (output, &region) in outputs.iter_mut().zip(&run.outputs) {
            let view = self.view(domain, Role::Output, region, empty)?;
            if domain.holds(&view) {
                output.buffer = view;
            } else if output.buffer.blob().is_some_and(|blob| matches!(blob.owner, Owner::Rust(_))) {
                // It is an earlier run's view, and so now another request's answer.
                output.buffer = Tensor::default();
            }
        }
        let mut rest = &mut *outputs;
        let mut rows = Vec::new();
        for (inputs, &(copied_bytes, _)) in inputs.iter().zip(&run.costs) {
            let mut row = Row::new(inputs, rest.split_off_mut(..outputs_each).unwrap_or_default());
            row.copied_bytes = copied_bytes;
            rows.push(row);
        }
        let result = slot.run(&mut rows);
        run.costs = rows.iter().map(|row| (row.copied_bytes, row.phases)).collect();
        result?;

        let describe =
            |tensor: &Tensor| Contents { dtype: tensor.dtype, shape: tensor.shape, len: tensor.bytes().len() };
        let contents: Vec<_> = outputs.iter().map(|output| describe(output.tensor())).collect();
        if contents.iter().zip(&run.outputs).any(|(contents, region)| contents.len > region.bytes) {
            let answer = channel.send(&Ran::Needs(contents.clone())).and_then(|()| channel.receive::<Result<_>>());
            run.outputs = answer.map_err(|why| error!(Lost, "{why}"))??;
        }
        for (index, ((output, &region), &contents)) in outputs.iter_mut().zip(&run.outputs).zip(&contents).enumerate() {
            let mut view = self.view(domain, Role::Output, region, contents)?;
            if view.bytes().as_ptr() != output.tensor().bytes().as_ptr() {
                view.bytes_mut().copy_from_slice(output.tensor().bytes());
                run.costs[index / outputs_each].0 += contents.len as u64;
            }
            output.given = None;
        }
        Ok(contents)
    }

    /// A tensor in the host's memory. The host lends a blob to several runs at once only for reading.
    fn view(&self, domain: &Domain, role: Role, region: Region, contents: Contents) -> Result<Tensor> {
        let mut blobs = lock(&self.blobs);
        let seen = blobs.entry(region.offset).or_default();
        let whole = match seen.iter().find(|(by, as_role, _)| by == domain && *as_role == role) {
            Some((.., blob)) => blob.clone(),
            None => {
                let mapping = Arc::new(Mapping::new(&self.arena, region)?);
                let blob = Arc::new(domain.import(mapping.clone())?);
                // The next device gets the same input if this one fails. A driver pins only what can be written.
                if role == Role::Input {
                    mapping.forbid_writing()?;
                }
                seen.push((domain.clone(), role, blob.clone()));
                blob
            }
        };
        let Blob { data, bytes, handle, .. } = *whole;
        let blob = Blob { data, bytes, handle, domain: whole.domain.clone(), owner: Owner::Rust(Box::new(whole)) };
        Ok(Tensor::in_blob(contents.dtype, contents.shape, contents.len, blob))
    }
}
