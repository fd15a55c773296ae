//! Builds the Vulkan layer, which the library carries inside itself so that there is no file to install.

const SOURCE: &str = "src/provider/vulkan/layer.c";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let layer = std::path::Path::new(&std::env::var_os("OUT_DIR").expect("cargo sets it")).join("layer.so");
    let mut compiler = cc::Build::new().debug(false).opt_level(2).get_compiler().to_command();
    let status = compiler.args(["-shared", "-s", SOURCE, "-o"]).arg(layer).status();
    assert!(status.as_ref().is_ok_and(|status| status.success()), "cannot compile {SOURCE}: {status:?}");
}
