//! Which devices this machine has.

use crate::card;
use crate::facts::Core;
use crate::firmware::{self, Firmware, Xclbin};
use crate::vart::{self, PLACING_RUNNER, Vart};
use infermux_sdk::{Device, DeviceKind, Precision, Result, bail};
use once_cell::sync::OnceCell;
use std::env;
use std::path::Path;

pub(crate) enum Machine {
    /// A runner stays on the core that it is given, so each core is a device.
    Pinned(Vec<Device>),
    /// rt-engine chooses each runner's core, so all the cores are one device.
    Placed { firmware: Firmware, cores: usize },
}

impl Machine {
    pub(crate) fn get() -> Result<&'static Self> {
        static MACHINE: OnceCell<Machine> = OnceCell::new();
        MACHINE.get_or_try_init(Self::find)
    }

    fn find() -> Result<Self> {
        // Loading VART takes 50 ms, which a machine that cannot have a card should not pay.
        let has_a_node =
            ["/dev/dpu", "/dev/dri", "/dev/accel", "/dev/xfpga"].iter().any(|node| Path::new(node).exists());
        if !has_a_node && !vart::xrt_is_loaded() && std::env::var_os("XCL_EMULATION_MODE").is_none() {
            bail!(Lost, "no FPGA card was found: there is no /dev/dpu, and none of XRT's nodes in /dev/dri");
        }
        let vart = Vart::get()?;
        let cards = vart.count_cards();
        // A board built in the Vivado flow has a driver of its own, and no XRT.
        if cards == 0 && !Path::new("/dev/dpu").exists() {
            bail!(Lost, "no FPGA card was found: VART is installed, but XRT sees no card and there is no /dev/dpu");
        }
        let is_enabled = |card: &usize| firmware::enabled_cards().is_none_or(|cards| cards.contains(card));
        let enabled: Vec<_> = (0..cards).filter(is_enabled).collect();
        if let Some(firmware) = Firmware::find() {
            match vart::open(PLACING_RUNNER) {
                Ok(_) if enabled.is_empty() => bail!(Lost, "XLNX_ENABLE_DEVICES selects none of the {cards} cards"),
                Ok(_) => return Ok(Self::Placed { cores: firmware.cores * enabled.len(), firmware }),
                Err(why) if firmware.needs_rt_engine() => {
                    return Err(why.about(format_args!("a {} needs Xilinx's rt-engine", firmware.kernel)));
                }
                Err(why) => tracing::debug!("VART's own runner is used: {why}"),
            }
        }
        vart::open(&vart.pinning_runner()).map_err(|why| why.about("VART's DPU runner cannot be loaded"))?;
        pinned_cores(vart, &enabled).map(Self::Pinned)
    }

    pub(crate) fn devices(&self) -> Vec<Device> {
        match self {
            Self::Pinned(cores) => cores.clone(),
            Self::Placed { firmware: Firmware { kernel, platform, .. }, cores } => {
                let placing = "rt-engine chooses each worker's core, so the cores cannot be named";
                vec![device(platform, format!("{cores} {kernel} cores on {platform}; {placing}"))]
            }
        }
    }
}

fn pinned_cores(vart: &'static Vart, cards: &[usize]) -> Result<Vec<Device>> {
    let on_card = |name: &str, card: usize, facts: &str| {
        let mut device = device(&format!("{name} {facts}"), format!("{name} on card {card}, {facts}"));
        device.memory_domain = Some(format!("card {card}"));
        device
    };
    let mut cores: Vec<_> = match Xclbin::to_be_loaded().filter(|_| !cards.is_empty()) {
        Some(xclbin) => {
            let facts = format!("from the firmware for {}", xclbin.platform);
            xclbin.cores(cards).iter().map(|(name, card)| on_card(name, *card, &facts)).collect()
        }
        None => {
            let describe = |Core { name, card, fingerprint, batch, .. }: &Core| {
                on_card(name, *card, &format!("fingerprint {fingerprint:#x}, batch {batch}"))
            };
            card::list_cores(vart)?.iter().map(describe).collect()
        }
    };
    let count = cores.len();
    if count == 0 {
        bail!(Lost, "the card's firmware has no DPU: see XLNX_VART_FIRMWARE and /etc/vart.conf");
    }
    (0..).zip(&mut cores).for_each(|(index, core)| core.index = Some(index));
    if let Some(enabled) = firmware::enabled_cores() {
        cores.retain(|core| enabled.iter().any(|&index| core.index == index.try_into().ok()));
    }
    if cores.is_empty() {
        bail!(Lost, "XLNX_DPU_DEVICE_CORES selects none of the {count} cores");
    }
    Ok(cores)
}

/// `own_name` is what the hardware calls itself.
fn device(own_name: &str, description: String) -> Device {
    let mut device = Device::new(match Vart::get().ok().and_then(Vart::version) {
        Some(version) => format!("{description}, VART {version}"),
        None => description,
    });
    device.engine = Some("VART".into());
    device.kind = Some(DeviceKind::Fpga);
    // One process has all the cards, so they must share a child.
    device.fault_domain = Some("VART".into());
    device.formats = vec!["xmodel".into()];
    device.settings = vec!["subgraph".into(), "lend_mb".into()];
    device.capabilities.precisions = vec![Precision::Int8];
    device.can_hang = true;
    // VART aborts when a job times out.
    device.isolated_by_default = true;
    // The variable makes XRT itself emulate every card.
    device.simulated = own_name.contains("simulated") || env::var_os("XCL_EMULATION_MODE").is_some();
    device
}
