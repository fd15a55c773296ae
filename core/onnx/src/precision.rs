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
