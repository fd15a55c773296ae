//! Inputs that are made from frames.

use super::{Completed, Request, TensorKey};
use crate::buffers::Input;
use crate::loading::Need;
use crate::workers::Reading;
use infermux_frames::{Form, Frame, Placement, Preprocess, Target};
use infermux_runtime::spin::Computing;
use infermux_types::{Result, bail};

impl Request {
    /// Makes an input from a frame, as [`preprocess`](crate::CompileOptions::preprocess) said, straight in the lent
    /// buffer. The frame is free again when this returns.
    pub fn set_frame(&mut self, input: impl TensorKey, frame: &Frame) -> Result<()> {
        let interface = self.hold.model.described().interface();
        let (index, spec) = interface.input(input)?;
        let Some(&Some(target)) = interface.frames.get(index) else {
            bail!(BadRequest, "input {:?} takes no frames: compile the model with preprocess for it", spec.name());
        };
        self.draw(index, frame, &target)
    }

    /// As [`set_frame`](Self::set_frame), with preprocessing that is chosen for this frame alone.
    pub fn set_frame_with(&mut self, input: impl TensorKey, frame: &Frame, preprocess: Preprocess) -> Result<()> {
        let (index, spec) = self.hold.model.described().interface().input(input)?;
        self.draw(index, frame, &Target::new(spec, preprocess)?)
    }

    /// Says where a frame lies in an input that the caller has made from it, so that the answer's boxes are in that
    /// frame's pixels. Call it after the input has been set.
    pub fn set_placement(&mut self, input: impl TensorKey, placement: Placement) -> Result<()> {
        let (index, _) = self.hold.model.described().interface().input(input)?;
        self.submission.lease.inputs_mut().each[index].drawn.get_or_insert_default().placement = Some(placement);
        Ok(())
    }

    fn draw(&mut self, index: usize, frame: &Frame, target: &Target) -> Result<()> {
        let (shape, drawing) = target.plan(frame)?;
        // Drawing writes all of it.
        self.lend(index, Some(&shape), false, |_| Ok(()))?;
        let (model, home) = (&self.hold.model, self.submission.lease.home);
        let Input { lent, drawn, .. } = &mut self.submission.lease.inputs_mut().each[index];
        let drawn = drawn.get_or_insert_default();
        let conversion = model.dispatch.worker_near(home).and_then(|worker| worker.conversion(index).cloned());
        let conversion = conversion.filter(|conversion| {
            let need =
                Need { home, input: Reading::Converted(index), dtype: conversion.dtype, shape: &conversion.shape };
            (target.form.is_planar || conversion.transposed.is_none())
                && model.lend_buffer(need, &mut drawn.converted, &mut drawn.coming, self.waits_for_memory).is_ok()
        });
        let converted = conversion.as_ref().map(|conversion| {
            let quantization = conversion.quantization.or(target.form.quantization);
            let is_planar = target.form.is_planar && conversion.transposed.is_none();
            (Form { dtype: conversion.dtype, quantization, is_planar }, drawn.converted.bytes_mut())
        });
        // A caller that does not wait for each answer, and yet keeps few requests in flight, is what holds the devices up.
        let wants_help =
            || !Computing::is_going_on() && (1..=model.dispatch.depth() / 2).contains(&model.dispatch.in_flight());
        drawing.draw([Some((target.form, lent.bytes_mut())), converted], wants_help);
        drawn.placement = Some(drawing.placement);
        drawn.conversion = conversion;
        Ok(())
    }
}

impl Completed {
    /// Where the frame lay in an input, which maps a box back to the frame. `None` if that input was no frame.
    pub fn placement(&self, input: impl TensorKey) -> Option<Placement> {
        let lease = Some(&self.0.lease).filter(|lease| !lease.is_released())?;
        let (index, _) = lease.model().interface().input(input).ok()?;
        lease.inputs().each[index].drawn.as_ref()?.placement
    }
}
