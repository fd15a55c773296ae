//! Compiles a model for one of a provider's devices.

use super::Offer;
use super::placement::Placement;
use super::vulkan::{Flaws, keep_on_cpu};
use crate::model::{OrtModel, Reach, Session, Source};
use crate::options::{CUSTOM_OPS, ProviderOptions, SESSION_OPTIONS, SessionOptions};
use infermux_onnx::guard::guard;
use infermux_onnx::proto::Model;
use infermux_onnx::{Cores, allowed_precision};
use infermux_sdk::{CompileArgs, DeviceKind, ModelInfo, PRECISION_SETTING, Result, bail, error};

const FALLBACK: &str = "cpu_fallback";

/// The keys that every provider's device has. Any other is one of the provider's options.
pub(super) const SETTINGS: [&str; 4] = [PRECISION_SETTING, FALLBACK, CUSTOM_OPS, SESSION_OPTIONS];

/// A captured graph replays its first request's buffers, and so silently repeats that answer.
const CAPTURES: [&str; 2] = ["enableGraphCapture", "enable_cuda_graph"];

pub(super) struct Target<'a> {
    offer: &'a Offer,
    kind: DeviceKind,
    cpu_fallback: bool,
    pub(super) options: Vec<(String, String)>,
}

impl<'a> Target<'a> {
    pub(super) fn new(offer: &'a Offer, kind: DeviceKind, args: &CompileArgs) -> Result<Self> {
        allowed_precision(args)?;
        if let Some((key, _)) = args.settings().find(|(key, _)| CAPTURES.contains(key)) {
            bail!(BadConfig, "{key} cannot be set: graph capture gives wrong answers for tensors in host memory");
        }
        let options = args.settings().filter(|(key, _)| !SETTINGS.contains(key));
        let options = options.map(|(key, value)| (key.into(), value.into())).collect();
        Ok(Self { offer, kind, cpu_fallback: args.setting(FALLBACK)?.unwrap_or(true), options })
    }

    pub(super) fn compile(&self, args: &CompileArgs) -> Result<(OrtModel, ModelInfo)> {
        self.compile_after(args, || Ok(()))
    }

    /// `prepare` runs under the provider's lock, and what it returns is kept until the session has been made.
    pub(super) fn compile_after<T>(
        &self,
        args: &CompileArgs,
        prepare: impl FnOnce() -> Result<T>,
    ) -> Result<(OrtModel, ModelInfo)> {
        let runtime = self.offer.runtime;
        let mut own_options = self.options.clone();
        let make_safe = |model: &mut Model| guard::<Flaws>(model).inspect(|_| keep_on_cpu(model, &mut own_options));
        let source = if self.offer.is_webgpu() {
            Source::guarded(&args.path, make_safe)
        } else {
            Source::read_for(args, Reach::ProductsOfBytes)
        }?;
        let mut session = Session::new(runtime, Some((self.offer.clone(), self.kind)))?;
        let opened = {
            let _turn = self.offer.take_turn();
            let _prepared = prepare()?;
            self.session_options(&own_options).and_then(|options| {
                options.follow_settings(args)?;
                session.open(source, &options)
            })
        };
        let mut info = opened.map_err(|why| self.blame(args, why))?;
        // SAFETY: the session is open.
        let placement = unsafe { Placement::of(runtime, session.handle.0) }?;
        placement.check(self.cpu_fallback)?;
        // ONNX Runtime renames the nodes of a branch that it inlines, and the option then misses them.
        if self.offer.is_webgpu() && placement.takes_an_if {
            bail!(Unsupported, "WebGPU can give wrong answers for an If inside another If whose condition is constant");
        }

        info.notes = placement.to_string();
        if self.kind == DeviceKind::Cpu {
            info.workers = Cores::fill(args.hint, args.workers, None).workers;
        } else {
            // One prepares its request while the other computes.
            (info.workers, info.units) = (2, Some(1));
        }
        Ok((OrtModel::from(session), info))
    }

    fn session_options(&self, options: &[(String, String)]) -> Result<SessionOptions> {
        let runtime = self.offer.runtime;
        // The nodes that stay on the CPU are mostly arithmetic on shapes.
        let session = SessionOptions::new(runtime, 1)?;
        session.set(c"session.record_ep_graph_assignment_info", c"1")?;
        self.offer.add_to(&session, &ProviderOptions::new(options)?)?;
        Ok(session)
    }

    /// A provider fails in the same way for an option as for a model, so the smallest of models is tried with the options.
    fn blame(&self, args: &CompileArgs, why: infermux_sdk::Error) -> infermux_sdk::Error {
        let is_users = |option: &&(String, String)| args.settings().any(|(key, _)| key == option.0);
        let (users, ours): (Vec<_>, Vec<_>) = self.options.iter().partition(is_users);
        let works = |options: &[(String, String)]| {
            let _turn = self.offer.take_turn();
            self.session_options(options).is_ok_and(|options| options.can_open_a_model())
        };
        if !users.is_empty() && !works(&self.options) && works(&Vec::from_iter(ours.into_iter().cloned())) {
            let users = users.iter().map(|(key, value)| format!("{key}={value}"));
            // The reason comes after the place in its source, and the condition that failed.
            let why = why.to_string();
            let why = [" was false. ", "INVALID_ARGUMENT : "]
                .iter()
                .fold(&*why, |why, end| why.rsplit(end).next().unwrap_or(why));
            return error!(BadConfig, "the provider refuses {}: {why}", infermux_sdk::text::list(users));
        }
        why
    }
}
