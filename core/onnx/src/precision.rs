use infermux_sdk::{CompileArgs, PRECISION_SETTING, Precision, Result, bail};

/// The narrowest type in which the user lets a device compute a model's `float32`. One that lacks the type uses a wider one.
pub fn allowed_precision(args: &CompileArgs) -> Result<Precision> {
    let Some(value) = args.setting::<String>(PRECISION_SETTING)? else { return Ok(Precision::Fp32) };
    match value.parse() {
        Ok(Precision::Int8) | Err(_) => {
            bail!(BadConfig, "{PRECISION_SETTING}={value} is wrong: it takes fp32, tf32, bf16 or fp16")
        }
        Ok(precision) => Ok(precision),
    }
}

/// Whether engines add products of bytes in 16 bits on this CPU, as they do without VNNI.
pub fn int8_saturates() -> bool {
    #[cfg(target_arch = "x86_64")]
    return !is_x86_feature_detected!("avx512vnni") && !is_x86_feature_detected!("avxvnni");
    #[cfg(not(target_arch = "x86_64"))]
    false
}
