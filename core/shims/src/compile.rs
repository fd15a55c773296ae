use crate::Shim;
use infermux_types::{Error, Result, bail, error};
use std::path::{self, Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs, io};

/// A variable's words. An SDK's `CXX` holds flags too.
fn words(variable: &str) -> Result<Vec<String>> {
    let text = env::var(variable).unwrap_or_default();
    shell_words::split(&text).map_err(|why| error!(BadConfig, "{variable} cannot be read: {why}"))
}

fn compiler(includes: &[PathBuf]) -> Result<Command> {
    let named = words("CXX")?;
    let mut command = Command::new(named.first().map_or("c++", String::as_str));
    command.args(named.iter().skip(1)).args(words("CXXFLAGS")?);
    for folder in includes {
        command.arg("-isystem").arg(folder);
    }
    Ok(command)
}

fn run(command: &mut Command) -> Result<Output> {
    command.output().map_err(|why| {
        error!(BadConfig, "cannot run the C++ compiler {:?}: {why}. Install g++, or set CXX", command.get_program())
    })
}

impl Shim {
    /// Compiles it against the headers in `includes`, or the compiler's own, and returns where it is kept.
    pub fn compile(&self, includes: &[PathBuf]) -> Result<PathBuf> {
        let folder = Self::cache_folder()
            .ok_or_else(|| error!(BadConfig, "there is no cache folder for the shim: set HOME or XDG_CACHE_HOME"))?;
        let unwritable = |why: io::Error| -> Error { error!(BadConfig, "cannot write in {}: {why}", folder.display()) };
        fs::create_dir_all(&folder).map_err(unwritable)?;
        // Beside its place, so that it appears whole or not at all.
        let scratch = tempfile::tempdir_in(&folder).map_err(unwritable)?;
        for (name, text) in self.sources {
            fs::write(scratch.path().join(name), text).map_err(unwritable)?;
        }
        let includes = includes.iter().map(path::absolute).collect::<io::Result<Vec<_>>>();
        self.compile_in(
            scratch.path(),
            &includes.map_err(|why| error!(BadConfig, "cannot find a folder of headers: {why}"))?,
        )?;
        let path = folder.join(self.file_name());
        fs::rename(scratch.path().join("shim.so"), &path).map_err(unwritable)?;
        Ok(path)
    }

    fn compile_in(&self, sources: &Path, includes: &[PathBuf]) -> Result<()> {
        for header in self.headers {
            let list_what_it_needs = ["-std=c++17", "-I.", "-M", "-x", "c++", "-include", header, "/dev/null"];
            let probed = run(compiler(includes)?.current_dir(sources).args(list_what_it_needs))?;
            if !probed.status.success() {
                let log = String::from_utf8_lossy(&probed.stderr);
                let cause = log.lines().find_map(|line| line.split_once("error: ")).map_or(*header, |(_, why)| why);
                bail!(BadConfig, "{cause}. Install {}, or name the headers' folder with --include", self.packages);
            }
        }
        let mut command = compiler(includes)?;
        let built = run(command.current_dir(sources).args(words("LDFLAGS")?).args(["@options", "-o", "shim.so"]))?;
        if !built.status.success() {
            let log = String::from_utf8_lossy(&built.stderr);
            bail!(Unsupported, "the shim does not compile against these headers:\n{}", log.trim_end());
        }
        Ok(())
    }
}
