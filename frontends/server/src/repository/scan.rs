//! Finds models on the disk. A client's text is only ever compared with the names found here, and never becomes a path.

use super::config::{Config, Versions};
use crate::settings::Source;
use infermux::ModelFiles;
use infermux_types::text;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Where a model's folder has several files, the first of these is taken. They are not asked of the devices, since a
/// model whose device is missing should be listed with that reason, and not vanish.
const EXTENSIONS: [&str; 9] = ["onnx", "ort", "xml", "plan", "engine", "trt", "xmodel", "tflite", "pt2"];
const CONFIG: &str = "config.pbtxt";

/// Where one model is.
#[derive(Clone)]
pub(super) enum Place {
    File(PathBuf, ModelFiles),
    Folder(PathBuf),
    /// Why there is no such place.
    Nowhere(String),
}

/// One version's files.
pub(super) struct Version {
    pub(super) number: u64,
    pub(super) path: PathBuf,
    pub(super) files: ModelFiles,
}

/// In order, and without hidden ones.
fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let shown = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths = Vec::from_iter(shown.map(|entry| entry.path()));
    paths.sort();
    paths
}

/// Its place in [`EXTENSIONS`], if it is a model's file.
fn rank(path: &Path) -> Option<usize> {
    EXTENSIONS.iter().position(|known| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(known)))
}

/// From the oldest.
fn version_folders(folder: &Path) -> Vec<(u64, PathBuf)> {
    let number = |path: &Path| {
        text::file_name(path).parse().ok().filter(|number: &u64| *number.to_string() == *text::file_name(path))
    };
    let folders = children(folder).into_iter().filter(|path| path.is_dir());
    let mut versions = Vec::from_iter(folders.filter_map(|path| Some((number(&path)?, path))));
    versions.sort();
    versions
}

fn has_model_file(folder: &Path) -> bool {
    children(folder).iter().any(|path| rank(path).is_some())
}

fn has_tritons_layout(folder: &Path) -> bool {
    folder.join(CONFIG).exists() || version_folders(folder).iter().any(|(_, version)| has_model_file(version))
}

fn file(path: &Path, files: ModelFiles) -> (String, PathBuf, Place) {
    (path.file_stem().unwrap_or_default().to_string_lossy().into(), path.into(), Place::File(path.into(), files))
}

fn folder(path: &Path) -> (String, PathBuf, Place) {
    // Such as `.`.
    let named = if path.file_name().is_some() { path.into() } else { path.canonicalize().unwrap_or(path.into()) };
    (text::file_name(&named).into(), path.into(), Place::Folder(path.into()))
}

fn models_of(source: &Source) -> Vec<(String, PathBuf, Place)> {
    let within = |path: PathBuf| match path.is_dir() {
        true => (has_tritons_layout(&path) || has_model_file(&path)).then(|| folder(&path)),
        false => rank(&path).map(|_| file(&path, path.as_path().into())),
    };
    match source {
        Source::Files(path, files) => vec![file(path, files.clone())],
        Source::Path(path) if !path.is_dir() => vec![file(path, path.as_path().into())],
        Source::Path(path) => {
            let members = Vec::from_iter(children(path).into_iter().filter_map(within));
            // A numbered folder beside other models is one more model, and must not hide them.
            let versions = version_folders(path);
            let are_versions = members.iter().all(|member| versions.iter().any(|version| version.1 == member.1));
            let is_one_model = path.join(CONFIG).exists() || are_versions && has_tritons_layout(path);
            if is_one_model { vec![folder(path)] } else { members }
        }
    }
}

/// Every model, by name.
pub(super) fn scan(sources: &[Source]) -> BTreeMap<String, Place> {
    let mut found = BTreeMap::<String, (PathBuf, Place)>::new();
    for (name, path, place) in sources.iter().flat_map(models_of) {
        let (first, known) = found.entry(name).or_insert((path.clone(), place));
        if *first != path {
            *known = Place::Nowhere(format!(
                "{} and {} would be served under the same name: rename one of them",
                first.display(),
                path.display()
            ));
        }
    }
    found.into_iter().map(|(name, (_, place))| (name, place)).collect()
}

/// Refuses a source that is mistyped.
pub(super) fn check(source: &Source) -> Result<(), String> {
    let (Source::Path(path) | Source::Files(path, _)) = source;
    let readable = if path.is_dir() { path.read_dir().map(drop) } else { path.metadata().map(drop) };
    readable.map_err(|why| format!("cannot read {}: {why}", path.display()))
}

pub(super) fn read_text(path: &Path) -> Result<String, String> {
    // A pipe might never end.
    let bytes = path
        .metadata()
        .and_then(|it| if it.is_file() { std::fs::read(path) } else { Err(std::io::Error::other("it is not a file")) });
    bytes.map(|bytes| text::decode(&bytes)).map_err(|why| format!("cannot read {}: {why}", path.display()))
}

fn model_file(folder: &Path, config: &Config) -> Result<PathBuf, String> {
    let mut files = children(folder);
    files.retain(|path| rank(path).is_some());
    files.sort_by_key(|path| (path.extension() != config.extension.map(AsRef::as_ref), rank(path)));
    let usual = files.iter().find(|path| path.file_stem().is_some_and(|stem| stem == "model"));
    let path = match (&config.file_name, usual, &files[..]) {
        (Some(name), ..) => folder.join(name),
        (None, Some(path), _) | (None, None, [path]) => path.clone(),
        (None, None, []) => return Err(format!("{} has no model file, such as model.onnx", folder.display())),
        (None, None, _) => return Err(format!("{} has several models: name one of them model.onnx", folder.display())),
    };
    // Triton keeps a model that has files of weights in a folder of this name.
    Ok(if path.is_dir() { path.join("model.onnx") } else { path })
}

impl Place {
    pub(super) fn folder(&self) -> Option<&Path> {
        if let Self::Folder(folder) = self { Some(folder) } else { None }
    }

    pub(super) fn config(&self, name: &str) -> Result<Config, String> {
        let Some(path) = self.folder().map(|folder| folder.join(CONFIG)).filter(|path| path.symlink_metadata().is_ok())
        else {
            return Ok(Config::default());
        };
        Config::parse(&read_text(&path)?, name).map_err(|why| format!("{}: {why}", path.display()))
    }

    /// Those that are to be served, from the oldest. There is at least one.
    pub(super) fn versions(&self, config: &Config) -> Result<Vec<Version>, String> {
        let folder = match self {
            Self::Nowhere(why) => return Err(why.clone()),
            Self::File(path, files) => {
                return Ok(vec![Version { number: 1, path: path.clone(), files: files.clone() }]);
            }
            Self::Folder(folder) => folder,
        };
        let mut folders = version_folders(folder);
        if folders.is_empty() {
            folders.push((1, folder.clone()));
        }
        match &config.versions {
            Versions::Latest(count) => drop(folders.drain(..folders.len().saturating_sub(*count))),
            Versions::Specific(numbers) => folders.retain(|(number, _)| numbers.contains(number)),
        }
        if folders.is_empty() {
            return Err(format!("{} has none of the versions that its version_policy names", folder.display()));
        }
        let version = |(number, folder): (u64, PathBuf)| {
            model_file(&folder, config).map(|path| Version { number, files: path.as_path().into(), path })
        };
        folders.into_iter().map(version).collect()
    }
}

impl Version {
    /// The size of its file and of those named after it, which is where exporters put weights.
    pub(super) fn bytes(&self) -> u64 {
        let folder = self.path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let own = children(folder).into_iter().filter(|path| path.file_prefix() == self.path.file_prefix());
        own.filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum()
    }
}
