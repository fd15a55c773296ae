//! How to start the interpreter that a plugin in Python runs in. The package `infermux.plugin` is the other side.

use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::process::Command;

/// Runs a file of that package without importing the package, which is slow. Python would search the current folder.
const START: &str = r#"
import os, sys
first = sys.argv[1].splitlines()
own = [it for it in sys.path if it not in first and os.path.exists(it) and not os.path.samefile(it, os.curdir)]
sys.path[:] = first + own
import importlib.util, runpy
package = importlib.util.find_spec("infermux")
if not (package and package.origin):
    sys.exit(f"{sys.executable} lacks the package infermux: install it, or name another Python in INFERMUX_PYTHON")
sys.argv[:3] = [os.path.join(os.path.dirname(package.origin), "plugin", sys.argv[2])]
runpy.run_path(sys.argv[0], run_name="__main__")
"#;

/// Python's own threads have this much, and its libraries count on it.
const STACK_BYTES: usize = 8 << 20;

/// A Python program, and the folders that it searches for modules before its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Interpreter {
    /// A path, or a name to look for on the `PATH`.
    pub program: PathBuf,
    /// The application's own, where that is in Python.
    pub module_folders: Vec<PathBuf>,
}

impl Interpreter {
    /// Runs a script of the package `infermux.plugin`. Its arguments may be added.
    pub fn command(&self, script: &str) -> Command {
        let folders = Vec::from_iter(self.module_folders.iter().map(|folder| folder.as_os_str()));
        let mut command = Command::new(&self.program);
        command.args(["-u", "-c", START]).arg(folders.join("\n".as_ref())).arg(script);
        command.env("RUST_MIN_STACK", STACK_BYTES.to_string());
        command
    }
}

/// One subclass of `infermux.plugin.Plugin`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PythonPlugin {
    /// What it runs in.
    pub interpreter: Interpreter,
    /// The path of its file, or the name of its module.
    pub source: String,
    /// The one family that it offers.
    pub family: String,
}

impl PythonPlugin {
    /// Starts a child that serves it.
    pub(crate) fn command(&self) -> Command {
        let mut command = self.interpreter.command("_child.py");
        command.args([&self.source, &self.family]);
        command
    }
}
