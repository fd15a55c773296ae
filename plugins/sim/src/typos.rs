//! Warns of the names in a profile that match nothing, and that its text alone does not show to be wrong.

use crate::profile::{HOST_MEMORY, Profile, names_of};
use infermux_sdk::text;
use std::collections::BTreeSet;
use std::path::Path;

/// `model` is the first that is compiled.
pub(crate) fn warn(profile: &Profile, model: &Path) {
    for name in unknown_models(profile, model) {
        let file = text::file_name(model);
        tracing::warn!("the profile's model_factor names {name:?}, which is neither {file} nor a model beside it");
    }
    doubtful_domains(profile).iter().for_each(|doubt| tracing::warn!("in the profile, {doubt}"));
}

/// A profile may describe models that are loaded later, or not in this run, so the files beside this one count too.
fn unknown_models<'a>(profile: &'a Profile, model: &Path) -> BTreeSet<&'a String> {
    let mut names = BTreeSet::from_iter(profile.devices.iter().flat_map(|device| device.model_factor.keys()));
    let folder = model.parent().filter(|_| !names.is_empty()).and_then(|folder| folder.read_dir().ok());
    let beside = folder.into_iter().flatten().flatten().map(|entry| entry.path());
    for file in beside.filter(|file| file.extension() == model.extension()).chain([model.into()]) {
        names.retain(|name| !names_of(&file).any(|own| own.eq_ignore_ascii_case(name)));
    }
    names
}

/// A line for each domain that only one device has, and whose name is one slip away from another's.
fn doubtful_domains(profile: &Profile) -> Vec<String> {
    let memories = Vec::from_iter(profile.devices.iter().map(|device| &*device.memory).chain([HOST_MEMORY; 2]));
    let fault_domains = Vec::from_iter(profile.devices.iter().map(|device| &*device.fault_domain));
    let mut doubts = Vec::new();
    for (key, domains) in [("memory", memories), ("fault_domain", fault_domains)] {
        let is_alone = |name: &str| domains.iter().filter(|other| **other == name).count() == 1;
        // Names such as gpu and dpu, or card0 and card1, are meant to differ.
        let letters = |name: &str| name.replace(|letter: char| !letter.is_alphabetic(), "");
        let is_slip = |a: &str, b: &str| {
            let (a, b) = (letters(a), letters(b));
            a.len().max(b.len()) > 3 && strsim::damerau_levenshtein(&a, &b) == 1
        };
        for (device, name) in profile.devices.iter().zip(&domains).filter(|(_, name)| is_alone(name)) {
            doubts.extend(domains.iter().find(|other| is_slip(name, other)).map(|other| {
                format!("the {key} of {} is {name:?}, which no other device has: did you mean {other:?}?", device.name)
            }));
        }
    }
    doubts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_in_the_name_of_a_domain_is_pointed_out() {
        let doubts = |key: &str, names: &[&str]| {
            let device =
                |(index, name)| format!("[[device]]\nname = 'GPU.{index}'\nservice_ms = 1\n{key} = '{name}'\n");
            doubtful_domains(&Profile::parse(&String::from_iter(names.iter().enumerate().map(device))).unwrap())
        };
        assert_eq!(
            doubts("fault_domain", &["jetson", "jetson", "jetsno"]),
            [r#"the fault_domain of GPU.2 is "jetsno", which no other device has: did you mean "jetson"?"#]
        );
        assert!(doubts("memory", &["hots"])[0].ends_with(r#""host"?"#));
        assert!(doubts("memory", &["gpu", "dpu", "card0", "card1", "host"]).is_empty());
    }
}
