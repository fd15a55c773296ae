//! The operator `test.Double`, of one float. It breaks down once for each -1, and finds fault with a -2.

#![allow(unsafe_code, reason = "this crate is an edge to ONNX Runtime")]

use ort_sys::*;
use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

extern "system" fn name(_: *const OrtCustomOp) -> *const c_char {
    c"Double".as_ptr()
}

extern "system" fn provider(_: *const OrtCustomOp) -> *const c_char {
    ptr::null()
}

extern "system" fn one(_: *const OrtCustomOp) -> usize {
    1
}

extern "system" fn float(_: *const OrtCustomOp, _: usize) -> ONNXTensorElementDataType {
    ONNXTensorElementDataType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT
}

extern "system" fn required(_: *const OrtCustomOp, _: usize) -> OrtCustomOpInputOutputCharacteristic {
    OrtCustomOpInputOutputCharacteristic::INPUT_OUTPUT_REQUIRED
}

extern "system" fn memory(_: *const OrtCustomOp, _: usize) -> OrtMemType {
    OrtMemType::OrtMemTypeDefault
}

extern "system" fn destroy(_: *mut c_void) {}

/// The API is all the state that a kernel has.
unsafe extern "system" fn create(
    _: *const OrtCustomOp,
    api: *const OrtApi,
    _: *const OrtKernelInfo,
    kernel: *mut *mut c_void,
) -> OrtStatusPtr {
    // SAFETY: ONNX Runtime gives a place to write to.
    unsafe { *kernel = api.cast_mut().cast() };
    OrtStatusPtr(ptr::null_mut())
}

unsafe extern "system" fn compute(kernel: *mut c_void, context: *mut OrtKernelContext) -> OrtStatusPtr {
    let (mut input, mut output, mut x, mut y) = (ptr::null(), ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
    // SAFETY: the kernel is the API, and the tests give the operator one float.
    unsafe {
        let api = &*kernel.cast::<OrtApi>();
        let _ = (api.KernelContext_GetInput)(context, 0, &mut input);
        let _ = (api.KernelContext_GetOutput)(context, 0, [1].as_ptr(), 1, &mut output);
        let _ = (api.GetTensorMutableData)(input.cast_mut(), &mut x);
        let status = (api.GetTensorMutableData)(output, &mut y);
        *y.cast::<f32>() = 2.0 * *x.cast::<f32>();
        match *x.cast::<f32>() {
            -1.0 if !HAS_FAILED.fetch_xor(true, Relaxed) => {
                (api.CreateStatus)(OrtErrorCode::ORT_FAIL, c"the engine fell over".as_ptr())
            }
            -2.0 => (api.CreateStatus)(OrtErrorCode::ORT_INVALID_ARGUMENT, c"the value is out of range".as_ptr()),
            _ => status,
        }
    }
}

/// # Safety
/// Only ONNX Runtime may call it.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn RegisterCustomOps(options: *mut OrtSessionOptions, base: &OrtApiBase) -> OrtStatusPtr {
    let operator = Box::leak(Box::new(OrtCustomOp {
        version: 16,
        GetName: Some(name),
        GetExecutionProviderType: Some(provider),
        GetInputType: Some(float),
        GetOutputType: Some(float),
        GetInputTypeCount: Some(one),
        GetOutputTypeCount: Some(one),
        GetInputCharacteristic: Some(required),
        GetOutputCharacteristic: Some(required),
        GetInputMemoryType: Some(memory),
        CreateKernelV2: Some(create),
        KernelComputeV2: Some(compute),
        KernelDestroy: Some(destroy),
        // SAFETY: each other field is an optional function.
        ..unsafe { std::mem::zeroed() }
    }));
    // SAFETY: the domain and the operator are never freed.
    unsafe {
        let (api, mut domain) = (&*(base.GetApi)(16), ptr::null_mut());
        let _ = (api.CreateCustomOpDomain)(c"test".as_ptr(), &mut domain);
        let _ = (api.CustomOpDomain_Add)(domain, operator);
        (api.AddCustomOpDomain)(options, domain)
    }
}
